"""An algorithm of your own. From this folder:

tkgrl train --agent titer --algorithm own_algorithm:LeaveOneOut
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium.vector import VectorEnv

from tkgrl.extend import Actor, Algorithm, Ints, Update, collect, setting


@dataclass(frozen=True)
class Settings:
    baseline_share: float = setting(1.0, "how much of the baseline is taken from each return", 0, 1)


class LeaveOneOut(Algorithm):
    """REINFORCE in which a walk's baseline is the mean return of its query's other walks."""

    settings_class = Settings  # Each field becomes a flag, and a field of `self.config`.
    least_rollouts = 2
    defaults: ClassVar = {"rollouts": 4, "first_actions": 200, "entropy_bonus": 0.01}

    def epoch(
        self, actor: Actor, envs: VectorEnv, batches: list[Ints], rng: np.random.Generator
    ) -> Iterator[Update]:
        for rows in batches:
            rollout = collect(actor, envs, rows, rng)  # Or call envs.reset, actor and envs.step yourself.
            returns = rollout.returns(discount=1)[0].view(-1, self.config.rollouts)  # [queries, walks]
            others = (returns.sum(dim=1, keepdim=True) - returns) / (self.config.rollouts - 1)
            advantages = (returns - self.config.baseline_share * others).flatten()

            entropies = rollout.entropies()
            loss = -(advantages * rollout.log_probabilities()).mean() - self.entropy_bonus * entropies.mean()
            yield rollout.update(loss, entropies, advantage_spread=advantages.std())
