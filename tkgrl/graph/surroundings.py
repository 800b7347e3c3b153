"""The view for interpolation. Unlike a `History`, it shows facts from a query's own step and after it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tkgrl._kernels import scans
from tkgrl.core.arrays import Ints, owners
from tkgrl.graph.history import Windows
from tkgrl.graph.index import FactIndex


@dataclass(frozen=True)
class Surroundings:
    """Known facts of any date, as `score_between` gets them. No forecast is ever handed these."""

    _index: FactIndex

    @classmethod
    def of(cls, facts: Ints, num_entities: int, num_relations: int) -> Self:
        return cls(FactIndex(facts, num_entities, num_relations))

    def nearest_edges(self, entities: Ints, now: Ints, limit: int) -> Windows:
        """For each of `entities`, its last `limit` edges before `now`, and as many from then on.

        The gap of a later edge is negative.
        """
        edges, (entities, now) = self._index.by_subject, np.array([entities, now], dtype=np.int64)
        lows, highs = edges.offsets[entities], edges.offsets[entities + 1]
        middles = scans.first_before(edges, entities, now)
        starts, ends = np.maximum(lows, middles - limit), np.minimum(highs, middles + limit)
        offsets = np.append(0, (ends - starts).cumsum())
        rows = owners(offsets)
        found = np.arange(len(rows)) + (starts - offsets[:-1])[rows]
        return Windows(offsets, edges.relation[found], edges.object[found], now[rows] - edges.step[found])
