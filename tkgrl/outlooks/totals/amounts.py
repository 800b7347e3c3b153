"""From a group's number of rows to the sum of an amount over them, which may be heavy-tailed.

A draw takes one of the group's earlier windows, the likelier the more recent and the more rows it had, and
gives the new rows that window's mean amount. So a rare huge row, or a change of level, shows in the spread.
"""

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl.outlooks.totals.network import DRAWS
from tkgrl.outlooks.totals.series import Series

_HALF_LIFE = 6  # Windows.
_PRIOR_ROWS = 1.0  # A group with so few recent rows draws half of the time from the whole table's windows.
_LEAST_WEIGHT = 1e-9
# Two shuffles of the levels that are the same on every machine. Both numbers are prime to their count.
_WHICH_WINDOW, _WHICH_POOL = (DRAWS[np.arange(len(DRAWS)) * stride % len(DRAWS)] for stride in (77, 53))


class Amounts:
    """Those of the rows of `series` before `origin`, in windows of `length` steps. NaN is unknown."""

    def __init__(self, series: Series, amounts: Floats, origin: int, length: float) -> None:
        is_read = (series.step < origin) & ~np.isnan(amounts)
        ages = ((origin - 1 - series.step[is_read]) // length).astype(np.int64)
        cells, cell_of = unique_rows(np.column_stack([series.group[is_read], ages]))
        # The last cell has no weight. It stands in where no amount is known at all.
        self._rows = np.append(np.bincount(cell_of, minlength=len(cells)), 1)
        self._means = np.append(np.bincount(cell_of, amounts[is_read], len(cells)), 0) / self._rows
        weights = self._rows[:-1] * np.maximum(0.5 ** (cells[:, 1] / _HALF_LIFE), _LEAST_WEIGHT)
        self._running = np.append(0, weights.cumsum())
        self._bounds = self._running[np.searchsorted(cells[:, 0], np.arange(series.size + 1))]

        recent = np.bincount(cells[:, 0], weights, series.size)
        of_table = float(weights @ self._means[:-1]) / max(self._running[-1], _LEAST_WEIGHT)
        sums = np.bincount(cells[:, 0], weights * self._means[:-1], series.size)
        self._own_share = recent / (recent + _PRIOR_ROWS)
        self.mean = (sums + _PRIOR_ROWS * of_table) / (recent + _PRIOR_ROWS)  # Of one row of each group.

    def draws(self, groups: Ints, counts: Floats) -> Floats:
        """[groups, DRAWS]: a sum for each of `counts`."""
        is_own = self._own_share[groups, None] > _WHICH_POOL
        low = np.where(is_own, self._bounds[groups, None], 0)
        high = np.where(is_own, self._bounds[groups + 1, None], self._running[-1])
        cells = np.searchsorted(self._running, low + (high - low) * _WHICH_WINDOW, side="right") - 1
        # The mean of more rows than that window had strays less from the group's.
        kept = np.sqrt(np.minimum(self._rows[cells] / counts.clip(1), 1))
        return counts * (kept * self._means[cells] + (1 - kept) * self.mean[groups, None])
