"""Views of the facts, which are the only way in which a model reads them. A `History` ends at a cutoff."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tkgrl._kernels import scans
from tkgrl._kernels.scans import Edges
from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Floats, Ints, owners, run_starts
from tkgrl.data.columns import STEP, by_step
from tkgrl.data.graph.background import Background
from tkgrl.data.graph.index import FactIndex

HistoryMode = Literal["single-step", "multi-step"]


class Windows(NamedTuple):
    """Edges of several entities. Those of row i are `offsets[i]:offsets[i + 1]`, latest first."""

    offsets: Ints
    relation: Ints
    entity: Ints
    gap: Ints  # Steps before the row's present.


class Answers(NamedTuple):
    """Past answers of several queries. Those of row i are `offsets[i]:offsets[i + 1]`, latest first."""

    offsets: Ints
    entity: Ints
    step: Ints
    rows: Ints  # How many rows of the data state the fact.


class Links(NamedTuple):
    """Past relations of several pairs. Those of row i are `offsets[i]:offsets[i + 1]`, latest first."""

    offsets: Ints
    relation: Ints
    step: Ints


class Counts(NamedTuple):
    """In how many steps each id answered a row's query. Sorted by row and id, and without zeros."""

    rows: Ints
    ids: Ints
    counts: Ints


def _counted(offsets: Ints, ids: Ints, bound: int) -> Counts:
    cells, counts = np.unique(owners(offsets) * bound + ids, return_counts=True)
    return Counts(*np.divmod(cells, bound), counts)


def _column(values: ArrayLike, length: int, dtype: type = np.int64) -> np.ndarray:
    """A fresh array of one dtype, so that each kernel is compiled once."""
    column: np.ndarray = np.empty(length, dtype=dtype)
    column[:] = values
    return column


@dataclass(frozen=True)
class History:
    """A view of the facts before the step `cutoff`: the only way in which a model reads them.

    Each fact is there as its inverse too, whose relation id is `num_relations` higher. A view costs nothing
    to make and can only be narrowed. Equal views hash alike, so they can key a cache. Ragged results have
    `offsets`: the items of row i are `offsets[i]:offsets[i + 1]`, latest first.

    Facts without a time are its `background`, if it has any. Only the methods that say so read those.
    """

    _index: FactIndex
    cutoff: int = limits.STEPS
    background: Background | None = None

    @classmethod
    def of(cls, facts: Ints, num_entities: int, num_relations: int) -> Self:
        """A view of all of `facts` [F, 4], whose ids are below `num_entities` and `num_relations`."""
        return cls(FactIndex(facts, num_entities, num_relations))

    @property
    def num_entities(self) -> int:
        """The number of entities."""
        return self._index.num_entities

    @property
    def num_relations(self) -> int:
        """The number of relations, not counting inverses."""
        return self._index.num_relations

    @property
    def is_dated(self) -> bool:
        """Whether it shows any dated fact."""
        return bool(self.present(np.array([self.cutoff]))[0])

    def until(self, step: int) -> "History":
        """The part of this view that is before `step`."""
        return type(self)(self._index, min(self.cutoff, int(step)), self.background)

    def with_background(self, background: Background | None) -> "History":
        """The same dated facts, beside another `background`."""
        return replace(self, background=background)

    def background_edges(self, entities: Ints, now: ArrayLike, limit: ArrayLike) -> Windows:
        """At most `limit` background edges of each of `entities`, for a query at `now`. Their gap is 0."""
        rows = len(entities)
        if self.background is None:
            return Windows(np.zeros(rows + 1, dtype=np.int64), *np.empty((3, 0), dtype=np.int32))
        columns = (_column(values, rows) for values in (entities, now, limit))
        offsets, relation, entity = self.background.edges_from(*columns)
        return Windows(offsets, relation, entity, np.zeros_like(entity))

    def has_facts(self, entities: Ints, now: ArrayLike = limits.STEPS) -> Bools:
        """Whether each of `entities` has a fact before the step `now`, or one in the background."""
        return (self.degree(entities, now) > 0) | (
            np.diff(self.background_edges(entities, now, 1).offsets) > 0
        )

    def facts(self) -> Ints:
        """The visible facts [F, 4] in time order, read-only and without inverses."""
        facts = self._index.facts
        return facts[: np.searchsorted(facts[:, STEP], self.cutoff)]

    def count_before(self, steps: Ints) -> Ints:
        """How many of the visible facts are earlier than each of `steps`."""
        return np.searchsorted(self._index.facts[:, STEP], np.minimum(steps, self.cutoff))

    def all_facts(self) -> Ints:
        """Those of the background, whose step is -1, and then `facts`."""
        return (
            self.facts() if self.background is None else np.concatenate([self.background.facts, self.facts()])
        )

    def steps(self) -> Ints:
        """The steps that have visible facts, in order."""
        ends = self._index.steps_after_facts
        return ends[1 : np.searchsorted(ends, self.cutoff, side="right")] - 1

    def snapshots(self, count: int) -> list[Ints]:
        """The facts of each of the latest `count` steps that have any, oldest first."""
        ends = self._index.steps_after_facts
        since = ends[max(int(np.searchsorted(ends, self.cutoff, side="right")) - 1 - count, 0)]
        facts = self.facts()
        return by_step(facts[np.searchsorted(facts[:, STEP], since) :])

    def degree(self, entities: Ints, before: ArrayLike = limits.STEPS) -> Ints:
        """How many distinct edges each of `entities` has before the step `before`."""
        starts, ends, _ = self._ranges(self._index.by_subject, entities, before)
        return ends - starts

    def degrees_before(self, entities: Ints, steps: Ints) -> Ints:
        """[steps, entities]: the `degree` of the distinct `entities` before each of the rising `steps`."""
        degrees = np.zeros((len(steps), len(entities)), dtype=np.int32)
        degrees[0] = self.degree(entities, steps[0])
        if len(steps) > 1:
            later = self.latest_edges(entities, steps[-1], 2 * limits.ROWS, max_gap=steps[-1] - steps[0])
            seen_from = np.searchsorted(steps, steps[-1] - later.gap, side="right")
            np.add.at(degrees, (seen_from, owners(later.offsets)), 1)
        for row in range(1, len(steps)):  # NumPy's `cumsum` is slow down the columns.
            degrees[row] += degrees[row - 1]
        return degrees

    def edges_into(self, entity: int) -> tuple[Ints, Ints]:
        """The facts and inverses [n, 4] whose object is `entity`, latest first, and the rows of each."""
        edges = self._index.by_subject
        [start], [end], _ = self._ranges(edges, np.array([entity]), self.cutoff)
        of_step, relations = slice(start, end), self.num_relations
        inverse = (edges.relation[of_step] + relations) % (2 * relations)
        columns = edges.object[of_step], inverse, np.full(end - start, entity), edges.step[of_step]
        return np.stack(columns, axis=1, dtype=np.int64), edges.rows[of_step]

    def all_edges_into(self, entity: int) -> Ints:
        """[n, 4]: those of `edges_into`, and then those of the background."""
        dated = self.edges_into(entity)[0]
        return (
            dated if self.background is None else np.concatenate([dated, self.background.edges_into(entity)])
        )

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
        """The latest edges of some entities, as ragged `relation`, `entity` and `gap`.

        Every argument after the first is one value, or one for each row.

        Args:
            entities: Whose edges, one a row.
            now: The step from which gaps are counted. Only earlier edges are given.
            limit: The most edges in a row.
            min_gap: The least gap.
            distinct: Keep only the latest edge of each (relation, entity) pair.
            spare: Unset slots at the start of a row, for the caller's own actions.
            max_gap: The greatest gap.
        """
        rows, edges = len(entities), self._index.by_subject
        now, limit, spare = (_column(values, rows) for values in (now, limit, spare))
        starts, ends, before = self._ranges(edges, entities, now + 1 - np.maximum(min_gap, 1))
        if max_gap is not None:
            ends = np.maximum(self._ranges(edges, entities, now - _column(max_gap, rows))[0], starts)
        offsets = np.zeros(rows + 1, dtype=np.int64)
        out = np.empty((3, int((np.minimum(ends - starts, limit) + spare).sum())), dtype=np.int32)
        distinct = _column(distinct, rows, bool)
        scans.copy_windows(edges, starts, ends, before, now, limit, distinct, spare, offsets, out)
        return Windows(offsets, *out[:, : offsets[-1]])

    def recent_edges(self, entities: Ints, now: Ints, snapshots: int) -> Windows:
        """Each entity's edges in the latest `snapshots` before `now`. Gaps count snapshots, not steps."""
        ends = self._index.steps_after_facts
        numbers = np.searchsorted(ends, np.minimum(now, self.cutoff), side="right") - 1
        edges = self.latest_edges(
            entities, now, limits.ROWS, max_gap=now - ends[np.maximum(numbers - snapshots, 0)]
        )
        rows = owners(edges.offsets)
        return edges._replace(
            gap=numbers[rows] + 1 - np.searchsorted(ends, now[rows] - edges.gap, side="right")
        )

    def latest_facts(self, relations: Ints) -> Ints:
        """[relations, 3]: subject, object and step of one of each relation's latest facts, or -1."""
        distinct, rows = np.unique(relations, return_inverse=True)
        edges = self._index.by_relation
        latest_of_each = np.full((len(distinct), 3), -1)
        starts, ends, _ = self._ranges(edges, distinct, self.cutoff)
        some = starts < ends
        objects = edges.object[starts[some]]
        inverses = (distinct[some] + self.num_relations) % (2 * self.num_relations)
        back = self.past_answers(objects, inverses)
        latest_of_each[some] = np.column_stack(
            [back.entity[back.offsets[:-1]], objects, edges.step[starts[some]]]
        )
        return latest_of_each[rows]

    def are_partners(self, entities: Ints, now: ArrayLike, others: Windows) -> Bools:
        """Whether each entity of a row of `others` shares a fact with that row's entity.

        The fact is before `now`, or in the background.
        """
        dated = self._have_met(entities, now, others)
        if self.background is None:
            return dated
        return dated | self.background.are_partners(entities, others.offsets, others.entity)

    def _have_met(self, entities: Ints, now: ArrayLike, others: Windows) -> Bools:
        edges = self._index.first_meetings
        starts, ends, _ = self._ranges(edges, entities, now)
        return scans.among_partners(edges, starts, ends, others.offsets, others.entity, starts.argsort())

    def present(self, before: Ints) -> Ints:
        """For each of `before`, the step after the latest visible fact that is earlier, or 0."""
        after_facts = self._index.steps_after_facts
        return after_facts[np.searchsorted(after_facts, np.minimum(before, self.cutoff), side="right") - 1]

    def strongest_partners(
        self, subjects: Ints, relations: Ints, before: Ints, limit: int, half_life: float
    ) -> tuple[Ints, Ints]:
        """Offsets and ids of each subject's `limit` partners with the most recent facts before `before`.

        A fact's weight halves `half_life` steps back, and one of the row's relation weighs more. Partners
        that tie at the limit are all left out, so that ids decide nothing.
        """
        edges, rows = self._index.by_subject, len(subjects)
        starts, ends, before = self._ranges(edges, subjects, before)
        offsets = np.zeros(rows + 1, dtype=np.int64)
        arguments = (_column(relations, rows), before, float(half_life), limit)
        return offsets, scans.strongest_partners(edges, starts, ends, *arguments, offsets)

    def past_answers(self, subjects: Ints, relations: Ints) -> Answers:
        """The ragged `entity` and `step` of each fact that has a row's `subjects` and `relations`."""
        edges = self._index.by_subject
        offsets, positions = self._matching(subjects, edges.relation, relations)
        return Answers(offsets, edges.object[positions], edges.step[positions], edges.rows[positions])

    def past_links(self, subjects: Ints, objects: Ints) -> Links:
        """The ragged `relation` and `step` of each fact or inverse from a row of `subjects` to `objects`."""
        edges = self._index.by_subject
        offsets, positions = self._matching(subjects, edges.object, objects)
        return Links(offsets, edges.relation[positions], edges.step[positions])

    def answer_counts(self, subjects: Ints, relations: Ints) -> Counts:
        """As `rows`, `ids` and `counts`: in how many steps each id answered `subjects` and `relations`."""
        return _counted(*self.past_answers(subjects, relations)[:2], self.num_entities)

    def relation_counts(self, subjects: Ints, objects: Ints) -> Counts:
        """As `rows`, `ids` and `counts`: in how many steps each relation led from `subjects` to `objects`."""
        return _counted(*self.past_links(subjects, objects)[:2], 2 * self.num_relations)

    def pair_counts(self, subjects: Ints, relations: Ints, objects: Ints) -> tuple[Ints, Ints]:
        """How many facts join each of `subjects` to its one of `objects`, and the latest's step, or -1.

        Both are [rows, 2]: by any relation or inverse, and by the row's own in `relations`. Rows that share a
        subject and a relation are counted in one pass if they are adjacent.
        """
        edges, objects = self._index.by_subject, _column(objects, len(objects))
        if len(objects) and not 0 <= objects.min() <= objects.max() < self.num_entities:
            raise IndexError(f"ids must be from 0 to {self.num_entities - 1}")
        runs = run_starts(subjects, relations)
        starts, ends, _ = self._ranges(edges, subjects[runs], self.cutoff)
        of_runs = _column(relations[runs], len(runs)), np.append(runs, len(objects))
        return scans.count_pairs(edges, starts, ends, *of_runs, objects)

    def repeat_gaps(self, queries: Ints, count: int) -> Ints:
        """How far back from each query its subject and relation occurred for the `count`th step, or -1."""
        edges, (subjects, relations, now) = self._index.by_subject, queries.T
        starts, ends, _ = self._ranges(edges, subjects, now)
        steps = scans.nth_matching_step(edges, starts, ends, _column(relations, len(now)), count)
        return np.where(steps < 0, -1, now - steps)

    def object_counts(self, relations: Ints, decay: float = 0.0) -> Floats:
        """How often each entity was the object of each of `relations`: [relations, entities].

        A fact that is gap steps older than its relation's latest counts (1 + gap) ** -`decay`, and one of
        the background counts 1.
        """
        edges = self._index.by_relation
        starts, ends, _ = self._ranges(edges, relations, self.cutoff)
        counts = self._background_counts(relations)
        scans.add_object_counts(edges, starts, ends, float(decay), counts)
        return counts

    def object_counts_before(self, relations: Ints, steps: Ints) -> Floats:
        """`object_counts` as each row's one of `steps` sees them. Rows are sorted by relation and step."""
        counts, firsts = np.zeros((len(relations), self.num_entities)), run_starts(relations)
        since = np.roll(steps, 1)  # Each row adds the facts that came after the row before it.
        since[firsts] = 0
        self._add_object_counts(relations, since, steps, counts)
        counts[firsts] += self._background_counts(relations[firsts])
        for row in np.flatnonzero(relations[1:] == relations[:-1]).tolist():
            counts[row + 1] += counts[row]
        return counts

    def _add_object_counts(self, relations: Ints, since: Ints, before: Ints, counts: Floats) -> None:
        edges = self._index.by_relation
        starts, ends = (self._ranges(edges, relations, bound)[0] for bound in (before, since))
        scans.add_object_counts(edges, starts, ends, 0.0, counts)

    def _background_counts(self, relations: Ints) -> Floats:
        if self.background is None:
            return np.zeros((len(relations), self.num_entities))
        return self.background.object_counts(relations)

    def _matching(self, subjects: Ints, column: Ints, wanted: Ints) -> tuple[Ints, Ints]:
        """Offsets and positions of each subject's visible edges whose `column` is as its row wants."""
        starts, ends, _ = self._ranges(self._index.by_subject, subjects, self.cutoff)
        offsets = np.zeros(len(subjects) + 1, dtype=np.int64)
        return offsets, scans.matching_edges(column, starts, ends, _column(wanted, len(subjects)), offsets)

    def _ranges(self, edges: Edges, groups: Ints, before: ArrayLike) -> tuple[Ints, Ints, Ints]:
        """Start and end of each group's visible edges before `before`, and the bound that was applied."""
        groups = _column(groups, len(groups))
        if len(groups) and not 0 <= groups.min() <= groups.max() < len(edges.offsets) - 1:
            raise IndexError(f"ids must be from 0 to {len(edges.offsets) - 2}")  # The kernels do not check.
        bound = np.minimum(_column(before, len(groups)), self.cutoff)
        return scans.first_before(edges, groups, bound), edges.offsets[groups + 1], bound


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
        edges = self._index.by_subject
        entities, now = np.array([entities, now], dtype=np.int64)
        lows = edges.offsets[entities]
        highs = edges.offsets[entities + 1]
        middles = scans.first_before(edges, entities, now)
        starts = np.maximum(lows, middles - limit)
        ends = np.minimum(highs, middles + limit)
        offsets = np.append(0, (ends - starts).cumsum())
        rows = owners(offsets)
        positions = np.arange(len(rows)) + (starts - offsets[:-1])[rows]
        return Windows(
            offsets, edges.relation[positions], edges.object[positions], now[rows] - edges.step[positions]
        )
