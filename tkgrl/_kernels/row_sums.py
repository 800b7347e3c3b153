"""Sums of table rows for TITer's layers, each in one pass where torch would make several."""

import numpy as np
from numba import prange

from tkgrl._kernels.compiling import kernel
from tkgrl._kernels.threads import in_parallel
from tkgrl.core.arrays import Floats, Ints


@kernel(np.add.at)
def add_rows(table: Floats, rows: Ints, terms: Floats) -> None:
    """Add each row of `terms` to the row of `table` that `rows` gives."""
    for item in range(len(rows)):
        row = np.uint64(rows[item])
        for k in range(np.uint64(table.shape[1])):
            table[row, k] += terms[item, k]


def _plain_rectified_sums(
    first: Floats, first_rows: Ints, second: Floats, second_rows: Ints, out: Floats, lasts: Floats
) -> None:
    sums = first[first_rows] + second[second_rows]
    lasts[:], out[:, :-1], out[:, -1] = sums[:, -1], np.maximum(sums[:, :-1], 0), 1


@kernel(_plain_rectified_sums, in_parallel)
def rectified_sums(
    first: Floats,
    first_rows: Ints,
    second: Floats,
    second_rows: Ints,
    out: Floats,
    lasts: Floats,
) -> None:
    """The ReLU of sums of two tables' rows. The last column goes to `lasts` as it is, and is 1 in `out`."""
    last = np.uint64(out.shape[1] - 1)
    for item in prange(len(out)):
        one, other = np.uint64(first_rows[item]), np.uint64(second_rows[item])
        for k in range(last):
            total = first[one, k] + second[other, k]
            out[item, k] = np.float32(0) if total < 0 else total  # A NaN must spread.
        lasts[item], out[item, last] = first[one, last] + second[other, last], 1


def _plain_add_product_gradients(
    table: Floats, vector: Floats, d_products: Floats, d_table: Floats, d_vector: Floats
) -> None:
    d_table += d_products[:, None] * vector
    d_vector += d_products @ table


@kernel(_plain_add_product_gradients)
def add_product_gradients(
    table: Floats, vector: Floats, d_products: Floats, d_table: Floats, d_vector: Floats
) -> None:
    """The backward pass of `table @ vector`, which skips the rows that were not used."""
    for row in range(len(table)):
        factor = d_products[row]
        if factor != 0:
            for k in range(np.uint64(len(vector))):
                d_table[row, k] += factor * vector[k]
                d_vector[k] += factor * table[row, k]
