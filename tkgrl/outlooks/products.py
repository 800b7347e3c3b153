"""The largest products of two lists, without forming them all."""

import numpy as np

from tkgrl._utils.arrays import Floats, Ints

_LOG_RANGE = 2000.0  # More than the logs of two doubles span, so that groups do not overlap.
_HALVINGS = 30


def largest_products(
    first: Floats, second: Floats, count: int, groups: tuple[Ints, Ints] | None = None
) -> tuple[Ints, Ints]:
    """The positions of the at most `count` pairs with the largest products. All numbers are positive.

    With `groups`, a pair must be of one group. Pairs that tie at the limit are all left out.
    """
    of_first, of_second = groups or (np.zeros(len(first)), np.zeros(len(second)))
    keys = of_second * 2 * _LOG_RANGE - np.log(second)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    centres = of_first * 2 * _LOG_RANGE
    logs = np.log(first)
    starts = np.searchsorted(keys, centres - _LOG_RANGE)

    def sizes(least: float) -> Ints:
        return np.searchsorted(keys, centres + logs - least) - starts

    low, high = -_LOG_RANGE / 2, _LOG_RANGE / 2
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if sizes(middle).sum() > count else (low, middle)
    taken = sizes(high)
    rows = np.arange(len(first)).repeat(taken)
    return rows, order[np.arange(len(rows)) + (starts - taken.cumsum() + taken)[rows]]
