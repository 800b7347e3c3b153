"""What PathSum's networks read about a query, and about each entity that they weigh for it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tkgrl._kernels.routes import bag_weights
from tkgrl._kernels.traces import LANES
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.keys import usable
from tkgrl.agents.pathsum.traces.reading import Probes, Traces

# One key here is one more input. `traces/keys.py` explains the words. For a query, e is s itself.
QUERY_KEYS = ("s", "s q", "s ~q", "q", "new s", "new q", "Gs", "Rs q", "s Ge")
ENTITY_KEYS = (
    *("s q e", "s e", "q e", "e", "~q e", "s ~q e", "new e", "new q e"),
    *("s Ge", "Gs e", "Gs Ge", "Gs q e", "s q Ge", "q Re", "Rs q Re same", "Rs e", "s Re"),
)
_QUERY_FLAGS, _ENTITY_FLAGS = 3, 4


class Bags(NamedTuple):
    """The relations of some sets of facts, each with `BAG_KINDS` weights."""

    offsets: Ints
    relation: Ints
    weights: Floats
    of_rows: Ints | None = None  # The bag of each row, where rows share them.


class Inputs(NamedTuple):
    """For Q queries and their P entities. Those of query i are `offsets[i]:offsets[i + 1]`."""

    relation: Ints  # [Q]
    query: Floats  # [Q, query width]
    offsets: Ints
    entity: Floats  # [P, entity width]
    bags: list[Bags]  # For each entity.


@dataclass(frozen=True)
class Reader:
    """Reads the traces of its keys, and the relations of the facts under its `bag_keys`."""

    query_keys: list[str]
    entity_keys: list[str]
    bag_keys: tuple[str, ...]
    extra: int  # Columns at the end of an entity's row, for the caller to fill.
    query_extra: int = 0  # The same for a query's.

    @classmethod
    def of(cls, has_attributes: bool, bag_keys: tuple[str, ...], extra: int = 0) -> Self:
        return cls(usable(QUERY_KEYS, has_attributes), usable(ENTITY_KEYS, has_attributes), bag_keys, extra)

    @classmethod
    def padded(cls, has_attributes: bool, bag_keys: tuple[str, ...], extra: int, query_extra: int) -> Self:
        """One of the same widths for all data. The key "" stands for one that it lacks, and reads zeros."""
        query_keys, entity_keys = (
            [key if usable([key], has_attributes) else "" for key in keys]
            for keys in (QUERY_KEYS, ENTITY_KEYS)
        )
        return cls(query_keys, entity_keys, bag_keys, extra, query_extra)

    @property
    def query_width(self) -> int:
        return LANES * len(self.query_keys) + _QUERY_FLAGS + self.query_extra

    @property
    def entity_width(self) -> int:
        return LANES * len(self.entity_keys) + _ENTITY_FLAGS + self.extra

    def read(self, traces: Traces, queries: TimedQueries, offsets: Ints, entities: Ints) -> Inputs:
        of_subjects = traces.probes(queries.subject, queries.relation, queries.subject, queries.before)
        ahead = (queries.now - queries.before) / traces.scheme.constants[0]
        flags = [np.log1p(ahead), ahead > 0, of_subjects.field("Rs") == 0]
        query = trace_rows(traces, self.query_keys, of_subjects, queries.now, flags, self.query_width)

        of = queries.take(owners(offsets))
        pairs = traces.probes(of.subject, of.relation, entities, of.before)
        role = pairs.field("Re")
        flags = [pairs.field("same"), role == pairs.field("Rs"), entities == of.subject, role == 0]
        entity = trace_rows(traces, self.entity_keys, pairs, of.now, flags, self.entity_width)
        return Inputs(
            queries.relation,
            query,
            offsets,
            entity,
            [relation_bags(traces, key, pairs) for key in self.bag_keys],
        )


def trace_rows(
    traces: Traces, keys: list[str], probes: Probes, now: Ints, flags: list[np.ndarray], width: int
) -> Floats:
    """[probes, width]: the trace of each key, then the flags. Any further columns are left unset."""
    out = (np.empty if all(keys) else np.zeros)((len(now), width), dtype=np.float32)
    for number, key in enumerate(keys):
        if key:
            traces.write(traces.find(key, probes), probes.before, now, out, number * LANES)
    for column, flag in enumerate(flags, len(keys) * LANES):
        out[:, column] = flag
    return out


def relation_bags(traces: Traces, key: str, probes: Probes) -> Bags:
    """The relations of the facts that match each probe under `key`."""
    of_rows = None
    if key == "e":  # These bags are the largest, and a hub is a candidate of many queries.
        probes, of_rows = traces.distinct(key, probes)
    parts = traces.split(key, "q", probes)
    weights = bag_weights(parts.offsets, traces.read(parts, probes.before))
    return Bags(parts.offsets, parts.value, weights, of_rows)
