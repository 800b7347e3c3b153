"""How much each earlier step counts, as seen from one origin: by its age, and by its place in a cycle.

Everything is measured in windows of each edge's length, so one network serves any table and any length.
"""

import math

import numpy as np
import torch

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints
from tkgrl.data.timeline import DAY

HALF_LIVES = np.array([0.25, 0.75, 2, 6, 20, 80, 1e6])  # In windows.
CYCLES = 5  # A day, a week, and one, two and four years.

_AGES = np.unique(np.geomspace(1, 2 * limits.STEPS, 400).round()).astype(
    np.int64
)  # Those between weigh alike.
_BEHIND = 2  # Windows. A swing is that of one window against so many before it.
_TRUST_WINDOWS = 28
_COMPARED_STEPS, _FEWEST_STEPS, _BUSY_STEP = 14, 3, 6


def thin_step(steps: Ints, end: int) -> tuple[int, int] | None:
    """If the step before `end` has far fewer of the sorted `steps` than any just before it, both counts."""
    *usual, last = np.diff(
        np.searchsorted(steps, np.arange(max(end - 1 - _COMPARED_STEPS, 0), end + 1))
    ).tolist()
    is_thin = len(usual) >= _FEWEST_STEPS and min(usual) >= _BUSY_STEP and 2 * last < min(usual)
    return (last, min(usual)) if is_thin else None


class LookingBack:
    """For windows of the lengths `edges` from the step `start`, given the sorted `steps` of all earlier rows.

    Time stands still after the last row, since a table that has ended is not a world gone quiet. Nor does a
    last step that looks incomplete count as time.

    Attributes:
        now: The step from which ages are counted.
        weights: [bins, edges, HALF_LIVES + 2 * CYCLES]. After the decays come, for each cycle, the matching
            earlier windows, and then those that led up to them.
        has_cycle: [edges, CYCLES]: whether the history is long enough for it, and the window short enough.
        trust: [edges, CYCLES]: by how much the table's swings have followed those of a cycle before.
    """

    def __init__(self, steps: Ints, start: int, edges: Ints, step_minutes: float | None) -> None:
        self._steps, self._start, self.edges = steps, start, edges
        self.first, self.now = int(steps[0]), int(steps[-1]) + 1
        self.now -= thin_step(steps, self.now) is not None
        lags = [self._lags(length, step_minutes) for length in edges.tolist()]
        boxes = [[self._boxes(each, length) for each in own] for own, length in zip(lags, edges, strict=True)]
        ages = _AGES[: np.searchsorted(_AGES, self.now - self.first) + 2]
        ends = [each.ravel() for own in boxes for each in own]
        self._cuts = np.unique(np.concatenate([self.now + 1 - ages[1:], *ends]))

        place = (np.searchsorted(ages, self.now - self._cuts, side="right") - 1).clip(0, len(ages) - 2)
        age = (ages[place] + ages[place + 1] - 2) / 2
        weights = np.zeros((len(self._cuts), len(edges), len(HALF_LIVES) + 2 * CYCLES), dtype=np.float32)
        weights[..., : len(HALF_LIVES)] = 0.5 ** np.minimum(
            age[:, None, None] / (edges[:, None] * HALF_LIVES), 60
        )
        self.has_cycle, self.trust = np.zeros((2, len(edges), CYCLES), dtype=np.float32)
        for edge, cycle in np.ndindex(self.trust.shape):
            if not len(lags[edge][cycle]):
                continue
            self.has_cycle[edge, cycle] = 1
            self.trust[edge, cycle] = self._trust(lags[edge][cycle], int(edges[edge]))
            for side, (low, high) in enumerate(boxes[edge][cycle]):
                inside = (low <= self._cuts[:, None]) & (self._cuts[:, None] < high)
                column = len(HALF_LIVES) + side * CYCLES + cycle
                weights[:, edge, column] = (inside * edges[edge] / (high - low)).mean(axis=1)
        self.weights = torch.from_numpy(weights)

    def bins(self, steps: Ints) -> torch.Tensor:
        """The row of `weights` for each of `steps`."""
        return torch.from_numpy(np.searchsorted(self._cuts, steps, side="right") - 1)

    def _lags(self, length: int, step_minutes: float | None) -> list[Ints]:
        """For each cycle, the steps back to the same part of some earlier ones."""
        day = DAY / (step_minutes or math.inf)
        year = day * (364 if length < 28 * day else 365.25)  # A short window keeps its weekdays.
        lags: list[Ints] = []
        for period, turns in ((day, 4), (7 * day, 4), (year, 1), (2 * year, 1), (4 * year, 1)):
            back = np.zeros(0, dtype=np.int64)
            if period > 1.3 * length:
                nearest = math.ceil((self._start + length - self.now) / period)
                back = (period * np.arange(nearest, nearest + turns)).round().astype(np.int64)
            lags.append(back[self.now - back - self.first >= length / 2])
        return lags

    def _boxes(self, lags: Ints, length: int) -> Ints:
        """[2, 2, lags]: the start and end of the matching windows, and of those that led up to them."""
        behind = np.maximum(self.now - lags - _BEHIND * length, self.first), self.now - lags
        return np.array([(self._start - lags, self._start - lags + length), behind])

    def _trust(self, lags: Ints, length: int) -> float:
        starts = self.now - length * np.arange(1, _TRUST_WINDOWS + 1)
        starts = starts[starts - lags[0] - _BEHIND * length >= self.first]
        later, earlier = self._swings(starts[:, None], length), self._swings(starts[:, None] - lags, length)
        return float(np.clip(later @ earlier / (earlier @ earlier + 0.05), -1, 1.5))

    def _swings(self, starts: Ints, length: int) -> Floats:
        """Of the whole table, for each row of `starts`, in all of its windows together."""
        before, at, after = (np.searchsorted(self._steps, starts + n * length) for n in (-_BEHIND, 0, 1))
        is_whole = starts - _BEHIND * length >= self.first
        ahead, behind = (((high - low) * is_whole).sum(axis=1) for low, high in ((at, after), (before, at)))
        return np.log((ahead + 1) / (behind / _BEHIND + 1))
