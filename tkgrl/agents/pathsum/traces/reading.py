"""Traces: how often and how lately the facts of a key have occurred, read through a history view."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from tkgrl._kernels.renumbering import distinct_codes
from tkgrl._kernels.traces import (
    COUNTS,
    FIELDS,
    LANES,
    LAST_GAP,
    Table,
    gap_feature,
    locate,
    locate_in,
    write_counts,
    write_traces,
)
from tkgrl._utils.arrays import Floats, Ints, joined_rows, kept_items, owners, run_starts
from tkgrl.agents.pathsum.traces.keys import field_values
from tkgrl.agents.pathsum.traces.tables import Scheme, Tables
from tkgrl.data.attributes import Attributes
from tkgrl.data.graph.appended import AppendedIndex
from tkgrl.data.graph.history import History

_Kept = TypeVar("_Kept")


class Probes(NamedTuple):
    """Triples (s, q, e) to match facts against, each with the step that those facts must be before."""

    values: Ints  # [rows, FIELDS]
    before: Ints

    def take(self, rows: Ints) -> "Probes":
        return Probes(self.values.take(rows, axis=0), self.before[rows])

    def field(self, name: str) -> Ints:
        return self.values[:, FIELDS.index(name)]


class Found(NamedTuple):
    """The latest visible state of a key for each of some probes."""

    key: str
    entries: Ints  # 0 where no fact matches.


class FactsByField(NamedTuple):
    """Each probe's matching facts, split by a field. The parts of row i are `offsets[i]:offsets[i + 1]`."""

    offsets: Ints
    value: Ints
    found: Found


class Traces:
    """Decayed counts of the facts that `history` shows."""

    def __init__(self, history: History, scheme: Scheme, tables: Tables | None = None) -> None:
        self.history, self.scheme, index = history, scheme, history._index
        self._tables = tables or index.derived(scheme, lambda: Tables(index, scheme))
        self.rates = self._tables.rates[0]  # [LANES]: of each count's decay, by the step.

    def kept(self, key: Hashable, build: Callable[[], _Kept]) -> _Kept:
        """What `build` makes, once for all views of these facts. `key` must say which of them it read."""
        return self.history._index.derived((self.scheme, key), build)

    def probes(self, s: Ints, q: Ints, e: Ints, before: Ints) -> Probes:
        values = field_values(s, q, e, self.scheme.attributes, self.history.num_relations)
        return Probes(values, before.astype(np.int64))

    def find(self, key: str, probes: Probes) -> Found:
        table = self._tables.table(key)
        return Found(key, self._locate(table.slots, table.step, key, probes))

    def last_step(self, entries: Found) -> Ints:
        """The step of the latest matching fact, or -1."""
        return self._tables.table(entries.key).step[entries.entries]

    def counts(self, entries: Found, at: Ints) -> Floats:
        """[rows, LANES]: the counts, with a fact of the step `at` counting 1. Only `COUNTS` lanes are set."""
        out = np.empty((len(at), LANES), dtype=np.float32)
        tables = self._tables
        write_counts(tables.table(entries.key), tables.rates, entries.entries, at, out)
        return out

    def write(self, entries: Found, before: Ints, now: Ints, out: Floats, column: int) -> None:
        """Fill `LANES` columns of `out`: log2(1 + each count at `before`), recency at `now`, last gap."""
        table = self._tables.table(entries.key)
        rates = self._tables.rates
        write_traces(table, rates, entries.entries, before, now, out, column)

    def read(self, parts: FactsByField, before: Ints) -> Floats:
        """[parts, LANES]: what `write` gives for each part, with `before` for its probe and as `now`."""
        before = np.repeat(before, np.diff(parts.offsets))
        out = np.empty((len(parts.value), LANES), np.float32)
        self.write(parts.found, before, before, out, 0)
        return out

    def split(self, key: str, field: str, probes: Probes) -> FactsByField:
        """The facts that match each probe under `key`, by their value of `field`."""
        finer = refined(key, field)
        members = self._tables.members(key, finer, field)
        last = self._locate(members.slots, members.step, key, probes)
        sizes = members.rank[last]
        offsets = np.append(0, sizes.cumsum())
        positions = np.arange(offsets[-1]) + np.repeat(last + 1 - offsets[1:], sizes)
        entries = members.entries[positions]
        locate_in(
            self._tables.table(finer).step, np.repeat(probes.before, sizes), self.history.cutoff, entries
        )
        return FactsByField(offsets, members.value[positions], Found(finer, entries))

    def codes(self, key: str, probes: Probes) -> Ints:
        """A number for each probe, which is the same for those that `key` cannot tell apart."""
        places, codes = self._tables.places(key), np.zeros(len(probes.before), dtype=np.int64)
        for field in np.flatnonzero(places).tolist():
            codes += probes.values[:, field].astype(np.int64) * places[field]
        return codes

    def distinct(self, key: str, probes: Probes) -> tuple[Probes, Ints]:
        """One probe for each set that has the same facts under `key`, and the set of each of `probes`."""
        firsts, alike = distinct_codes(self.codes(key, probes))
        firsts, sets = distinct_codes(probes.before * len(firsts) + alike)
        return probes.take(firsts), sets

    def _locate(self, slots: Ints, steps: Ints, key: str, probes: Probes) -> Ints:
        entries = np.empty(len(probes.before), dtype=np.int64)
        locate(slots, steps, self._tables.places(key), *probes, self.history.cutoff, entries)
        return entries


def refined(key: str, field: str) -> str:
    """`key` with `field` too. An object's group and role go without saying once the object is given."""
    implied = ("Ge", "Re") if field == "e" else ()
    return " ".join([*(word for word in key.split() if word not in implied), field])


def traces_of(history: History, scheme: Scheme) -> Traces:
    """The traces of any history, with no more tables built than it takes."""
    return (AppendedTraces if isinstance(history._index, AppendedIndex) else Traces)(history, scheme)


class _TailTables(Tables):
    """Tables of the codes that the tail has. Their counts include those of the base."""

    def __init__(self, index: AppendedIndex, scheme: Scheme) -> None:
        super().__init__(index.tail, scheme)
        old = slice(index.base.num_entities)
        attributes = Attributes(scheme.attributes.group[old], scheme.attributes.role[old])
        self.base = Traces(History(index.base, index.since), replace(scheme, attributes=attributes))
        self._sizes = self.base._tables._sizes  # So that their codes are the same.
        self._name = self._name and index.base.name and f"{self._name} after {index.since} {index.base.name}"

    def _counted(self, key: str, codes: Ints, steps: Ints, facts: Ints) -> Table:
        table = super()._counted(key, codes, steps, facts)
        starts = run_starts(codes)
        values, base = self._decoded(key, codes[starts]), self.base
        in_base = base.find(key, Probes(values, np.full(len(starts), base.history.cutoff)))
        carried = base._tables.table(key).state[in_base.entries, :COUNTS]
        last = base.last_step(in_base)
        rows = owners(np.append(starts, len(codes)))
        rates = self.rates[0, :COUNTS].astype(float)
        table.state[1:, :COUNTS] += carried[rows] * np.exp((last[rows] - steps)[:, None] * rates)
        table.state[1 + starts, LAST_GAP] = (last >= 0) * gap_feature(steps[starts] - last, rates)
        return table

    def _last_meetings(self, values: Ints, before: Ints) -> Ints:
        earlier = self.base.last_step(self.base.find("s e", Probes(values, before)))
        return np.maximum(super()._last_meetings(values, before), earlier)


class AppendedTraces(Traces):
    """An entry of the tail's tables has its number negated, and comes before any of the base's."""

    def __init__(self, history: History, scheme: Scheme) -> None:
        index = history._index
        assert isinstance(index, AppendedIndex)
        tables = index.derived(("tail", scheme), lambda: _TailTables(index, scheme))
        super().__init__(history, scheme, tables)
        self._tail = Traces(history, scheme, tables)
        self._base = Traces(history.until(index.since), scheme, tables.base._tables)

    def find(self, key: str, probes: Probes) -> Found:
        later = self._tail.find(key, probes).entries
        return Found(key, np.where(later > 0, -later, self._base.find(key, probes).entries))

    def last_step(self, entries: Found) -> Ints:
        earlier, rows, later = _apart(entries)
        steps = self._base.last_step(earlier)
        steps[rows] = self._tail.last_step(later)
        return steps

    def counts(self, entries: Found, at: Ints) -> Floats:
        earlier, rows, later = _apart(entries)
        counts = self._base.counts(earlier, at)
        counts[rows] = self._tail.counts(later, at[rows])
        return counts

    def write(self, entries: Found, before: Ints, now: Ints, out: Floats, column: int) -> None:
        earlier, rows, later = _apart(entries)
        self._base.write(earlier, before, now, out, column)
        of_part = np.empty((len(rows), LANES), dtype=np.float32)
        self._tail.write(later, before[rows], now[rows], of_part, 0)
        out[rows, column : column + LANES] = of_part

    def split(self, key: str, field: str, probes: Probes) -> FactsByField:
        earlier = self._base.split(key, field, probes)
        later = self._tail.split(key, field, probes)
        if not len(later.value):
            return earlier
        old, new = ((owners(parts.offsets) << 32) + parts.value for parts in (earlier, later))
        order = new.argsort()
        twins = order[np.searchsorted(new[order][:-1], old)]
        go_on = new[twins] == old
        earlier.found.entries[go_on] = -later.found.entries[twins[go_on]]
        first_met = np.ones(len(new), dtype=bool)
        first_met[twins[go_on]] = False
        offsets, value, entries = joined_rows(
            (earlier.offsets, earlier.value, earlier.found.entries),
            kept_items((later.offsets, later.value, -later.found.entries), first_met),
        )
        return FactsByField(offsets, value, Found(later.found.key, entries))


def _apart(entries: Found) -> tuple[Found, Ints, Found]:
    """What the base has for all rows; the rows that are the tail's; and what it has for those."""
    rows = np.flatnonzero(entries.entries < 0)
    return (
        Found(entries.key, np.maximum(entries.entries, 0)),
        rows,
        Found(entries.key, -entries.entries[rows]),
    )
