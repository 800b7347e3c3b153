"""Where each true answer ranks among its rivals."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from tkgrl.arrays import Floats, Ints, distinct_queries, kernel, run_starts, sorting_order
from tkgrl.distributed import team
from tkgrl.errors import UserError
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.protocol import Filter
from tkgrl.graph.history import History
from tkgrl.training import Scorer


@dataclass(frozen=True)
class Ranks:
    """For each asked fact, how many rivals score higher than its answer, and how many the same."""

    asked: Ints  # [Q, 4], inverses included
    higher: Ints
    equal: Ints

    @property
    def mean(self) -> Floats:
        """The rank with ties split evenly, as in TGB."""
        return 1 + self.higher + self.equal / 2

    @property
    def best(self) -> Floats:
        return 1.0 + self.higher

    @property
    def worst(self) -> Floats:
        return 1.0 + self.higher + self.equal


class Ranker:
    """Ranks the objects of `asked` [Q, 4]. The filter draws on `known` [F, 4]. Both include inverses.

    Given a number of `relations`, it ranks the relations instead, for queries `(subject, object, step)`.
    """

    def __init__(self, asked: Ints, known: Ints, filter: Filter, relations: int | None = None) -> None:
        self.asked, self._relations = asked, relations
        if relations:
            asked, known = asked[:, [0, 2, 1, 3]], known[:, [0, 2, 1, 3]]
        self._answers = asked[:, 2]
        self.queries, self._query_of = distinct_queries(asked[:, [0, 1, 3]])
        self._order = np.argsort(self._query_of, kind="stable")
        self._first_row = np.searchsorted(self._query_of[self._order], np.arange(len(self.queries) + 1))

        if filter == "raw":
            known = known[:0]
        elif filter == "time-aware":
            known = known[np.isin(known[:, 3], asked[:, 3])]
        # Number the keys under which answers are filtered, for the queries and the known facts together.
        keys = np.concatenate([self.queries, known[:, [0, 1, 3]]])
        keys[:, 2] *= filter == "time-aware"
        query_keys, known_keys = np.split(distinct_queries(keys)[1], [len(self.queries)])
        order = sorting_order(known[:, 2], known_keys)
        order = order[run_starts(known_keys[order], known[order, 2])]
        self._filtered = known[order, 2]
        self._filter_ranges = np.stack(
            [np.searchsorted(known_keys[order], query_keys, side) for side in ("left", "right")], axis=1
        )

    def rank(
        self,
        scorer: Scorer,
        history: History,
        batch_size: int | None = None,
        on_batch: Callable[[int], object] | None = None,
    ) -> Ranks:
        """Score each distinct query once. `on_batch` is told how many asked facts each batch settled."""
        return self.rank_each(lambda view, queries: [scorer(view, queries)], history, batch_size, on_batch)[0]

    def rank_each(
        self,
        scorings: Callable[[History, Ints], Iterable[Floats]],
        history: History,
        batch_size: int | None = None,
        on_batch: Callable[[int], object] | None = None,
    ) -> list[Ranks]:
        """`rank` for several ways of scoring that share their work."""
        counts: dict[int, Ints] = defaultdict(lambda: np.zeros((len(self.asked), 2), dtype=np.int64))
        # A team deals out the very batches that one process would score, so its ranks are the same.
        own = slice(team().rank, None, team().size)
        for batch, each in scored_batches(scorings, history, self.queries, batch_size, own):
            shape = (batch.stop - batch.start, self._relations or history.num_entities)
            rows = self._order[self._first_row[batch.start] : self._first_row[batch.stop]]
            for way, scores in enumerate(each):
                if scores.shape != shape:
                    raise UserError(f"Scores must have shape {list(shape)}, not {list(scores.shape)}.")
                counts[way][rows] = self._counted(scores, self._query_of[rows] - batch.start, rows)
                if counts[way][rows].min() < 0:
                    raise UserError("A score is NaN, so nothing can be ranked. Check the model's arithmetic.")
            if on_batch:
                on_batch(len(rows) * team().size)
        ways = range(team().leaders(len(counts)))
        return [Ranks(self.asked, *team().total(counts[way]).T) for way in ways]

    def _counted(self, scores: Floats, places: Ints, rows: Ints) -> Ints:
        """As `_count_rivals`, for the `rows` of `asked`, whose scores are at `places`."""
        ranges = self._filter_ranges[self._query_of[rows]]
        return _count_rivals(scores, places, self._answers[rows], ranges, self._filtered)


@kernel
def _count_rivals(scores: Floats, rows: Ints, answers: Ints, ranges: Ints, filtered: Ints) -> Ints:
    """[Q, 2]: the rivals that score higher and the same. Higher is -1 where the row holds a NaN."""
    counts = np.empty((len(rows), 2), dtype=np.int64)
    for query in range(len(rows)):
        row, answer = scores[rows[query]], answers[query]
        own = row[answer]
        higher, equal, broken = 0, -1, False  # The answer is equal to itself.
        for entity in range(len(row)):
            higher += row[entity] > own
            equal += row[entity] == own
            broken |= row[entity] != row[entity]
        for entity in filtered[ranges[query, 0] : ranges[query, 1]]:
            if entity != answer:
                higher -= row[entity] > own
                equal -= row[entity] == own
        counts[query, 0], counts[query, 1] = -1 if broken else higher, equal
    return counts
