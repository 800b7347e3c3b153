"""A critic's likeliest answers to some queries, computed once and then looked up."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from tkgrl._kernels.rewards import look_up
from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints, run_starts
from tkgrl.data.columns import (
    OBJECT,
    QUERY_STEP,
    RELATION,
    STEP,
    SUBJECT,
    queries_of,
)
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.history import HistoryMode


class QueryRows:
    """Finds facts among some distinct `queries` [Q, 3]."""

    def __init__(self, queries: Ints) -> None:
        self._pairs = np.unique(_pair_codes(queries))
        codes = self._codes(queries)
        self._order = np.argsort(codes)
        self._sorted = codes[self._order]

    def __call__(self, facts: Ints) -> Ints:
        """The row of the query that each of `facts` [W, 4] answers. It must be one of them."""
        # The walks of a query come together.
        starts = run_starts(facts[:, SUBJECT], facts[:, RELATION], facts[:, STEP])
        places = np.searchsorted(self._sorted, self._codes(queries_of(facts[starts])))
        return np.repeat(self._order[places], np.diff(starts, append=len(facts)))

    def _codes(self, queries: Ints) -> Ints:
        # Pairs are numbered first, since a code of all three columns could overflow.
        return (
            np.searchsorted(self._pairs, _pair_codes(queries)) * (limits.STEPS + 1) + queries[:, QUERY_STEP]
        )


@dataclass(frozen=True, eq=False)
class CriticPredictions:
    """The likeliest `entities` [Q, K] for the distinct `queries` [Q, 3], with their `probabilities`."""

    queries: Ints
    entities: Ints
    probabilities: Floats

    @cached_property
    def rows(self) -> QueryRows:
        return QueryRows(self.queries)

    def __call__(self, facts: Ints, entity: Ints) -> Floats:
        """The probability that each of `entity` answers the query of its fact, or 0 outside the top."""
        return look_up(self.entities, self.probabilities, self.rows(facts), entity)

    def drawn_answers(self, facts: Ints, share: float, rng: np.random.Generator) -> Ints:
        """`facts` [F, 4], with the objects of a `share` of them drawn from the critic's distribution.

        A draw that falls outside the critic's top answers leaves the true object in place.
        """
        rows = self.rows(facts)
        slots = (self.probabilities[rows].cumsum(axis=1) < rng.random((len(rows), 1))).sum(axis=1)
        drawn = (rng.random(len(rows)) < share) & (slots < self.entities.shape[1])
        taught = facts.copy()
        taught[drawn, OBJECT] = self.entities[rows[drawn], slots[drawn]]
        return taught


@runtime_checkable
class Critic(Protocol):
    """What an environment needs of a trained run."""

    def beliefs(self, dataset: Dataset, split: str, history: HistoryMode, top: int) -> CriticPredictions:
        """The `top` answers to each query of `split`."""


def _pair_codes(queries: Ints) -> Ints:
    return queries[:, SUBJECT] * (2 * limits.RELATIONS) + queries[:, RELATION]
