"""What the plain forms share: NumPy over many ranges of one array at once."""

from collections.abc import Callable

import numpy as np

from tkgrl._utils.arrays import Bools, Ints


def items_of(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """The row and the position of every item in the ranges `starts[row]:ends[row]`, in order."""
    sizes = ends - starts
    rows = np.repeat(np.arange(len(sizes)), sizes)
    return rows, np.arange(len(rows)) + (ends - sizes.cumsum())[rows]


def first_failing(starts: Ints, ends: Ints, holds: Callable[[Ints, Ints], Bools]) -> Ints:
    """By bisection, where `holds(rows, positions)` turns false in each range, or else the range's end."""
    low, high = starts.astype(np.int64), ends.astype(np.int64)
    while len(rows := np.flatnonzero(low < high)):
        middle = (low[rows] + high[rows]) // 2
        held = holds(rows, middle)
        low[rows[held]], high[rows[~held]] = middle[held] + 1, middle[~held]
    return low
