"""The events of one or more tables, and the dataset that they make."""

import re
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.columns import (
    FACT,
    LAST_STEP,
    STEP,
)
from tkgrl.data.dataset import Dataset, both_ways
from tkgrl.data.kept import KeptCells
from tkgrl.data.overlap import superseded
from tkgrl.data.record import TableRecord
from tkgrl.data.splitting import split_facts
from tkgrl.data.tables import naming
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.doubts import check_columns, note_early_stray
from tkgrl.data.tables.layout import KEPT, find_layout
from tkgrl.data.tables.opening import files_named, open_tables
from tkgrl.data.tables.options import EDGE_ROLES, ROLES, TableOptions
from tkgrl.data.tables.source import filled_with, joined
from tkgrl.data.tables.stamps import MOST_FINE_STEPS, Stamps
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import SIDES, Vocabulary, check_name_counts

ONLY_RELATION = "links"  # Of a table without one.
NO_OTHER_ACTOR = "(no other actor)"  # Of an export's events that have only one.
_OPEN_END = re.compile(r"(?i)[#?-]+|9999-.*|99991231|present|ongoing|current|now|open|n/?a|nan|nat|none|null")


class Events:
    """Reads `given`, or takes the rows of a folder. The `known` data settles what newer events leave open.

    `entities` are in sorted order. Under `two_sided` the subjects come first, and `sides` tells them apart.
    """

    def __init__(self, tables: Any, options: TableOptions, known: Dataset | None = None) -> None:
        earlier = known.table if known else None
        in_folder = isinstance(tables, Rows)
        examine = partial(find_layout, options=options, earlier=earlier)
        rows = tables if in_folder else Rows(open_tables(tables, options, len(EDGE_ROLES), examine))
        self.rows, self.name, self.notes, self._known = rows, rows.name, rows.notes, known
        self.has_relation, self.are_spells = "relation" in rows.columns, "end" in rows.columns
        self._missing = (
            options.missing_marks if options.missing is not None or not earlier else earlier.missing
        )
        self._blank_actor = options.blank_actor
        if self._blank_actor is None and (earlier or any(layout.export for _, layout in rows.tables)):
            self._blank_actor = earlier.blank_actor if earlier else NO_OTHER_ACTOR
        if not rows.columns.keys() >= set(SIDES) and not self._blank_actor:
            raise UserError("--columns has only one actor. Give the other a name with --blank-actor.")
        for role in ROLES:
            rows.columns.setdefault(
                role, filled_with(ONLY_RELATION if role == "relation" else "", rows.total)
            )
        self._mend_cells(in_folder)
        self._actorless = self._leave_out_gaps()
        self.stamps = Stamps(
            rows, ["time", "end"] if self.are_spells else ["time"], options.date_format, known, in_folder
        )
        if self.are_spells:
            ended = np.flatnonzero(rows.used)[self.stamps.of_rows(1) < self.stamps.of_rows(0)]
            ended = ended[~rows.holding("end", [""])[ended]]
            rows.reject(ended, "an end before its start", lambda _: "it ends before it starts")
        rows.settle(options.skip_bad_rows)
        if known is None and not rows.used.any():
            cause = "no row has both a subject and an object" if self._actorless else "it has only a header"
            raise UserError(
                f"{self.name} holds no events: {cause}. Check the file, --columns and --blank-actor."
            )

        self.undirected = options.undirected or bool(known and known.undirected)
        if "direction" in rows.columns and {text.lower() for text in rows.column("direction").texts} == {
            "undirected"
        }:
            self.undirected = not options.two_sided
        self._number_names(options.two_sided)
        self._overlapping = self._leave_out_overlap(options) if len(rows.tables) > 1 and not in_folder else 0
        check_name_counts(self.name, len(self.entities), len(self.relations))
        if known is None:
            check_columns(rows, self._actors, self.relations, options.two_sided, self.undirected)
            note_early_stray(rows, self.stamps)
        if self._actorless:
            remedy = "" if self._blank_actor else "; --blank-actor NAME keeps those with one actor"
            rows.tell_of_skipped(self._actorless, f"with an empty subject or object{remedy}")
        self.notes[:] = dict.fromkeys(
            [*self.notes, *chain(*map(naming.look_alike_notes, (self.entities, self.relations)))]
        )

    def _mend_cells(self, in_folder: bool) -> None:
        """Empty the cells that say "missing", and give each name one spelling. A folder's names are exact."""
        rows = self.rows
        known = self._known
        emptied = set[str]()
        times = [role for role in ("time", "end") if role in rows.columns]
        for roles, names in (
            (SIDES, known and known.entities),
            (["relation"], known and known.relations),
            (times, None),
        ):
            texts = list(chain.from_iterable(rows.columns[role].texts for role in roles))
            if self._missing is not None or in_folder:
                marks = set(naming.NEVER_NAMES if self._missing is None else self._missing).intersection(
                    texts
                )
            else:
                marks = naming.missing_marks(texts, names.names if names else ())
            spellings = {} if in_folder or roles is times else naming.twins(texts)
            for role in roles if marks or spellings else ():
                rows.rename(role, spellings | dict.fromkeys(marks, ""))
            for role in roles if roles is not times else ():
                if whole := naming.whole_ids(rows.columns[role].texts, texts):
                    rows.rename(role, whole)
                    self.notes.append(
                        f"the {role} ids end in .0, which is dropped so that they match the others"
                    )
            if spellings:
                self.notes.append(
                    f"{len(spellings):,} name(s), such as {min(spellings)!a}, are taken for a look-alike"
                )
            emptied |= marks
        if emptied:
            self.notes.append(f"cells that read {' or '.join(sorted(emptied))} count as empty (--missing)")
        if self.are_spells:
            rows.rename("end", dict.fromkeys(filter(_OPEN_END.fullmatch, rows.columns["end"].texts), ""))

    def _leave_out_gaps(self) -> int:
        """Fill in or leave out the rows with an empty cell. Returns how many lack an actor."""
        rows, name = self.rows, (self._blank_actor or "").strip()
        rows.reject(rows.holding("time", [""]), "no time", lambda _: "the time is empty")
        subjectless, objectless = (rows.holding(role, [""]) for role in SIDES)
        actorless = subjectless & objectless if name else subjectless | objectless
        rows.used &= ~actorless
        if name and (lone := int((subjectless ^ objectless).sum())):
            for role in SIDES:
                rows.rename(role, {"": name})
            self.notes.append(
                f"{lone:,} row(s) with one actor have {quoted(name)} as the other (--blank-actor)"
            )
        rows.reject(rows.holding("relation", [""]), "no relation", lambda _: "the relation is empty")
        return int(actorless.sum())

    def _number_names(self, two_sided: bool) -> None:
        self._relations = naming.in_order(self.rows.column("relation"))
        self.sides = None
        if two_sided:
            sides = [naming.in_order(self.rows.column(role)) for role in SIDES]
            self._actors = joined(sides)
            self.sides = [role for role, side in zip(SIDES, sides, strict=True) for _ in side.texts]
        else:
            self._actors = naming.in_order(self.rows.column(*SIDES))
        self.entities, self.relations = self._actors.texts, self._relations.texts

    def _leave_out_overlap(self, options: TableOptions) -> int:
        """Leave out the rows that a newer table states again, or takes back. Returns how many."""
        rows = self.rows
        subjects, objects = np.split(self._actors.codes, 2)
        if self.undirected:
            subjects, objects = np.minimum(subjects, objects), np.maximum(subjects, objects)
        events = np.stack([subjects, self._relations.codes, objects, self.stamps.of_rows()], 1)
        used = np.flatnonzero(rows.used)
        tables = np.split(events, np.searchsorted(used, rows.starts[1:-1]))
        gone = used[superseded(tables, [source.name for source, _ in rows.tables], options.overlap)]
        if len(gone):
            rows.used[gone] = False
            self._number_names(options.two_sided)
            self.notes.append(f"{len(gone):,} row(s) give way to those of a newer file (--overlap)")
        return len(gone)

    def _spans(self, timeline: Timeline) -> Ints:
        """Each used row's positions in `entities` and `relations`, its step, and any spell's last step.

        Nothing is known after the last start, so an open or a later end stops there.
        """
        steps = self.stamps.steps(timeline)
        subjects, objects = np.split(self._actors.codes, 2)
        bounds = steps.clip(-1, limits.STEPS).astype(np.int32)[self.stamps.used_codes]
        if self.are_spells and len(subjects):
            last = int(timeline.steps(np.array([self.stamps.last_usual()]))[0])
            last = max(last, self._known.forecast_step - 1) if self._known else last
            is_open = self.rows.holding("end", [""])[self.rows.used]
            self._open = int(is_open.sum())
            self._cut_short = int((bounds[1] > last)[~is_open].sum())
            bounds[1] = np.maximum(bounds[0], np.where(is_open, last, bounds[1].clip(max=last)))
        return np.stack([subjects, self._relations.codes, objects, *bounds], axis=1)

    def facts(self, timeline: Timeline) -> Ints:
        """[F, 4]: one for each used row, or for each step of a spell."""
        spans = self._spans(timeline)
        if not self.are_spells or not len(spans):
            return spans[:, FACT]
        lengths = spans[:, LAST_STEP] - spans[:, STEP] + 1
        if (total := int(lengths.sum())) > limits.ROWS:
            raise UserError(
                f"The spells of {self.name} make {total:,} facts in steps of {timeline.step_name}; the "
                f"limit is {limits.ROWS:,}. Give a coarser --time-unit."
            )
        facts = spans[:, FACT].repeat(lengths, axis=0)
        facts[:, STEP] += np.arange(total) - (np.cumsum(lengths) - lengths).repeat(lengths)
        self.notes.append(
            f"{len(spans):,} spell(s) make a fact at each step; {self._open:,} open one(s), and "
            f"{self._cut_short:,} that end later, stop at the last start"
        )
        return facts

    def kept(self, timeline: Timeline) -> KeptCells | None:
        """The cells of the columns that are only kept, if there are any."""
        if not (roles := [role for role in self.rows.columns if role.startswith(KEPT)]):
            return None
        texts, codes = self.rows.column(*roles)
        spans = self._spans(timeline)[:, [0, 1, 2, 3, -1]]
        columns = tuple(role.removeprefix(KEPT) for role in roles)
        return KeptCells(columns, texts, spans, codes.reshape(len(roles), -1).T)

    @property
    def latest_place(self) -> str:
        """The file and line of the row with the latest time."""
        starts = np.flatnonzero(self.stamps.held())
        return self.stamps.place(int(starts[self.stamps.times.values[starts].argmax()]))

    def account(self, timeline: Timeline) -> dict[str, Any]:
        """What a `Dataset` remembers of its table."""
        rows = {"left_out": tuple(self.rows.left_out), "latest_place": self.latest_place}
        return {"table": self._record(), "kept": self.kept(timeline), **rows}

    def _record(self) -> TableRecord:
        rows, layout, times = self.rows, self.rows.tables[0][1], self.stamps.times
        positions = {role: p for role, p in layout.positions.items() if role.partition("+")[0] in ROLES}
        return TableRecord(
            columns=tuple(map(layout.name, positions.values())),
            positions=tuple(positions.values()),
            width=layout.width,
            has_header=layout.header is not None,
            date_format=times.date_format,
            date_order=times.order,
            rows=rows.total,
            empty_actor_rows=self._actorless,
            repeated_headers=rows.repeated_headers,
            roles=tuple(positions),
            blank_actor=self._blank_actor or None,
            end=layout.column_of("end") if "end" in layout.positions else None,
            keep=tuple(layout.name(p) for role, p in layout.positions.items() if role.startswith(KEPT)),
            bad_rows=dict(rows.bad),
            overlapping_rows=self._overlapping,
            missing=self._missing,
            last_time=int(times.values[self.stamps.held()].max()),
        )


def read_table(tables: Any, options: TableOptions) -> Dataset:
    """The events of files, a data frame or tuples, numbered in sorted order and split by time."""
    events, files = Events(tables, options), files_named(tables)
    timeline = events.stamps.timeline(options.time_unit)
    (train, valid, test), split_note = split_facts(events.facts(timeline), timeline, options.split)
    if timeline.unit:
        events.notes.append(f"one step is {timeline.step_name} (--time-unit)")
    elif not timeline.decimals and timeline.steps(events.stamps.times.values).max() > MOST_FINE_STEPS:
        events.notes.append("there are very many steps; if the times count seconds, give --date-format %s")
    name = files[0].name + (f" and {len(files) - 1} more" if files[1:] else "") if files else "table"
    names = Vocabulary("entity", events.entities, events.sides), Vocabulary("relation", events.relations)
    account = events.account(timeline)
    undirected = events.undirected
    notes = (*events.notes, split_note)
    del events  # Sorting the facts needs the memory that its cells hold.
    dataset = Dataset(name, *names, timeline, train, valid, test, notes=notes, **account)
    return both_ways(dataset) if undirected else dataset
