"""The events of one or more tables, with every row accounted for."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np

from tkgrl.core import limits
from tkgrl.core.arrays import Bools, Ints
from tkgrl.core.errors import DataWarning, UserError, quoted
from tkgrl.data.record import TableRecord
from tkgrl.data.tables.layout import column_names, find_layout
from tkgrl.data.tables.opening import open_tables
from tkgrl.data.tables.options import ROLES, TableOptions
from tkgrl.data.tables.source import Column, Layout, Source, cleaned, too_many_rows
from tkgrl.data.tables.times import BadTime, Times, read_times
from tkgrl.data.timeline import Timeline, moment_of

_STRAY_GAP = 10  # Times the span of the other events.
_STRAY_SHARE = 0.01
_YEAR = 525_600  # Minutes.


class _Part:
    """The events of one table: its rows but for repeats of the header and those with an empty actor."""

    def __init__(self, source: Source, layout: Layout) -> None:
        self.source, self.layout = source, layout
        columns = [Column(list(map(cleaned, texts)), codes) for texts, codes in source.columns(layout)]
        self.rows = len(columns[0].codes)
        headers = np.zeros(self.rows, dtype=bool)
        if layout.header:
            names = (layout.header[1][position] for position in layout.positions)
            headers = np.logical_and.reduce([_holds(*pair) for pair in zip(columns, names, strict=True)])
        subjectless, relationless, objectless, timeless = (_holds(column, "") for column in columns)
        actorless = subjectless | objectless
        for role, empty in (("time", timeless), ("relation", relationless & ~actorless)):
            if empty.any():
                line = source.line_of(layout, int(empty.argmax()))
                raise source.error(line, f"the {role} is empty. Fill it in, or delete the row.")
        self.repeated_headers, self.actorless = int(headers.sum()), int(actorless.sum())
        self.kept = ~(headers | actorless)
        self.columns = [Column(texts, codes[self.kept]) for texts, codes in columns]

    def place(self, event: int) -> str:
        return self.source.place(self.source.line_of(self.layout, int(np.flatnonzero(self.kept)[event])))


def _holds(column: Column, text: str) -> Bools:
    if text not in column.texts:
        return np.zeros(len(column.codes), dtype=bool)
    return np.array([cell == text for cell in column.texts])[column.codes]


def _joined(columns: Sequence[Column]) -> Column:
    """`columns` end to end, without the texts that no row holds."""
    starts = np.cumsum([0, *(len(column.texts) for column in columns)], dtype=np.int32)
    codes = np.concatenate([column.codes + start for column, start in zip(columns, starts, strict=False)])
    used = np.bincount(codes, minlength=starts[-1]) > 0
    texts = compress(chain.from_iterable(column.texts for column in columns), used.tolist())
    return Column(list(texts), (np.cumsum(used, dtype=np.int32) - 1)[codes])


def _in_order(column: Column) -> Column:
    """With each text once, sorted, so that the order of rows decides no id."""
    numbers = {text: number for number, text in enumerate(sorted(set(column.texts)))}
    return Column(list(numbers), np.array([numbers[t] for t in column.texts], dtype=np.int32)[column.codes])


def _case_notes(names: list[str]) -> list[str]:
    spellings = {name.casefold(): name for name in names}
    if not (twins := [name for name in names if spellings[name.casefold()] != name]):
        return []
    pair = f"{quoted(twins[0])} and {quoted(spellings[twins[0].casefold()])}"
    return [f"{len(twins):,} name(s) differ from another only in case and are kept apart, such as {pair}"]


class Events:
    """Reads `given`. What fitted the `earlier` table of a run settles what this one leaves open."""

    def __init__(
        self,
        given: Any,
        options: TableOptions,
        earlier: TableRecord | None = None,
        may_be_empty: bool = False,
    ) -> None:
        examine = partial(find_layout, options=options, earlier=earlier)
        self._parts = [_Part(*table) for table in open_tables(given, options, len(ROLES), examine)]
        parts, first = self._parts, self._parts[0]
        self.name = first.source.name + (f" and {len(parts) - 1} more" if parts[1:] else "")
        rows, actorless = sum(part.rows for part in parts), sum(part.actorless for part in parts)
        if rows > limits.ROWS:
            raise too_many_rows(self.name)
        if not may_be_empty and not any(part.kept.any() for part in parts):
            cause = "no row has both a subject and an object" if actorless else "it has only a header"
            raise UserError(f"{self.name} holds no events: {cause}. Check the file and --columns.")
        self._actors = _in_order(_joined([part.columns[role] for role in (0, 2) for part in parts]))
        self._relations = _in_order(_joined([part.columns[1] for part in parts]))
        self._times = _joined([part.columns[3] for part in parts])
        self.entities, self.relations = self._actors.texts, self._relations.texts
        check_name_counts(self.name, len(self.entities), len(self.relations))
        self.times = self._read_times(options.date_format, earlier)

        self.notes = list(dict.fromkeys(note for part in parts for note in part.source.notes))
        self.notes += [self.times.describe(self._times.texts, first) for first in self._times.codes[:1]]
        self.notes += [note for names in (self.entities, self.relations) for note in _case_notes(names)]
        if actorless:
            self._warn(f"skipped {actorless:,} of {rows:,} row(s) with an empty subject or object")
        self._point_out_strays()
        self.record = TableRecord(
            tuple(column_names(first.layout)),
            first.layout.positions,
            first.layout.width,
            first.layout.header is not None,
            self.times.date_format,
            self.times.order,
            rows,
            actorless,
            sum(part.repeated_headers for part in parts),
        )

    def facts(self, timeline: Timeline) -> Ints:
        """[F, 4], with ids that are positions in `entities` and `relations`."""
        if len(self.times.values) and self.times.dated != (timeline.unit is not None):
            found, wanted = ("dates", "plain numbers")[:: 1 if self.times.dated else -1]
            raise UserError(
                f"{self.name} has {found}, but the run's times are {wanted}. Check --date-format."
            )
        steps = timeline.steps(self.times.values)
        for time in np.flatnonzero((steps < 0) | (steps >= limits.STEPS))[:1]:
            value = int(self.times.values[time])
            try:
                timeline.step(moment_of(value) if self.times.dated else value)
            except UserError as error:
                raise UserError(f"{self._place(time)}: {error}") from None
        subjects, objects = np.split(self._actors.codes, 2)
        return np.stack([subjects, self._relations.codes, objects, steps[self._times.codes]], axis=1)

    def _read_times(self, date_format: str | None, earlier: TableRecord | None) -> Times:
        try:
            return times_as_before(self._times.texts, date_format, earlier)
        except BadTime as error:
            raise UserError(f"{self._place(self._times.texts.index(error.text))}: {error}") from None

    def _place(self, time: int) -> str:
        """The file and line of the first event at the time text numbered `time`."""
        event = int((self._times.codes == time).argmax())
        for part in self._parts:
            if event < (events := len(part.columns[0].codes)):
                break
            event -= events
        return part.place(event)

    def _point_out_strays(self) -> None:
        """Warn of a first or last time that lies far from nearly all others."""
        values = self.times.values
        if len(values) < 4:
            return
        low, high = np.quantile(values, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
        inner = np.partition(values, [1, -2])
        low, high = max(low, inner[1]), min(high, inner[-2])
        far = max(_STRAY_GAP * int(high - low), _YEAR * _STRAY_GAP * self.times.dated, 1000)
        for time in (int(values.argmin()), int(values.argmax())):
            if max(low - values[time], values[time] - high) > far:
                text = quoted(self._times.texts[time])
                self._warn(f"{self._place(time)}: {text} lies far from the other times; is it a slip?")

    def _warn(self, caution: str) -> None:
        self.notes.append(caution)
        warnings.warn(caution, DataWarning, stacklevel=5)


def times_as_before(texts: Sequence[str], date_format: str | None, earlier: TableRecord | None) -> Times:
    """`read_times`, by the format of the `earlier` table if none is given and that one fits."""
    if date_format is None and earlier is not None:
        with suppress(BadTime):
            return read_times(texts, earlier.date_format, earlier.date_order)
    return read_times(texts, date_format, earlier.date_order if earlier else None)


def check_name_counts(name: str, entities: int, relations: int) -> None:
    for kind, count, limit in (
        ("entity", entities, limits.ENTITIES),
        ("relation", relations, limits.RELATIONS),
    ):
        if count > limit:
            raise UserError(f"{name} has {count:,} {kind} names; the limit is {limit:,}. Check --columns.")
