"""Running decayed counts for each key, laid out so that the counts at any step are one search away."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tkgrl._kernels.traces import COUNTS, FIELDS, LANES, Table, accumulate, hash_table, locate, searchable
from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints, run_starts, sorting_order
from tkgrl._utils.cache import cached
from tkgrl._utils.locks import Lock
from tkgrl.agents.pathsum.traces.keys import (
    INVERSE_FIELDS,
    fact_codes,
    field_values,
    mirrored,
    place_values,
    stored_as,
)
from tkgrl.data.attributes import Attributes
from tkgrl.data.columns import STEP
from tkgrl.data.graph.index import FactIndex

_ROWS_AT_ONCE = 250_000  # Bounds the memory of their field values.


@dataclass(frozen=True)
class Scheme:
    """How facts are counted. A fact that is `age` steps old counts exp(-age / constant)."""

    constants: tuple[float, ...]  # COUNTS - 1 of them, from the fastest.
    silence: float  # Steps without a fact after which a pair's next one is `new`.
    attributes: Attributes
    counts_rows: bool = False  # Whether a fact that several rows state at one step counts as often.

    def are_new(self, steps: Ints, last_meetings: Ints) -> Bools:
        """Which facts began their pair's history, or ended a long silence. -1 is no earlier meeting."""
        return (last_meetings < 0) | (steps - last_meetings > self.silence)


class Members(NamedTuple):
    """The codes of a finer key under each code of a coarser one, by their first step. Member 0 is none."""

    slots: Ints  # As in `Table`, but with ranges of members.
    step: Ints
    rank: Ints  # Its place under its code, from 1.
    entries: Ints  # Its range in the finer table.
    value: Ints  # Of the field that the finer key adds.


def _ranges(sorted_codes: Ints) -> tuple[Ints, Ints]:
    """Each distinct code, and its packed range, counted from 1."""
    starts = run_starts(sorted_codes)
    return sorted_codes[starts], starts + 1 << 32 | np.diff(starts, append=len(sorted_codes))


def _tally(codes: Ints, steps: Ints) -> tuple[Ints, Ints, Ints]:
    """Each distinct pair of a code and a step, in order, and how often it occurs. `codes` is overwritten."""
    span, distinct = int(steps.max(initial=0)) + 1, None
    if (int(codes.max(initial=0)) + 1) * span >= 2**63:
        distinct, codes = np.unique(codes, return_inverse=True)
    codes *= span
    codes += steps
    codes.sort()
    starts = run_starts(codes)
    counts = np.diff(starts, append=len(codes)).astype(np.int32)
    codes = codes[starts]
    steps = (codes % span).astype(np.int32)
    codes //= span
    return codes if distinct is None else distinct[codes], steps, counts


@cache
def _stored(key: str) -> str:
    """A key and its mirror have one table."""
    return min(stored_as(key), stored_as(mirrored(key)))


@cache
def _places(key: str, num_entities: int, num_relations: int) -> Ints:
    if stored_as(key) == _stored(key):
        return place_values(key, num_entities, num_relations)
    return place_values(mirrored(key), num_entities, num_relations)[INVERSE_FIELDS]


class Tables:
    """The tables of one index under one scheme, each built when it is first asked for.

    An entry depends on no fact later than its own step. A code and that of the inverse facts share entries.
    """

    def __init__(self, index: FactIndex, scheme: Scheme) -> None:
        self._facts, self._scheme = index.facts, scheme
        self._sizes = index.most_entities, index.num_relations
        self._name: str | None = (
            index.name and f"{index.name} {scheme.constants} {scheme.silence} {scheme.counts_rows}"
        )
        self.rates = np.zeros((1, LANES), dtype=np.float32)
        self.rates[0, : COUNTS - 1] = 1 / np.array(scheme.constants)
        self._new_facts: Bools | None = None
        self._lock = Lock()  # Several models may read one index, each from its own thread.
        self._tables: dict[str, Table] = {}
        self._members: dict[tuple[str, str, str], Members] = {}

    def places(self, key: str) -> Ints:
        """What turns a probe's field values into its code in the table of `key`."""
        return _places(key, *self._sizes)

    def table(self, key: str) -> Table:
        if (stored := _stored(key)) not in self._tables:
            with self._lock:
                if stored not in self._tables:
                    self._tables[stored] = Table(*cached(self._name_of(stored), lambda: self._build(stored)))
        return self._tables[stored]

    def members(self, key: str, finer: str, field: str) -> Members:
        """The codes of `finer`, with their values of `field`, under each code of `key`."""
        with self._lock:
            if (kind := (key, finer, field)) not in self._members:
                table = self.table(finer)
                arrays = cached(self._name_of(str(kind)), lambda: self._build_members(table, *kind))
                self._members[kind] = Members(*arrays)
            return self._members[kind]

    def _name_of(self, part: str) -> str | None:
        return self._name and f"{self._name} {self._scheme.attributes.digest.hex()} {part}"

    @cached_property
    def _counted_facts(self) -> Bools:
        counted = np.full(len(self._facts), self._scheme.counts_rows)
        counted[run_starts(*self._facts.T)] = True
        return counted

    def _build(self, key: str) -> Table:
        counted = self._counted_facts & self._are_new() if "new" in key.split() else self._counted_facts
        places = self.places(key)
        steps: Ints = self._facts[:, STEP].astype(np.int32)[counted]
        stated, inverse = (
            fact_codes(self._facts, key_places, self._scheme.attributes, self._sizes[1])[counted]
            for key_places in (places, places[INVERSE_FIELDS])
        )
        both: Bools | slice = slice(None)
        if stored_as(mirrored(key)) == key:  # It is its own mirror: the lesser code is kept.
            both, stated = stated == inverse, np.minimum(stated, inverse)
        codes = np.concatenate([stated, inverse[both]])
        del stated, inverse
        codes, steps, facts = _tally(codes, np.concatenate([steps, steps[both]]))
        return self._counted(key, codes, steps, facts)

    def _counted(self, key: str, codes: Ints, steps: Ints, facts: Ints) -> Table:
        """The table with an entry for each of `codes`, from the number of its `facts` at its step."""
        distinct, ranges = _ranges(codes)
        if stored_as(mirrored(key)) == key:
            twins = self._recoded(distinct, key, self.places(key)[INVERSE_FIELDS])
            distinct = np.append(distinct, twins[is_unshared := twins != distinct])
            ranges = np.append(ranges, ranges[is_unshared])
        table = Table(
            hash_table(distinct, ranges), searchable(steps), np.zeros((len(steps) + 1, LANES), np.float32)
        )
        accumulate(codes, steps, facts, self.rates[0], table.state[1:])
        return table

    def _build_members(self, table: Table, key: str, finer: str, field: str) -> Members:
        finer_codes, ranges = table.slots[table.slots[:, 0] >= 0].T
        codes = self._recoded(finer_codes, finer, self.places(key))
        value = self._recoded(finer_codes, finer, np.array(FIELDS) == field).astype(np.int32)
        steps = table.step[ranges >> 32]
        order = sorting_order(value, steps, codes)
        distinct, key_ranges = _ranges(codes[order])
        rank = (np.arange(2, len(codes) + 2) - np.repeat(key_ranges >> 32, key_ranges & 0xFFFFFFFF)).astype(
            np.int32
        )
        columns = (np.insert(column, 0, 0) for column in (rank, ranges[order], value[order]))
        return Members(hash_table(distinct, key_ranges), searchable(steps[order]), *columns)

    def _decoded(self, key: str, codes: Ints) -> Ints:
        """[codes, FIELDS]: a probe that has each of `codes` under `key`."""
        values = np.zeros((len(codes), len(FIELDS)), dtype=np.int32)
        places = self.places(key)
        for column in np.argsort(-places)[: np.count_nonzero(places)]:
            values[:, column], codes = np.divmod(codes, places[column])
        known = dict(zip(FIELDS, values.T, strict=True))
        relations = self._sizes[1]
        field, other = ("q", "~q") if places[FIELDS.index("q")] else ("~q", "q")
        known[other][:] = (known[field] + relations) % (2 * relations)
        if places[FIELDS.index("e")]:
            attributes = self._scheme.attributes
            known["Ge"][:], known["Re"][:] = attributes.group[known["e"]], attributes.role[known["e"]]
        return values

    def _recoded(self, codes: Ints, key: str, places: Ints) -> Ints:
        """The code, by other `places`, of a probe that has each of `codes` under `key`."""
        parts = np.split(codes, range(_ROWS_AT_ONCE, len(codes), _ROWS_AT_ONCE))
        return np.concatenate([self._decoded(key, part) @ places.astype(np.int64) for part in parts])

    def _are_new(self) -> Bools:
        if self._new_facts is None:
            new = []
            for facts in np.split(self._facts, range(_ROWS_AT_ONCE, len(self._facts), _ROWS_AT_ONCE)):
                s, q, e, steps = facts.T.copy()
                last = self._last_meetings(
                    field_values(s, q, e, self._scheme.attributes, self._sizes[1]), steps
                )
                new.append(self._scheme.are_new(steps, last))
            self._new_facts = np.concatenate(new)
        return self._new_facts

    def _last_meetings(self, values: Ints, before: Ints) -> Ints:
        """The step of each probe's pair's latest fact that is earlier than `before`, or -1."""
        table = self.table("s e")
        entries = np.empty(len(before), dtype=np.int64)
        locate(table.slots, table.step, self.places("s e"), values, before, limits.STEPS, entries)
        return table.step[entries]
