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


@dataclass(frozen=True, eq=False)
class CriticPredictions:
    """The likeliest `entities` [Q, K] for the distinct `queries` [Q, 3], with their `probabilities`."""

    queries: Ints
    entities: Ints
    probabilities: Floats

    def rows(self, facts: Ints) -> Ints:
        """The row of the query that each of `facts` [W, 4] answers. It must be one of `queries`."""
        starts = run_starts(
            facts[:, SUBJECT], facts[:, RELATION], facts[:, STEP]
        )  # The walks of a query come together.
        codes, order = self._sorted
        sought = self._codes(queries_of(facts[starts]))
        return np.repeat(order[np.searchsorted(codes, sought)], np.diff(starts, append=len(facts)))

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

    @cached_property
    def _pairs(self) -> Ints:
        return np.unique(_pair_codes(self.queries))

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        codes = self._codes(self.queries)
        order = np.argsort(codes)
        return codes[order], order

    def _codes(self, queries: Ints) -> Ints:
        # Pairs are numbered first, since a code of all three columns could overflow.
        return (
            np.searchsorted(self._pairs, _pair_codes(queries)) * (limits.STEPS + 1) + queries[:, QUERY_STEP]
        )


@runtime_checkable
class Critic(Protocol):
    """What an environment needs of a trained run."""

    def beliefs(self, dataset: Dataset, split: str, history: HistoryMode, top: int) -> CriticPredictions:
        """The `top` answers to each query of `split`."""


def _pair_codes(queries: Ints) -> Ints:
    return queries[:, SUBJECT] * (2 * limits.RELATIONS) + queries[:, RELATION]
