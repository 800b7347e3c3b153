"""What a finished walk is paid."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tkgrl.core.arrays import Floats, Ints
from tkgrl.envs.critic import CriticPredictions

CRITIC_WEIGHT, CRITIC_TOP = 0.1, 16


class Reward(Protocol):
    """Pays walks for where they end."""

    @property
    def pays_misses(self) -> bool:
        """Whether a walk can earn anything away from the answer. If not, training skips hopeless states."""

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        """The reward of each walk, which was asked for the object of its row of `facts` [W, 4].

        It ended on `entity`, by a fact that is `gap` steps old. Any random draws come from `rng`.
        """


class SparseReward:
    """1 for the query's own answer. Any other entity earns 0, even if it is true at that time too."""

    pays_misses = False

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        return (entity == facts[:, 2]).astype(np.float64)


@dataclass(frozen=True, eq=False)
class DirichletReward:
    """The sparse reward times `1 + strength * p[gap]`, with p drawn from the relation's Dirichlet."""

    alphas: Floats  # [2 * relations, window], from `fit_gap_dirichlets`
    strength: float = 1.0
    pays_misses = False

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        rewards = SparseReward()(facts, entity, gap, rng)
        shaped = np.flatnonzero((rewards > 0) & (gap >= 1) & (gap <= self.alphas.shape[1]))
        relation = facts[shaped, 1]
        # One entry of a Dirichlet draw is Beta distributed, so the others need not be drawn.
        alpha = self.alphas[relation, gap[shaped] - 1]
        others = np.maximum(self.alphas.sum(axis=1)[relation] - alpha, 1e-12)
        rewards[shaped] += self.strength * rng.beta(alpha, others)
        return rewards


@dataclass(frozen=True, eq=False)
class CriticReward:
    """`base` for a hit, 1 or more. A miss earns `weight`, below 1, times its probability in `beliefs`."""

    base: Reward
    beliefs: CriticPredictions
    weight: float = CRITIC_WEIGHT
    pays_misses = True

    def __call__(self, facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
        credit = self.weight * self.beliefs(facts, entity)
        return self.base(facts, entity, gap, rng) + credit * (entity != facts[:, 2])
