"""A history that has had facts appended: the index that it had, as a fixed base, and a small one as its tail.

The tail has all facts from one step on, and the base is read only before that step. So the latest edges of
anything are those of the tail and then those of the base, in the very order of an index of all facts.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tkgrl._kernels import scans
from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Floats, Ints, joined_rows, kept_items, owners, run_starts
from tkgrl.data.columns import QUERY_STEP, RELATION, SUBJECT
from tkgrl.data.graph.history import Answers, History, Links, Windows
from tkgrl.data.graph.index import FactIndex

_LARGEST_TAIL = 1 / 3  # Of the base. A longer one becomes part of a new base.


def continued(history: History, step: int, facts: Ints, num_entities: int, num_relations: int) -> History:
    """A view of the facts of `history` before `step`, and of `facts` [F, 4], none of which is earlier.

    `history` stays as it is. New relations renumber the inverses, so those call for a new base.
    """
    index, step = history._index, min(step, history.cutoff)
    if isinstance(index, AppendedIndex):
        facts = np.concatenate([History(index.tail, step).facts(), facts])
        step, index = min(step, index.since), index.base
    earlier = History(index, step).facts()
    fits = num_relations == index.num_relations and index.num_entities <= num_entities <= index.most_entities
    lasting = index.name is not None
    if not fits or len(facts) > _LARGEST_TAIL * len(earlier):
        return History(FactIndex(np.concatenate([earlier, facts]), num_entities, num_relations, lasting))
    return AppendedHistory(AppendedIndex(index, step, FactIndex(facts, num_entities, num_relations, lasting)))


class AppendedIndex(FactIndex):
    """The facts of `base` before the step `since`, and those of `tail`, which may have more entities."""

    def __init__(self, base: FactIndex, since: int, tail: FactIndex) -> None:
        self._start(tail.num_entities, tail.num_relations)
        self.base, self.since, self.tail = base, since, tail
        self.widened_base = (
            base if base.num_entities == tail.num_entities else _Widened(base, tail.num_entities)
        )

    @cached_property
    def facts(self) -> Ints:  # type: ignore[override]
        facts = np.concatenate([History(self.base, self.since).facts(), self.tail.facts])
        facts.setflags(write=False)
        return facts

    @cached_property
    def steps_after_facts(self) -> Ints:
        earlier = self.base.steps_after_facts
        return np.append(earlier[earlier <= self.since], self.tail.steps_after_facts[1:])


class _Widened(FactIndex):
    """The edges of `base`, and none for each further entity."""

    def __init__(self, base: FactIndex, num_entities: int) -> None:
        self._start(num_entities, base.num_relations)
        self._base = base
        self.by_subject = self._padded(base.by_subject)

    @cached_property
    def first_meetings(self) -> scans.Edges:
        return self._padded(self._base.first_meetings)

    @cached_property
    def by_relation(self) -> scans.Edges:
        return self._base.by_relation

    def _padded(self, edges: scans.Edges) -> scans.Edges:
        offsets = np.pad(edges.offsets, (0, self.num_entities - self._base.num_entities), "edge")
        offsets.setflags(write=False)
        return edges._replace(offsets=offsets)


@dataclass(frozen=True)
class AppendedHistory(History):
    """Each method gives just what it would on a history that was built from all of these facts."""

    _index: AppendedIndex

    @property
    def _tail(self) -> History:
        return History(self._index.tail, self.cutoff)

    @property
    def _base(self) -> History:
        return History(self._index.widened_base, min(self.cutoff, self._index.since))

    def count_before(self, steps: Ints) -> Ints:
        in_base = History(self._index.base, min(self.cutoff, self._index.since)).count_before(steps)
        return in_base + self._tail.count_before(steps)

    def degree(self, entities: Ints, before: ArrayLike = limits.STEPS) -> Ints:
        return self._tail.degree(entities, before) + self._base.degree(entities, before)

    def edges_into(self, entity: int) -> tuple[Ints, Ints]:
        edges, rows = zip(self._tail.edges_into(entity), self._base.edges_into(entity), strict=True)
        return np.concatenate(edges), np.concatenate(rows)

    def latest_edges(
        self,
        entities: Ints,
        now: ArrayLike,
        limit: ArrayLike,
        min_gap: ArrayLike = 1,
        distinct: ArrayLike = False,
        spare: ArrayLike = 0,
        max_gap: ArrayLike | None = None,
    ) -> Windows:
        later = self._tail.latest_edges(entities, now, limit, min_gap, distinct, 0, max_gap)
        taken, rows = np.diff(later.offsets), owners(later.offsets)
        spare, limit = (np.broadcast_to(part, len(taken)) for part in (spare, limit))
        repeats = np.logical_and(distinct, taken)
        # Room is left for the tail's edges. Where those may repeat the base's, it gives that many more.
        left = limit - taken * ~repeats
        whole = self._base.latest_edges(entities, now, left, min_gap, distinct, spare + taken, max_gap)
        places = np.arange(len(rows)) + (whole.offsets[:-1] + spare - later.offsets[:-1])[rows]
        for column, newer in zip(whole[1:], later[1:], strict=True):
            column[places] = newer
        return self._without_repeats(whole, spare, repeats, spare + limit) if repeats.any() else whole

    def latest_facts(self, relations: Ints) -> Ints:
        later = self._tail.latest_facts(relations)
        return np.where(later >= 0, later, self._base.latest_facts(relations))

    def _have_met(self, entities: Ints, now: ArrayLike, others: Windows) -> Bools:
        return self._tail._have_met(entities, now, others) | self._base._have_met(entities, now, others)

    def strongest_partners(
        self, subjects: Ints, relations: Ints, before: Ints, limit: int, half_life: float
    ) -> tuple[Ints, Ints]:
        """The edges that would be weighed are first copied side by side."""
        before = np.minimum(before, self.cutoff)
        weighed = self.latest_edges(subjects, before, scans.EDGES_WEIGHED)
        if (np.diff(weighed.offsets) == scans.EDGES_WEIGHED).any():  # On to the end of the last step.
            oldest = weighed.gap[weighed.offsets[1:] - 1]
            weighed = self.latest_edges(subjects, before, 2 * limits.ROWS, max_gap=oldest)
        columns = {"relation": weighed.relation, "object": weighed.entity, "step": limits.STEPS - weighed.gap}
        for column in columns.values():
            column.setflags(write=False)  # As the index's are, so that the same compiled code runs.
        edges = self._index.tail.by_subject._replace(**columns)
        offsets = np.zeros_like(weighed.offsets)
        arguments = (
            np.array(relations, dtype=np.int64),
            np.full(len(subjects), limits.STEPS),
            float(half_life),
        )
        starts, ends = weighed.offsets[:-1], weighed.offsets[1:]
        return offsets, scans.strongest_partners(edges, starts, ends, *arguments, limit, offsets)

    def past_answers(self, subjects: Ints, relations: Ints) -> Answers:
        return Answers(
            *joined_rows(*(part.past_answers(subjects, relations) for part in (self._tail, self._base)))
        )

    def past_links(self, subjects: Ints, objects: Ints) -> Links:
        return Links(*joined_rows(*(part.past_links(subjects, objects) for part in (self._tail, self._base))))

    def pair_counts(self, subjects: Ints, relations: Ints, objects: Ints) -> tuple[Ints, Ints]:
        (newer, latest), (older, latest_before) = (
            part.pair_counts(subjects, relations, objects) for part in (self._tail, self._base)
        )
        return newer + older, np.maximum(latest, latest_before)

    def repeat_gaps(self, queries: Ints, count: int) -> Ints:
        answers = self.past_answers(queries[:, SUBJECT], queries[:, RELATION])
        rows = owners(answers.offsets)
        gaps = queries[rows, QUERY_STEP] - answers.step
        firsts = run_starts(rows, gaps)
        firsts = firsts[gaps[firsts] > 0]
        counted = firsts[np.arange(len(firsts)) - np.searchsorted(rows[firsts], rows[firsts]) == count - 1]
        latest_steps = np.full(len(queries), -1)
        latest_steps[rows[counted]] = gaps[counted]
        return latest_steps

    def object_counts(self, relations: Ints, decay: float = 0.0) -> Floats:
        counts = self._background_counts(relations)
        latest = np.full(len(relations), -1)
        for part in (self._tail, self._base):
            edges = part._index.by_relation
            starts, ends, _ = part._ranges(edges, relations, part.cutoff)
            is_in_base = (latest < 0) & (starts < ends)
            latest[is_in_base] = edges.step[starts[is_in_base]]
            scans.add_object_counts(edges, starts, ends, float(decay), counts, latest)
        return counts

    def _add_object_counts(self, relations: Ints, since: Ints, before: Ints, counts: Floats) -> None:
        for part in (self._tail, self._base):
            part._add_object_counts(relations, since, before, counts)

    def _without_repeats(self, edges: Windows, spare: Ints, repeats: Bools, sizes: Ints) -> Windows:
        """`edges`, where the rows that may have `repeats` keep the first of each, and so many in all."""
        rows = owners(edges.offsets)
        doubtful = np.flatnonzero(
            repeats[rows] & (np.arange(len(rows)) >= (edges.offsets[:-1] + spare)[rows])
        )
        codes = rows[doubtful] * 2 * self.num_relations + edges.relation[doubtful]
        kept = np.ones(len(rows), dtype=bool)
        kept[doubtful] = False
        kept[
            doubtful[np.unique(codes * self.num_entities + edges.entity[doubtful], return_index=True)[1]]
        ] = True
        so_far = np.append(0, kept.cumsum())
        kept &= so_far[1:] <= (so_far[edges.offsets[:-1]] + sizes)[rows]
        return Windows(*kept_items(edges, kept))
