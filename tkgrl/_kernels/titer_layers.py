"""The layers of TITer's fused policy, forward and backward: an LSTM step, and sums of table rows.

Many walks share a relation, an entity, a gap or a parent. So the caller projects each distinct one once, and
a walk's LSTM gates, in torch's order, are the sum of one row from each of those four tables.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import prange

from tkgrl._kernels.compiling import in_parallel, kernel
from tkgrl._kernels.lanes import add_to, load, sigmoid, store
from tkgrl._utils.arrays import Floats, Ints

_Tables = tuple[Floats, Floats, Floats, Floats]
BLOCK = 64


@cache
def lstm_loops(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    # tanh(x) = 2 sigmoid(2x) - 1 throughout.

    @in_parallel
    def forward(
        tables: _Tables, rows: Ints, cells: Floats, gates: Floats, hidden: Floats, new: Floats
    ) -> None:
        first, second, third, parents = tables
        for block in prange((len(new) + BLOCK - 1) // BLOCK):
            start = block * BLOCK
            for walk in range(start, min(start + BLOCK, len(new))):
                slot = walk if len(gates) == len(new) else start // BLOCK
                for gate in range(4):
                    at, scale = gate * width, 2 if gate == 2 else 1
                    sums = load(first, rows[0, walk], at, width) + load(second, rows[1, walk], at, width)
                    sums = (
                        sums + load(third, rows[2, walk], at, width) + load(parents, rows[3, walk], at, width)
                    )
                    store(gates, slot, at, scale * sigmoid(scale * sums) - (scale - 1))
                cell = load(gates, slot, width, width) * load(cells, rows[3, walk], 0, width)
                cell = cell + load(gates, slot, 0, width) * load(gates, slot, 2 * width, width)
                store(new, walk, 0, cell)
                store(hidden, walk, 0, load(gates, slot, 3 * width, width) * (2 * sigmoid(2 * cell) - 1))

    @in_parallel
    def backward(
        rows: Ints,
        cells: Floats,
        gates: Floats,
        new: Floats,
        d_hidden: Floats,
        d_new: Floats,
        d_cells: Floats,
        d_tables: _Tables,
    ) -> None:
        # Split by table and not by walk, so that each sum has one writer and a fixed order.
        for half in prange(2):
            for walk in range(rows.shape[1]):
                admit, keep = load(gates, walk, 0, width), load(gates, walk, width, width)
                candidate, show = load(gates, walk, 2 * width, width), load(gates, walk, 3 * width, width)
                squashed, d_out = (
                    2 * sigmoid(2 * load(new, walk, 0, width)) - 1,
                    load(d_hidden, walk, 0, width),
                )
                d_cell = load(d_new, walk, 0, width) + d_out * show * (1 - squashed * squashed)
                if half:
                    add_to(d_cells, rows[3, walk], 0, d_cell * keep)
                d_admit = d_cell * candidate * admit * (1 - admit)
                d_keep = d_cell * load(cells, rows[3, walk], 0, width) * keep * (1 - keep)
                d_candidate = d_cell * admit * (1 - candidate * candidate)
                d_show = d_out * squashed * show * (1 - show)
                for k in range(2 * half, 2 * half + 2):
                    table, row = d_tables[k], rows[k, walk]
                    add_to(table, row, 0, d_admit)
                    add_to(table, row, width, d_keep)
                    add_to(table, row, 2 * width, d_candidate)
                    add_to(table, row, 3 * width, d_show)

    return forward, backward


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
