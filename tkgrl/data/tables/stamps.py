"""The time of each row of one or more tables, and the timeline that they make."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.dataset import Dataset
from tkgrl.data.dates import BadTime
from tkgrl.data.strays import before_stray_tail
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.source import Column, joined
from tkgrl.data.timeline import NUMBER, Timeline
from tkgrl.data.times import Times, in_own_zone, read_times

MOST_FINE_STEPS = 100_000


class Stamps:
    """Reads the `roles` of the used `rows`, and leaves out those with a bad time. An empty cell has no time.

    Row i of role j has the time `times.values[codes[j, i]]`. What fitted the `known` data settles doubts.
    Each table is read by itself, since each may have its own order of day and month, unless `together`.
    """

    def __init__(
        self,
        rows: Rows,
        roles: list[str],
        date_format: str | None,
        known: Dataset | None,
        together: bool = False,
    ) -> None:
        self._rows, self._roles, self._known, self._format = rows, roles, known, date_format
        together = together or all(map(NUMBER.fullmatch, filter(None, rows.columns["time"].texts[:1000])))
        bounds = [(0, rows.total)] if together else list(pairwise(rows.starts))
        utc = known.timeline.moves_to_utc if known and known.timeline.unit else None
        parts = [self._read(slice(*each), utc, len(bounds) > 1) for each in bounds]
        if len({times.in_utc for _, times in parts}) > 1:
            parts = [self._read(slice(*each), True, True) for each in bounds]
        stated = [(column, times) for column, times in parts if column.texts] or parts
        if len({times.dated for _, times in stated}) > 1:
            raise rows.doubt(f"Some of {rows.name} have dates, and some plain numbers. Give --date-format.")
        self.texts, self.codes = joined([column for column, _ in parts], axis=1)
        values = np.concatenate([times.values for _, times in parts])
        units = {t.unit for _, t in parts}
        self.times = replace(stated[0][1], values=values, unit=max(filter(None, units), default=None))
        self.times = replace(self.times, in_utc=any(times.in_utc for _, times in parts))
        ways = {(times.date_format, times.order, times.remark): (column, times) for column, times in stated}
        rows.notes += [times.describe(column.texts) for column, times in ways.values() if column.texts]

    def _read(self, part: slice, utc: bool | None, among_others: bool) -> tuple[Column, Times]:
        rows = self._rows
        within = np.zeros(self._rows.total, dtype=bool)
        within[part] = True
        source, layout = rows.tables[int(np.searchsorted(rows.starts[1:-1], part.start, side="right"))]
        while True:
            wanted = np.stack([(rows.used & ~rows.columns[role].holding([""]))[part] for role in self._roles])
            cells = (
                Column(texts, codes[part]) for texts, codes in map(rows.columns.__getitem__, self._roles)
            )
            texts, held = joined(
                [column.at(rows_wanted) for column, rows_wanted in zip(cells, wanted, strict=True)]
            )
            try:
                times = self._times(texts, utc, among_others)
                break
            except BadTime as error:
                for role in self._roles:
                    if not error.alike and (is_faulty := rows.holding(role, [error.text]) & within).any():
                        raise rows.doubt(f"{rows.place(int(is_faulty.argmax()))}: {error}") from None
                    detail = partial(self._fault, role, error.cause)
                    rows.reject(
                        rows.holding(role, error.alike) & within, "a time that cannot be read", detail
                    )
        codes = np.zeros(wanted.shape, dtype=np.int32)
        codes[wanted] = held
        if texts and layout.positions.get("time") in source.zoneless:
            times = in_own_zone(times, utc)
        return Column(texts, codes), times

    def _times(self, texts: list[str], utc: bool | None, among_others: bool) -> Times:
        """A format that is meant for another table, and that most of `texts` do not fit, gives way."""
        earlier = self._known.table if self._known else None
        decimals = self._known.timeline.decimals if self._known else None
        read = partial(
            read_times, texts, order=earlier.date_order if earlier else None, utc=utc, decimals=decimals
        )
        borrowed = earlier.date_format if earlier and self._format is None else None
        try:
            return read(self._format or borrowed)
        except BadTime as error:
            if (borrowed or (self._format and among_others)) and 2 * len(error.alike) >= len(texts):
                return read(None)
            raise

    def _fault(self, role: str, cause: str, row: int) -> str:
        return f"the {role} {quoted(self._rows.cell(role, row))} {cause}"

    @property
    def used_codes(self) -> Ints:
        return self.codes if self._rows.used.all() else self.codes[:, self._rows.used]

    def of_rows(self, role: int = 0) -> Ints:
        """The time of each used row."""
        return self.times.values[self.used_codes[role]]

    def held(self, roles: slice = slice(1)) -> Bools:
        """Which of `texts` a used row has, by default as its start."""
        held = np.zeros(len(self.texts), dtype=bool)
        held[self.used_codes[roles]] = True
        return held

    def last_usual(self) -> int:
        """The last time at which a row starts, apart from any stray."""
        times, numbers = np.unique(self.times.values, return_inverse=True)
        rows = np.bincount(numbers, np.bincount(self.used_codes[0], minlength=len(numbers)))
        return before_stray_tail(times[rows > 0], rows[rows > 0].astype(np.int64))

    def timeline(self, unit: str | None, may_coarsen: bool = True) -> Timeline:
        """In steps of `unit`. By default the largest that separates the times, or days if those are many."""
        times, unit = self.times, unit or self.times.unit
        values = times.values[self.held(slice(None))]
        if not times.dated:
            if unit is not None:
                remedy = "If they are dates, give --date-format."
                raise UserError(f"The times are plain numbers, so --time-unit does not apply. {remedy}")
            return Timeline.of_numbers(values.tolist(), times.decimals)
        values = values[values <= self.last_usual()]  # One slip must not change the length of a step.
        timeline = Timeline.of_minutes(values, unit)
        for finer, coarser in (("minute", "hour"), ("hour", "day")) if may_coarsen and unit is None else ():
            if timeline.unit == finer and timeline.steps(values).max() >= MOST_FINE_STEPS:
                timeline = Timeline.of_minutes(values, coarser)
        return replace(timeline, utc=times.in_utc)

    def steps(self, timeline: Timeline) -> Ints:
        """The step of each of `texts`. Those at which a row starts must lie on `timeline`."""
        times = self.times
        if len(times.values) and times.dated != (timeline.unit is not None):
            present, wanted = ("dates", "plain numbers") if times.dated else ("plain numbers", "dates")
            raise UserError(
                f"{self._rows.name} has {present}, but the run's times are {wanted}. Check --date-format."
            )
        steps = timeline.steps(times.values)
        for code in np.flatnonzero(((steps < 0) | (steps >= limits.STEPS)) & self.held())[:1]:
            try:
                timeline.step(times.moment(code))
            except UserError as error:
                seconds = "" if times.dated else " If the times count seconds, give --date-format %s."
                raise UserError(f"{self.place(code)}: {error}{seconds}") from None
        return steps

    def place(self, code: int) -> str:
        """The file and line of the first row that starts at that one of `texts`."""
        return self._rows.place(int(((self.codes[0] == code) & self._rows.used).argmax()))
