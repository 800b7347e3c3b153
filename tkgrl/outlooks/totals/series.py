"""What the network reads of each series of rows, window by window. All of it is from before that window.

A series is any group of rows, such as those of a subject or of a place. Everything is counted in windows of
the length that is asked for, so one network serves any table and any length.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tkgrl._utils.arrays import Floats, Ints

HALF_LIVES = np.array([0.5, 1, 2, 4, 8, 16, 32, 1e9])  # In windows.
MOST_WINDOWS = 160  # Older rows count only towards a series' long-run rate.
CYCLES = 5  # A day, a week, and one, two and four years.
INPUTS = 96

_DECAY = (0.5 ** (1 / HALF_LIVES))[:, None].astype(np.float32)
_RECENT, _USUAL, _SLOW = 1, 3, 5  # Places among the half-lives.
_LAST = 4  # Windows whose counts are read one by one.
_STATES = 64
_MEMORIES = np.array([0.6, 0.97])[:, None]  # What is kept in each window of what became of series in a state.


class Series(NamedTuple):
    """Rows in time order: the `step` of each, and its `group`, which is below `size`.

    The table that they are from has its first row at the step `start`.
    """

    step: Ints
    group: Ints
    size: int
    start: int

    def between(self, start: float, end: float) -> Floats:
        """The rows of each group from the step `start` to before `end`."""
        rows = slice(*np.searchsorted(self.step, [round(start), round(end)]))
        return np.bincount(self.group[rows], minlength=self.size).astype(np.float32)


class Reading(NamedTuple):
    """The series that are `known` before one window, since they have had a row."""

    known: Ints
    inputs: Floats  # [known, INPUTS]
    base: Floats  # The log of a usual count in a window that has any. The network's quantiles start from it.


def _logit(share: Floats) -> Floats:
    return np.log(share + 1e-3) - np.log(1 - share + 1e-3)


def _log(count: Floats) -> Floats:
    return np.log(count + 0.5)


class _Cycle:
    """What each series did one cycle before a window, and how well such swings have foretold its own.

    `lags` are the steps back to the windows that are averaged.
    """

    def __init__(self, series: Series, lags: list[float]) -> None:
        self._series, self._lags = series, lags
        self._level, self._agreed, self._swung = np.zeros((3, series.size), dtype=np.float32)
        self._span, self._of_table = 0.0, np.zeros(2)
        self._then: Floats | None = None

    def look_back(self, start: int, end: int) -> None:
        lags = [lag for lag in self._lags if start - lag >= self._series.start]
        counts = [self._series.between(start - lag, end - lag) for lag in lags]
        self._then = np.mean(counts, axis=0) if counts else None

    def _swings(self) -> tuple[Floats, float]:
        """Of each series and of the table, a cycle ago, against their level then."""
        assert self._then is not None
        if not self._span:
            return np.zeros_like(self._then), 0.0
        level = self._level / self._span
        return _log(self._then) - _log(level), float(np.log((self._then.sum() + 1) / (level.sum() + 1)))

    def inputs(self, known: Ints, base: Floats) -> list[Floats | float]:
        if self._then is None:
            return [0.0] * 9
        (swings, of_table), then = self._swings(), self._then[known]
        trust = self._agreed[known] / (self._swung[known] + 0.5)
        in_all = self._agreed.sum(dtype=float) / (self._swung.sum(dtype=float) + 0.5)
        table_trust = self._of_table[0] / (self._of_table[1] + 0.02)
        own = [_log(then) - base, np.minimum(then, 1), trust * swings[known], in_all * swings[known], trust]
        return [*own, 1.0, in_all, table_trust, table_trust * of_table]

    def learn(self, surprises: Floats, table_surprise: float) -> None:
        if self._then is None:
            return
        swings, of_table = self._swings()
        slow, usual = _DECAY[_SLOW + 1, 0], _DECAY[_USUAL, 0]
        self._agreed = slow * self._agreed + swings * surprises
        self._swung = slow * self._swung + swings * swings
        self._of_table = slow * self._of_table + [of_table * table_surprise, of_table**2]
        self._level, self._span = usual * self._level + self._then, usual * self._span + 1


class _Past:
    """Decayed sums over the windows so far, for each series and for the whole table."""

    def __init__(self, series: Series, start: int, length: float) -> None:
        shape = len(HALF_LIVES), series.size
        # Of the windows since a series' first row: how many there were, how many had rows, and the rows.
        self.age, self.active, self.rows = np.zeros((3, *shape), dtype=np.float32)
        self.last = np.zeros((_LAST, series.size), dtype=np.float32)
        self.drift, self.noise = np.zeros((2, 2, series.size), dtype=np.float32)
        self.span, self.table_rows, self.table_noise = np.zeros((3, len(HALF_LIVES), 1))
        self.windows = 0
        # Hits, the summed log of their size against the base, and cases: by kind of state, memory and state.
        self.alike = np.zeros((3, 3, len(_MEMORIES), _STATES))

        older = slice(np.searchsorted(series.step, start))
        first, latest = np.full(series.size, start), np.full(series.size, -1)
        np.minimum.at(first, series.group[older], series.step[older])
        np.maximum.at(latest, series.group[older], series.step[older])
        self.ever = np.bincount(series.group[older], minlength=series.size).astype(np.float32)
        self.lived = ((start - first) / length).astype(np.float32)
        self.silence = np.floor((start - 1 - latest) / length).astype(np.float32)

    def mean(self, life: int) -> Floats:
        return self.rows[life] / np.maximum(self.age[life], 1e-9)

    def base(self) -> Floats:
        return np.log((self.rows[_USUAL] + 0.01) / (self.active[_USUAL] + 0.01))

    def states(self, known: Ints) -> list[Ints]:
        silence, active = np.log2(1 + self.silence[known]), np.log2(1 + self.active[-1, known])
        share = self.active[_USUAL, known] / max(self.span[_USUAL, 0], 1)
        size, lived = np.log2(1 + self.mean(_RECENT)[known]), np.log2(1 + self.lived[known])
        return [
            8 * silence.clip(0, 7).astype(int) + active.clip(0, 7).astype(int),
            (3 * _logit(share) + 24).clip(0, _STATES - 1).astype(int),
            8 * size.clip(0, 7).astype(int) + lived.clip(0, 7).astype(int),
        ]

    def inputs(self, known: Ints, base: Floats, late: Floats) -> list[Floats | float]:
        age = np.maximum(self.age[:, known], 1e-9)
        active, rows, span = self.active[:, known], self.rows[:, known], np.maximum(self.span, 1e-9)
        own = [
            *_logit(active / age),
            *(np.log(rows / age + 0.01) - base),
            *(np.log((rows + 0.01) / (active + 0.01))[[_RECENT, _SLOW]] - base),
            *(_log(self.last[:, known]) - base),
            *(3 * self.drift[:, known] / age[[_USUAL - 1, _SLOW]].clip(1)),
            *np.log(self.noise[:, known] / age[[_USUAL - 1, _SLOW]].clip(1) + 0.003),
            _log(4 * late[known]) - base,
            np.log1p(self.silence[known]),
            np.log1p(self.lived[known]),
            np.log1p(active[-1]),
            np.log(self.ever[known] / np.maximum(self.lived[known], 1)) - base,
            base,
        ]
        for kind, state in enumerate(self.states(known)):
            hits, sizes, cases = self.alike[:, kind][..., state]  # Each is [memories, known].
            own += [
                *_logit((hits + 0.1) / (cases + 0.5).clip(hits + 0.1)),
                np.log1p(cases[0]) / 2,
                sizes[0] / (hits[0] + 2),
            ]
        rates = np.log(self.table_rows / span + 0.1)[:, 0]
        table = [
            *(rates[[0, 1, 2, _SLOW]] - rates[_USUAL]),
            np.log((4 * late.sum(dtype=float) + 1) / (self.last[0].sum(dtype=float) + 1)),
            np.log(self.table_noise[_USUAL, 0] / span[_USUAL, 0] + 0.003),
            np.log1p(self.windows),
        ]
        return [*own, *table]

    def add(self, counts: Floats) -> tuple[Floats, float]:
        """Take in the next window. Returns how far each series and the table were from their usual level."""
        was_known, is_active = self.ever > 0, counts > 0
        known = np.flatnonzero(was_known)
        sizes = (np.log(counts.clip(1)) - self.base())[known] * is_active[known]
        for kind, state in enumerate(self.states(known)):
            for part, weights in enumerate((is_active[known], sizes, None)):
                self.alike[part, kind] = _MEMORIES * self.alike[part, kind] + np.bincount(
                    state, weights, _STATES
                )

        surprises = (_log(counts) - _log(self.mean(_USUAL))) * was_known
        total, usual = counts.sum(dtype=float), self.table_rows[_USUAL, 0] / max(self.span[_USUAL, 0], 1e-9)
        table_surprise = float(np.log((total + 1) / (usual + 1))) if self.windows else 0.0
        self.drift = _DECAY[[_USUAL - 1, _SLOW]] * self.drift + surprises
        self.noise = _DECAY[[_USUAL - 1, _SLOW]] * self.noise + surprises**2
        self.table_noise = _DECAY * self.table_noise + table_surprise**2

        self.ever += counts
        for sums, news in ((self.age, self.ever > 0), (self.active, is_active), (self.rows, counts)):
            sums *= _DECAY
            sums += news
        self.span, self.table_rows = _DECAY * self.span + 1, _DECAY * self.table_rows + total
        self.last = np.vstack([counts, self.last[:-1]])
        self.lived += self.ever > 0
        self.silence = np.where(is_active, 0, self.silence + 1)
        self.windows += 1
        return surprises, table_surprise


def cycle_lags(step_minutes: float | None, length: float) -> list[list[float]]:
    """For each of the `CYCLES`, the steps back to the same part of earlier ones. None for a short one."""
    if step_minutes is None:
        return [[]] * CYCLES
    day = 1440 / step_minutes
    year = day * (364 if length < 28 * day else 365.25)  # A short window keeps its weekdays.
    cycles = [(day, 4), (7 * day, 4), (year, 2), (2 * year, 1), (4 * year, 1)]
    return [
        [period * turn for turn in range(1, turns + 1)] if period > 1.3 * length else []
        for period, turns in cycles
    ]


def readings(series: Series, bounds: Ints, step_minutes: float | None, last: int) -> Iterator[Reading]:
    """Before each of the `last` windows between `bounds`."""
    length = (bounds[-1] - bounds[0]) / (len(bounds) - 1)
    past, late = _Past(series, int(bounds[0]), length), np.zeros(series.size, dtype=np.float32)
    cycles = [_Cycle(series, lags) for lags in cycle_lags(step_minutes, length)]
    for number in range(len(bounds) - 1):
        start, end = bounds[number : number + 2].tolist()
        for cycle in cycles:
            cycle.look_back(start, end)
        if number >= len(bounds) - 1 - last:
            known = np.flatnonzero(past.ever > 0)
            base = past.base()[known]
            columns = [
                *past.inputs(known, base, late),
                *(x for cycle in cycles for x in cycle.inputs(known, base)),
            ]
            inputs = np.empty((len(columns), len(known)), dtype=np.float32)
            for row, column in zip(inputs, columns, strict=True):
                row[:] = column
            yield Reading(
                known, inputs.T.clip(-12, 12) / 3, base + np.float32(np.log((end - start) / length))
            )
        if number < len(bounds) - 2:
            surprises = past.add(series.between(start, end))
            for cycle in cycles:
                cycle.learn(*surprises)
            late = series.between(end - max((end - start) / 4, 1), end) * min((end - start) / 4, 1)
