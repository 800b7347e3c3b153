"""Running decayed counts for each key, laid out so that the counts at any step are one search away."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tkgrl._kernels.traces import COUNTS, FIELDS, LANES, Table, accumulate, fill_slots
from tkgrl.agents.pathsum.traces.keys import field_values, place_values, stored_as
from tkgrl.core.arrays import Bools, Ints, owners, run_starts, sorting_order
from tkgrl.core.locks import Lock
from tkgrl.data.attributes import Attributes
from tkgrl.graph.index import FactIndex


@dataclass(frozen=True)
class Scheme:
    """How facts are counted. A fact that is `age` steps old counts exp(-age / constant)."""

    constants: tuple[float, ...]  # COUNTS - 1 of them, from the fastest.
    silence: float  # Steps without a fact after which a pair's next one is `new`.
    attributes: Attributes
    counts_rows: bool = False  # Whether a fact that several rows state at one step counts as often.


class Members(NamedTuple):
    """The codes of a finer key under each code of a coarser one, by their first step. Member 0 is none."""

    slots: Ints  # As in `Table`, but with ranges of members.
    step: Ints
    rank: Ints  # Its place under its code, from 1.
    entries: Ints  # Its range in the finer table.
    value: Ints  # Of the field that the finer key adds.


def are_new(pairs: Ints, steps: Ints, starts: Ints, silence: float) -> Bools:
    """Which facts began their pair's history, or ended a longer `silence`.

    They are sorted by pair and then step, and each run of both begins at one of `starts`.
    """
    new = np.diff(steps[starts], prepend=0) > silence
    new[run_starts(pairs[starts])] = True
    return np.repeat(new, np.diff(starts, append=len(pairs)))


def _slots(sorted_codes: Ints) -> Ints:
    """The hash table of each distinct code's range, counted from 1."""
    starts = run_starts(sorted_codes)
    slots = np.zeros((1 << (2 * len(starts)).bit_length(), 2), dtype=np.int64)
    slots[:, 0] = -1
    fill_slots(sorted_codes[starts], starts + 1 << 32 | np.diff(starts, append=len(sorted_codes)), slots)
    return slots


class Tables:
    """The tables of one index under one scheme, each built when it is first asked for.

    An entry depends on no fact later than its own step.
    """

    def __init__(self, index: FactIndex, scheme: Scheme) -> None:
        edges = index.by_subject
        self._sizes = index.num_entities, index.num_relations
        self.rates = np.zeros((1, LANES), dtype=np.float32)
        self.rates[0, : COUNTS - 1] = 1 / np.array(scheme.constants)
        order = sorting_order(edges.step)
        columns = (column[order] for column in (owners(edges.offsets), edges.relation, edges.object))
        s, q, e = columns
        self._values, self._steps = (
            field_values(s, q, e, scheme.attributes, index.num_relations),
            edges.step[order],
        )
        self._rows = edges.rows[order] if scheme.counts_rows else None
        self._lock = Lock()  # Several models may read one index, each from its own thread.
        self._tables: dict[str, Table] = {}
        self._first_edges: dict[str, Ints] = {}
        self._members: dict[tuple[str, str, str], Members] = {}

        order, codes, starts = self._sorted("s e", np.arange(len(order)))
        self._new_edges = np.sort(order[are_new(codes, self._steps[order], starts, scheme.silence)])

    def places(self, key: str) -> Ints:
        return place_values(key, *self._sizes)

    def table(self, key: str) -> Table:
        if key not in self._tables:
            stored = stored_as(key)
            with self._lock:
                if stored not in self._tables:
                    self._tables[stored] = self._build(stored)
                self._tables[key] = self._tables[stored]
        return self._tables[key]

    def members(self, key: str, finer: str, field: str) -> Members:
        """The codes of `finer`, with their values of `field`, under each code of `key`."""
        with self._lock:
            if (key, finer, field) not in self._members:
                self._members[key, finer, field] = self._build_members(key, finer, field)
            return self._members[key, finer, field]

    def _build_members(self, key: str, finer: str, field: str) -> Members:
        table, edges = self.table(finer), self._first_edges[stored_as(finer)]
        ranges = np.sort(table.slots[table.slots[:, 0] >= 0, 1])
        codes = self._codes(stored_as(key), edges)
        order = sorting_order(edges, codes)
        edges, codes, starts = edges[order], codes[order], run_starts(codes[order])
        rank = np.arange(1, len(codes) + 1) - np.repeat(starts, np.diff(starts, append=len(codes)))
        columns = (self._steps[edges], rank, ranges[order], self._values[edges, FIELDS.index(field)])
        return Members(_slots(codes), *(np.insert(column, 0, 0) for column in columns))

    def _build(self, key: str) -> Table:
        edges = self._new_edges if "new" in key.split() else np.arange(len(self._steps))
        order, codes, starts = self._sorted(key, edges)
        steps = np.insert(self._steps[order[starts]], 0, -1)
        table = Table(_slots(codes[starts]), steps, np.zeros((len(steps), LANES), dtype=np.float32))
        facts = np.diff(starts, append=len(order))
        if self._rows is not None and len(starts):
            facts = np.add.reduceat(self._rows[order], starts, dtype=np.int64)
        accumulate(codes[starts], steps[1:], facts, self.rates[0], table.state[1:])
        self._first_edges[key] = order[run_starts(codes)].astype(np.int32)
        return table

    def _sorted(self, key: str, edges: Ints) -> tuple[Ints, Ints, Ints]:
        """`edges` by code and then step, their codes, and where each run of one code and step starts."""
        codes = self._codes(key, edges)
        order = sorting_order(codes)
        codes, order = codes[order], edges[order]
        return order, codes, run_starts(codes, self._steps[order])

    def _codes(self, key: str, edges: Ints) -> Ints:
        codes, places = np.zeros(len(edges), dtype=np.int64), self.places(key)
        for field in np.flatnonzero(places):
            codes += self._values[edges, field] * places[field]
        return codes
