"""The rewards that look at a walk's whole path. Each but the critic's includes 1 for a hit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tkgrl._utils.arrays import Floats, unique_rows
from tkgrl.data.columns import RELATION
from tkgrl.envs.critic import CriticPredictions
from tkgrl.envs.rewards import PathReward, Walked


@dataclass(frozen=True)
class LengthReward:
    """Charges `weight` for each fact that a walk crosses after its first."""

    weight: float = 0.1

    def __call__(self, walked: Walked) -> Floats:
        return walked.hit - self.weight * (walked.moved & (walked.path.shape[1] > 1))


@dataclass(frozen=True)
class LengthOfHitsReward:
    """`LengthReward` where no return may be negative: only a hit is charged, and at most what it earns."""

    weight: float = 0.1

    def __call__(self, walked: Walked) -> Floats:
        later_facts = (walked.path[:, 1:, 0] != walked.stay).sum(axis=1)
        return walked.hit * np.maximum(1 - self.weight * later_facts, 0)


@dataclass(frozen=True)
class RecencyReward:
    """Adds to a hit `weight` divided by the age, in steps, of the oldest fact on its path."""

    weight: float = 0.1

    def __call__(self, walked: Walked) -> Floats:
        oldest = walked.path[:, :, 2].max(axis=1)
        return walked.hit * (1 + self.weight * (oldest > 0) / np.maximum(oldest, 1))


@dataclass(frozen=True)
class DiversityReward:
    """Adds to a hit `weight` times the share of rival hits that follow other relations than it does.

    Its rivals are the hits for the same relation among the walks that end together with it.
    """

    weight: float = 0.1

    def __call__(self, walked: Walked) -> Floats:
        rewards = walked.hit.astype(float)
        hits = np.flatnonzero(walked.hit)
        if len(hits):
            asked, relations = walked.facts[hits, RELATION], walked.path[hits, :, 0]
            stays_last = np.argsort(relations == walked.stay, axis=1, kind="stable")
            patterns = unique_rows(np.column_stack([asked, np.take_along_axis(relations, stays_last, 1)]))[1]
            alike = np.bincount(patterns)[patterns]
            rivals = np.bincount(asked)[asked]
            rewards[hits] += self.weight * (rivals - alike) / np.maximum(rivals - 1, 1)
        return rewards


@dataclass(frozen=True, eq=False)
class CriticPotential:
    """Potential-based shaping (Ng et al., 1999), by a critic's probability of a walk's entity.

    The potential is 0 at the start and at the end, so a walk's discounted payments add up to 0, and the best
    policy stays the same.
    """

    predictions: CriticPredictions
    discount: float = 1.0

    def __call__(self, walked: Walked) -> Floats:
        now = self.predictions(walked.facts, walked.entity)
        if walked.ended:  # So that the potentials of a whole walk cancel.
            now = np.zeros_like(now)
        first = walked.path.shape[1] == 1
        return self.discount * now - (0 if first else self.predictions(walked.facts, walked.path[:, -2, 1]))


PATH_REWARDS: dict[str, Callable[..., PathReward]] = {
    "length": LengthReward,
    "recency": RecencyReward,
    "diversity": DiversityReward,
}
