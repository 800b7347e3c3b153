"""Telling a mistyped time from a real pause, by the data's own gaps."""

import numpy as np

from tkgrl._utils.arrays import Ints

# A stray tail is a few times or a few rows, and a small share of all rows.
_MOST_TIMES, _MOST_ROWS, _MOST_SHARE = 3, 10, 0.02
# The gap before it is this many times the longest and the mean of the recent gaps.
_OVER_LONGEST, _OVER_MEAN = 1.5, 10
_LEAST_GAPS = 5  # Fewer say nothing of what is usual.


def before_stray_tail(times: Ints, rows: Ints) -> int:
    """The last of `times` that is no stray. They are distinct and in order, and `rows` counts each one's."""
    so_far = np.cumsum(rows)
    # Recent gaps are those of the later half of the rows, since old records are often sparse.
    middle = int(np.searchsorted(so_far, so_far[-1] / 2))
    for last in range(max(_LEAST_GAPS, len(times) - 1 - _MOST_ROWS), len(times) - 1):
        tail_times = len(times) - 1 - last
        tail_rows = so_far[-1] - so_far[last]
        is_few = tail_times <= _MOST_TIMES or tail_rows <= _MOST_ROWS
        if is_few and tail_rows <= max(2, _MOST_SHARE * so_far[-1]):
            gaps = np.diff(times[min(middle, last - _LEAST_GAPS) : last + 1])
            if times[last + 1] - times[last] > max(_OVER_LONGEST * gaps.max(), _OVER_MEAN * gaps.mean()):
                return int(times[last])
    return int(times[-1])
