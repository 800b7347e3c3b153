"""A fixed ladder of window lengths. Chances are made for each of its edges, and others lie between those.

That is what keeps a chance from falling as the window grows.
"""

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl.data.timeline import DAY

_MINUTES = np.array(
    [1, 4, 15, 60, 240, *(DAY * np.array([1, 3, 7, 31, 92, *(366 * 3 ** np.arange(24))]))], float
)
_TINY = 1e-300


def edges_for(within: int, step_minutes: float | None) -> Ints:
    """In steps, from 1 up to the first that is no shorter than `within`. An undated step counts as a day."""
    ladder = np.unique((_MINUTES / (step_minutes or DAY)).round().clip(1)).astype(np.int64)
    return ladder[: np.searchsorted(ladder, within) + 1]


def at_window(by_edge: Floats, edges: Ints, within: Ints | int) -> Floats:
    """[n]: each row of `by_edge` [n, edges] after `within` steps, as a power of that between two edges."""
    steps, rows = np.broadcast_to(within, len(by_edge)), np.arange(len(by_edge))
    upper = np.searchsorted(edges, steps)
    lower = (upper - 1).clip(0)
    share = np.log(steps.clip(1) / edges[lower]) / np.log(edges[upper] / edges[lower]).clip(1e-9)
    first, second = by_edge[rows, lower], by_edge[rows, upper]
    between = first * (second / first.clip(_TINY)) ** share
    return between.clip(np.minimum(first, second), np.maximum(first, second)) * (
        steps > 0
    )  # Against rounding.
