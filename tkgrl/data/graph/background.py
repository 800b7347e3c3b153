"""Facts without a time, indexed so that a walk can cross them.

A static graph has only such facts, and trains on them too. A training query must then not see the fact that
it asks for. So each fact has a number, which its queries carry as their step, and which hides it from them.
"""

import copy
from functools import cached_property

import numpy as np

from tkgrl._kernels.candidates import copy_unhidden
from tkgrl._kernels.scans import Edges, among_partners
from tkgrl._utils.arrays import Bools, Floats, Ints, items_of, run_starts, sorting_order, unique_rows
from tkgrl.data.columns import ALWAYS, ENDS, OBJECT, RELATION, STEP, SUBJECT, TRIPLE
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.index import group_offsets, scrambled


def numbered(facts: Ints, undirected: bool) -> Ints:
    """`facts` [F, 4] with a number from 1 as their step. Rows that state the same share one."""
    keys = facts[:, TRIPLE].copy()
    if undirected:
        keys[:, ENDS] = np.sort(keys[:, ENDS], axis=1)
    distinct, rows = unique_rows(keys)
    numbers = 1 + np.random.default_rng(0).permutation(len(distinct))  # So that none hints at its answer.
    return np.column_stack([facts[:, TRIPLE], numbers[rows]])


class Background:
    """The `facts` [F, 4] that hold at all times. Each has the step `ALWAYS`, or else a number that hides it.

    An entity's edges take turns by relation, so that any limit on them leaves out as few relations as it can.
    """

    def __init__(self, facts: Ints, num_entities: int, num_relations: int) -> None:
        self._num_entities, self._num_relations = num_entities, num_relations
        facts = unique_rows(facts)[0]
        # A triple that is there with a number and without one keeps the number, which sorts last.
        facts = facts[run_starts(*facts[:, TRIPLE].T) - 1]
        self.facts = np.column_stack([facts[:, TRIPLE], np.full(len(facts), ALWAYS)])
        self.facts.setflags(write=False)

        edges = with_inverses(facts, num_relations)
        lots = scrambled(edges[:, RELATION], edges[:, OBJECT], edges[:, SUBJECT])
        order = sorting_order(lots, edges[:, RELATION], edges[:, SUBJECT])
        edges, lots = edges[order], lots[order]
        starts = run_starts(edges[:, SUBJECT], edges[:, RELATION])
        turns = np.arange(len(edges)) - np.repeat(starts, np.diff(starts, append=len(edges)))
        edges = edges[sorting_order(lots, turns, edges[:, SUBJECT])]
        self._offsets = group_offsets(edges[:, SUBJECT], num_entities)
        self._edges = np.ascontiguousarray(edges[:, RELATION : STEP + 1].T, dtype=np.int32)
        for array in (self._offsets, self._edges):
            array.setflags(write=False)

    def __deepcopy__(self, memo: dict[int, object]) -> "Background":
        return self

    def thinned(self, share: float, rng: np.random.Generator) -> "Background":
        """A copy whose edges lack a random `share` of the numbered facts. Its `facts` are still all."""
        numbers = self._edges[2]
        is_dropped = rng.random(numbers.max(initial=0) + 1) < share
        is_kept = (numbers == ALWAYS) | ~is_dropped[numbers]
        thinner = copy.copy(self)
        thinner._offsets, thinner._edges = (
            np.append(0, is_kept.cumsum())[self._offsets],
            self._edges.compress(is_kept, axis=1),
        )
        for array in (thinner._offsets, thinner._edges):
            array.setflags(write=False)
        return thinner

    def edges_from(self, entities: Ints, now: Ints, limit: Ints) -> tuple[Ints, Ints, Ints]:
        """Offsets, relations and objects of each row's first `limit` edges, less any that `now` hides."""
        starts, ends = self._offsets[entities], self._offsets[entities + 1]
        offsets = np.zeros(len(entities) + 1, dtype=np.int64)
        out = np.empty((2, int(np.minimum(ends - starts, limit).sum())), dtype=np.int32)
        copy_unhidden(self._edges, starts, ends, now, limit, offsets, out)
        return offsets, out[0, : offsets[-1]], out[1, : offsets[-1]]

    def edges_into(self, entity: int) -> Ints:
        """The facts and inverses [n, 4] whose object is `entity`."""
        relation, other, _ = self._edges[:, self._offsets[entity] : self._offsets[entity + 1]]
        inverse = (relation + self._num_relations) % (2 * self._num_relations)
        columns = other, inverse, np.full(len(other), entity), np.full(len(other), ALWAYS)
        return np.stack(columns, axis=1, dtype=np.int64)

    def are_partners(self, entities: Ints, offsets: Ints, others: Ints) -> Bools:
        """Whether each of a row's `others` shares a fact with that row's entity, hidden or not."""
        relation, object_, number = self._edges
        edges = Edges(self._offsets, relation, object_, step=number, rows=number, next_step=number)
        starts, ends = self._offsets[entities], self._offsets[entities + 1]
        return among_partners(edges, starts, ends, offsets, others, starts.argsort())

    def object_counts(self, relations: Ints) -> Floats:
        """[relations, entities]: in how many facts each entity is the object of each of `relations`."""
        offsets, objects = self._objects_by_relation
        rows, positions = items_of(offsets[relations], offsets[relations + 1])
        cells = len(relations) * self._num_entities
        counts = np.bincount(rows * self._num_entities + objects[positions], minlength=cells)
        return counts.reshape(len(relations), self._num_entities).astype(float)

    @cached_property
    def _objects_by_relation(self) -> tuple[Ints, Ints]:
        relation, object_, _ = self._edges
        return group_offsets(relation, 2 * self._num_relations), object_[sorting_order(relation)]
