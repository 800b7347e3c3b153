"""Traces of a history with facts appended: the base keeps its tables, and the tail's go on from them."""

from dataclasses import replace

import numpy as np

from tkgrl._kernels.traces import COUNTS, LANES, LAST_GAP, Table, gap_feature
from tkgrl._utils.arrays import Floats, Ints, joined_rows, kept_items, owners, run_starts
from tkgrl.agents.pathsum.traces.reading import FactsByField, Found, Probes, Traces
from tkgrl.agents.pathsum.traces.tables import Scheme, Tables
from tkgrl.data.attributes import Attributes
from tkgrl.data.graph.appended import AppendedIndex
from tkgrl.data.graph.history import History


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
        self._sizes, self._name = self.base._tables._sizes, None  # So that their codes are the same.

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
