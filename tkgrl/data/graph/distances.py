"""How many hops lie between entities, over any facts before some step."""

import numpy as np

from tkgrl._kernels.distances import hops_from
from tkgrl._utils.arrays import Ints, run_starts, sorting_order
from tkgrl.data.columns import ENDS, STEP
from tkgrl.data.graph.history import History
from tkgrl.data.graph.index import group_offsets


class Distances:
    """Over the facts of `history` and of its background, crossed either way and in any order.

    Attributes:
        pairs: How many pairs have met, counted from both ends. A search costs in proportion to that.
    """

    def __init__(self, history: History) -> None:
        facts = history.all_facts()
        ends = np.sort(facts[:, ENDS], axis=1)
        order = sorting_order(ends[:, 1], ends[:, 0])  # Ties stay in time order.
        firsts = order[run_starts(*ends[order].T)]
        entity, partner = np.concatenate([ends[firsts], ends[firsts, ::-1]]).T
        order = sorting_order(entity)
        self._offsets = group_offsets(entity, history.num_entities)
        self._partner = partner[order].astype(np.int32)
        self._met = np.tile(facts[firsts, STEP], 2)[order].astype(np.int32)
        self.pairs = len(order)

    def around(self, entity: int, now: int, most: int) -> Ints:
        """[entities]: the fewest hops from `entity` over facts before `now`. Past `most`, a larger number."""
        return hops_from(self._offsets, self._partner, self._met, int(entity), int(now), int(most))
