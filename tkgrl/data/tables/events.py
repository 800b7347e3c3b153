"""The events of one or more tables."""

import re
from functools import partial
from typing import Any

import numpy as np

from tkgrl.core import limits
from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError, quoted
from tkgrl.data.kept import KeptCells
from tkgrl.data.record import TableRecord
from tkgrl.data.tables.accounting import Rows, filled_with, joined
from tkgrl.data.tables.headers import end_positions
from tkgrl.data.tables.layout import KEPT, column_names, find_layout, which_columns
from tkgrl.data.tables.naming import case_notes, in_order
from tkgrl.data.tables.opening import open_tables
from tkgrl.data.tables.options import EDGE_ROLES, ROLES, TableOptions
from tkgrl.data.tables.source import Column
from tkgrl.data.tables.times import times_as_before
from tkgrl.data.timeline import Timeline, moment_of

ONLY_RELATION = "links"  # Of a table without one.
_ACTORS = ("subject", "object")
_OPEN_END = re.compile(
    r"(?i)|[#?-]+|9999-.*|99991231|present|ongoing|current|now|open|n/?a|nan|nat|none|null"
)
_STRAY_GAP = 10  # Times the span of the other events.
_STRAY_SHARE = 0.01
_YEAR = 525_600  # Minutes.


class Events:
    """Reads `given`. What fitted the `earlier` table of a run settles what this one leaves open.

    `entities` are in sorted order. Under `two_sided` the subjects come first, and `sides` tells them apart.
    """

    def __init__(
        self,
        given: Any,
        options: TableOptions,
        earlier: TableRecord | None = None,
        may_be_empty: bool = False,
    ) -> None:
        examine = partial(find_layout, options=options, earlier=earlier)
        rows = (
            given if isinstance(given, Rows) else Rows(open_tables(given, options, len(EDGE_ROLES), examine))
        )
        self.rows, self.name, self.notes = rows, rows.name, rows.notes
        self.has_relation, self.are_spells = "relation" in rows.columns, "end" in rows.columns
        blank_actor = options.blank_actor or (earlier.blank_actor if earlier else None)
        actorless = self._leave_out_gaps(blank_actor)
        self._read_times(options.date_format, earlier)
        rows.settle(options.skip_bad_rows)
        if not may_be_empty and not rows.used.any():
            cause = "no row has both a subject and an object" if actorless else "it has only a header"
            raise UserError(
                f"{self.name} holds no events: {cause}. Check the file, --columns and --blank-actor."
            )
        self._read_names(options.two_sided)
        self.notes += [self.times.describe(self._stamps.texts, first) for first in self._stamps.codes[:1]]
        if actorless:
            remedy = "" if blank_actor else "; --blank-actor NAME keeps those with one actor"
            rows.warn(
                f"skipped {actorless:,} of {rows.total:,} row(s) with an empty subject or object{remedy}"
            )
        self._point_out_strays()
        self.notes[:] = dict.fromkeys(self.notes)
        self.record = self._record(actorless, blank_actor)

    def _leave_out_gaps(self, blank_actor: str | None) -> int:
        """Fill in or leave out the rows with an empty cell. Returns how many lack an actor."""
        rows, columns = self.rows, self.rows.columns
        if not columns.keys() >= set(_ACTORS) and blank_actor is None:
            raise UserError("--columns has only one actor. Give the other a name with --blank-actor.")
        for role in ROLES:
            columns.setdefault(role, filled_with(ONLY_RELATION * (role == "relation"), len(rows.used)))
        rows.reject(rows.holding("time", [""]), "no time", lambda _: "the time is empty")
        subjectless, objectless = (rows.holding(role, [""]) for role in _ACTORS)
        actorless = subjectless | objectless if blank_actor is None else subjectless & objectless
        rows.used &= ~actorless
        if blank_actor and (lone := int((subjectless ^ objectless).sum())):
            for role in _ACTORS:
                columns[role] = Column(
                    [text or blank_actor.strip() for text in columns[role].texts], columns[role].codes
                )
            self.notes.append(
                f"{lone:,} row(s) with one actor have {quoted(blank_actor)} as the other (--blank-actor)"
            )
        rows.reject(rows.holding("relation", [""]), "no relation", lambda _: "the relation is empty")
        return int(actorless.sum())

    def _read_times(self, date_format: str | None, earlier: TableRecord | None) -> None:
        rows, self._time_roles = self.rows, ["time", "end"][: 1 + self.are_spells]
        read = partial(times_as_before, date_format=date_format, earlier=earlier)
        if self.are_spells:  # Until the last step is known, an open spell ends where it starts.
            self._open = rows.holding("end", list(filter(_OPEN_END.fullmatch, rows.columns["end"].texts)))
            texts, codes = joined([rows.columns["time"], rows.columns["end"]])
            rows.columns["end"] = Column(texts, np.where(self._open, *np.split(codes, 2)))
        self._stamps, self.times = rows.read_times(self._time_roles, read)
        if (
            self.are_spells
            and (backwards := np.greater(*np.split(self.times.values[self._stamps.codes], 2))).any()
        ):
            rows.reject(
                np.flatnonzero(rows.used)[backwards],
                "an end before its start",
                lambda _: "it ends before it starts",
            )
            self._stamps, self.times = rows.read_times(self._time_roles, read)

    def _read_names(self, two_sided: bool) -> None:
        rows = self.rows
        self._relations = in_order(rows.column("relation"))
        self.sides: list[str] | None = None
        if two_sided:
            subjects, objects = (in_order(rows.column(role)) for role in _ACTORS)
            self._actors = joined([subjects, objects])
            self.sides = ["subject"] * len(subjects.texts) + ["object"] * len(objects.texts)
        else:
            self._actors = in_order(rows.column(*_ACTORS))
        self.entities, self.relations = self._actors.texts, self._relations.texts
        self._doubt_columns(two_sided)
        check_name_counts(self.name, len(self.entities), len(self.relations))
        self.notes += [note for names in (self.entities, self.relations) for note in case_notes(names)]

    def _doubt_columns(self, two_sided: bool) -> None:
        """Refuse guessed columns that their contents belie, and point out ids that may be of two kinds."""
        layout, names = self.rows.tables[0][1], np.array(self.entities, dtype=object)
        acts, suffers = np.zeros((2, len(names)), dtype=bool)
        for side, codes in zip((acts, suffers), np.split(self._actors.codes, 2), strict=True):
            side[codes] = True
        if layout.guessed and suffers.sum() < len(self.relations):
            weights = all(re.fullmatch(r"[+-]?[0-9.]+", name) for name in names[suffers])
            actors = 2 * suffers.sum() < len(self.relations) and set(self.relations).intersection(names[acts])
            if weights or actors:
                cause = f"The second has {len(self.relations):,} values, and the third only {suffers.sum():,}"
                raise UserError(f"{which_columns(self.name)} {cause}: 1,3,2,4 makes that the relation.")
        header = [layout.header[1][p] for p in layout.positions] if layout.header else []
        if two_sided or not len(names) or end_positions(header):
            return
        if not (shared := int((acts & suffers).sum())):
            self.notes.append(
                "no subject is also an object; if none can be, --two-sided keeps answers to their side"
            )
        elif all(name.isdigit() for name in names):
            self.notes.append(
                f"{shared:,} id(s) are one entity as subject and as object; --two-sided keeps them apart"
            )

    def spans(self, timeline: Timeline) -> Ints:
        """Each used row's ids, which are positions in `entities` and `relations`, and its step: [rows, 4].

        A spell has its last step too. An open one lasts until the last time of the table.
        """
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
                seconds = "" if self.times.dated else " If the times count seconds, give --date-format %s."
                raise UserError(f"{self._place(time)}: {error}{seconds}") from None
        subjects, objects = np.split(self._actors.codes, 2)
        bounds = np.split(steps[self._stamps.codes], len(self._time_roles))
        if self.are_spells:
            bounds[1][self._open[self.rows.used]] = steps.max(initial=0)
        return np.stack([subjects, self._relations.codes, objects, *bounds], axis=1)

    def facts(self, timeline: Timeline) -> Ints:
        """[F, 4]: the `spans`, with a fact at each step of a spell."""
        spans = self.spans(timeline)
        if not self.are_spells:
            return spans
        lengths = spans[:, 4] - spans[:, 3] + 1
        if (total := int(lengths.sum())) > limits.ROWS:
            raise UserError(
                f"The spells of {self.name} make {total:,} facts in steps of {timeline.step_name}; the "
                f"limit is {limits.ROWS:,}. Give a coarser --time-unit, or check the latest end."
            )
        facts = spans[:, :4].repeat(lengths, axis=0)
        facts[:, 3] += np.arange(total) - (np.cumsum(lengths) - lengths).repeat(lengths)
        unended = int(self._open[self.rows.used].sum())
        self.notes.append(
            f"{len(spans):,} spell(s) make a fact at each step; {unended:,} open one(s) last to the end"
        )
        return facts

    def kept(self, timeline: Timeline) -> KeptCells | None:
        """The cells of the columns that are only kept, if there are any."""
        if not (roles := [role for role in self.rows.columns if role.startswith(KEPT)]):
            return None
        texts, codes = self.rows.column(*roles)
        columns = tuple(role.removeprefix(KEPT) for role in roles)
        return KeptCells(
            columns, texts, self.spans(timeline)[:, [0, 1, 2, 3, -1]], codes.reshape(len(roles), -1).T
        )

    def _record(self, actorless: int, blank_actor: str | None) -> TableRecord:
        rows, layout = self.rows, self.rows.tables[0][1]
        columns = dict(zip(layout.roles, column_names(layout), strict=True))
        roles = tuple(role for role in layout.roles if role in ROLES)
        return TableRecord(
            tuple(map(columns.__getitem__, roles)),
            layout.positions[: len(roles)],
            layout.width,
            layout.header is not None,
            self.times.date_format,
            self.times.order,
            rows.total,
            actorless,
            rows.repeated_headers,
            roles,
            blank_actor,
            columns.get("end"),
            tuple(name for role, name in columns.items() if role.startswith(KEPT)),
            dict(rows.bad),
        )

    def _place(self, time: int) -> str:
        """The file and line of the first event at the time text numbered `time`."""
        return self.rows.first_place(self._time_roles, self._stamps.texts[time])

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
                text = quoted(self._stamps.texts[time])
                self.rows.warn(f"{self._place(time)}: {text} lies far from the other times; is it a slip?")


def check_name_counts(name: str, entities: int, relations: int) -> None:
    for kind, count, limit in (
        ("entity", entities, limits.ENTITIES),
        ("relation", relations, limits.RELATIONS),
    ):
        if count > limit:
            raise UserError(f"{name} has {count:,} {kind} names; the limit is {limit:,}. Check --columns.")
