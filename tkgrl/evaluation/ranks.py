"""Asking a forecaster in time order, and counting where each true answer ranks among its rivals."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tkgrl._kernels import on_device
from tkgrl._kernels.rivals import count_rivals
from tkgrl._utils.arrays import Floats, Ints, distinct_queries, run_starts, sorting_order
from tkgrl._utils.cores import sharing_cores
from tkgrl._utils.distributed import process_group
from tkgrl._utils.errors import UserError
from tkgrl._utils.tensors import Scores, as_numpy, is_off_cpu, take
from tkgrl.data.columns import (
    OBJECT,
    QUERY_STEP,
    RELATION,
    STEP,
    SUBJECT,
    queries_of,
)
from tkgrl.data.graph.history import History
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.protocol import Filter
from tkgrl.interfaces.spanning import spanning_like
from tkgrl.interfaces.training import Scorer


@dataclass(frozen=True)
class Ranks:
    """For each asked fact, how many rivals score higher than its answer, and how many the same."""

    asked: Ints  # [Q, 4], inverses included
    higher: Ints
    equal: Ints
    probability: Floats | None = None  # Of each answer, if that was asked for.
    top: Ints | None = None  # And then what came first: the answer, or else its best rival.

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
        # If set, the only candidates among which the answer of each row of `asked` is ranked.
        self.candidates_of: Callable[[int], Ints] | None = None
        # If set, the only steps at which the history is brought up to date.
        self.updates: Ints | None = None
        if relations:
            asked, known = (
                asked[:, [SUBJECT, OBJECT, RELATION, STEP]],
                known[:, [SUBJECT, OBJECT, RELATION, STEP]],
            )
        self._answers = asked[:, OBJECT]
        self.queries, self._query_of = distinct_queries(queries_of(asked))
        self._order = np.argsort(self._query_of, kind="stable")
        self._first_row = np.searchsorted(self._query_of[self._order], np.arange(len(self.queries) + 1))

        if filter == "raw":
            known = known[:0]
        elif filter == "time-aware":
            known = known[np.isin(known[:, STEP], asked[:, STEP])]
        # Number the keys under which answers are filtered, for the queries and the known facts together.
        keys = np.concatenate([self.queries, queries_of(known)])
        if filter != "time-aware":
            keys[:, QUERY_STEP] = 0
        query_keys, known_keys = np.split(distinct_queries(keys)[1], [len(self.queries)])
        order = sorting_order(known[:, OBJECT], known_keys)
        order = order[run_starts(known_keys[order], known[order, OBJECT])]
        self._filtered = known[order, OBJECT]
        self._filter_ranges = np.stack(
            [np.searchsorted(known_keys[order], query_keys, side) for side in ("left", "right")], axis=1
        )

    def rank(
        self,
        scorer: Scorer,
        history: History,
        batch_size: int | None = None,
        on_batch: Callable[[int], object] | None = None,
        normalise: Callable[[Scores], Scores] | None = None,
    ) -> Ranks:
        """Score each distinct query once. `on_batch` is told how many asked facts each batch settled.

        Given a way to `normalise` scores to log-probabilities, the ranks have each answer's probability too.
        """
        one_way = spanning_like(scorer, lambda view, queries: [scorer(view, queries)])
        return self.rank_each(one_way, history, batch_size, on_batch, normalise)[0]

    @sharing_cores()
    def rank_each(
        self,
        scorings: Callable[[History, Ints], Iterable[Scores]],
        history: History,
        batch_size: int | None = None,
        on_batch: Callable[[int], object] | None = None,
        normalise: Callable[[Scores], Scores] | None = None,
    ) -> list[Ranks]:
        """`rank` for several ways of scoring that share their work."""
        counts: dict[int, Ints] = defaultdict(lambda: np.zeros((len(self.asked), 2), dtype=np.int64))
        chances: dict[int, Any] = defaultdict(lambda: np.zeros(len(self.asked)))
        tops: dict[int, Ints] = defaultdict(lambda: np.zeros(len(self.asked), dtype=np.int64))
        # The processes share out the very batches that one alone would score, so the ranks are the same.
        group = process_group()
        for batch, each in scored_batches(scorings, history, self.queries, batch_size, group, self.updates):
            shape = (batch.stop - batch.start, self._relations or history.num_entities)
            rows = self._order[self._first_row[batch.start] : self._first_row[batch.stop]]
            places = self._query_of[rows] - batch.start
            for way, scores in enumerate(each):
                if scores.shape != shape:
                    raise UserError(f"Scores must have shape {list(shape)}, not {list(scores.shape)}.")
                counts[way][rows] = self._counted(scores, places, rows)
                if counts[way][rows].min() < 0:
                    raise UserError("A score is NaN, so nothing can be ranked. Check the model's arithmetic.")
                if normalise:
                    logs = normalise(scores)
                    chances[way][rows] = np.exp(_cells(logs, places, self._answers[rows]))
                    tops[way][rows] = self._tops(scores, places, rows, counts[way][rows])
            if on_batch:
                on_batch(len(rows) * group.size)
        ways = range(group.broadcast(len(counts)))
        gathered = group.all_sum
        ranks = [Ranks(self.asked, *gathered(counts[way]).T) for way in ways]
        return (
            [
                replace(of_way, probability=gathered(chances[way]), top=gathered(tops[way]))
                for way, of_way in enumerate(ranks)
            ]
            if normalise
            else ranks
        )

    def _counted(self, scores: Scores, places: Ints, rows: Ints) -> Ints:
        """[rows, 2]: the higher and equal rivals of the `rows` of `asked`, scored at `places`."""
        if self.candidates_of is not None:
            return self._counted_among_candidates(as_numpy(scores), places, rows)
        ranges = self._filter_ranges[self._query_of[rows]]
        if is_off_cpu(scores):
            return on_device.count_rivals(scores, places, self._answers[rows], ranges, self._filtered)
        return count_rivals(as_numpy(scores), places, self._answers[rows], ranges, self._filtered)

    def _counted_among_candidates(self, scores: Floats, places: Ints, rows: Ints) -> Ints:
        counts = np.full((len(rows), 2), -1)
        for count, place, row in zip(counts, places.tolist(), rows.tolist(), strict=True):
            of_answer, theirs = (
                scores[place, self._answers[row]],
                scores[place, self._rivals(row, scores.shape[1])],
            )
            if not np.isnan(scores[place]).any():
                count[:] = (theirs > of_answer).sum(), (theirs == of_answer).sum()
        return counts

    def _tops(self, scores: Scores, places: Ints, rows: Ints, counts: Ints) -> Ints:
        """What ranks first for each of `rows`. A rival that ties with the answer does."""
        tops, beaten = self._answers[rows], np.flatnonzero(counts.any(axis=1))
        if len(beaten) and is_off_cpu(scores) and self.candidates_of is None:
            ranges = self._filter_ranges[self._query_of[rows[beaten]]]
            tops[beaten] = on_device.best_rivals(scores, places[beaten], tops[beaten], ranges, self._filtered)
        elif len(beaten):
            table = as_numpy(scores)
            for number in beaten.tolist():
                rivals = self._rivals(rows[number], table.shape[1])
                tops[number] = rivals[table[places[number], rivals].argmax()]
        return tops

    def _rivals(self, row: int, candidates: int) -> Ints:
        """Those that the answer of one row of `asked` is ranked among."""
        is_rival = np.ones(candidates, dtype=bool)
        is_rival[self._filtered[slice(*self._filter_ranges[self._query_of[row]])]] = False
        is_rival[self._answers[row]] = False
        if self.candidates_of is None:
            return np.flatnonzero(is_rival)
        listed = self.candidates_of(row)
        return listed[is_rival[listed]]


def _cells(table: Scores, rows: Ints, columns: Ints) -> Floats:
    if isinstance(table, torch.Tensor):
        return as_numpy(take(table.flatten(), rows * table.shape[1] + columns))
    return table[rows, columns]
