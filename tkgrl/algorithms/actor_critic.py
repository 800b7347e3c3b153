"""Advantage actor-critic: REINFORCE with a learned value function as each state's baseline."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Ints
from tkgrl.algorithms.base import KEEP_EXPLORING, Algorithm, NoSettings
from tkgrl.algorithms.policy import Actor
from tkgrl.algorithms.rollouts import collect, explained_variance, standardised
from tkgrl.interfaces.training import Update


class ActorCritic(Algorithm):
    settings_class = NoSettings
    needs_values = True
    defaults: ClassVar = {"rollouts": 8, "epochs": 7, "discount": 1.0, **KEEP_EXPLORING}

    def epoch(
        self, actor: Actor, envs: VectorEnv, batches: list[Ints], rng: np.random.Generator
    ) -> Iterator[Update]:
        for rows in batches:
            rollout = collect(actor, envs, rows, rng)
            returns = rollout.returns(self.config.discount)
            values = rollout.values()
            advantages = standardised(returns - values.detach())

            policy_loss = -(advantages * rollout.log_probabilities()).mean()
            value_loss = (values - returns).square().mean()
            entropies = rollout.entropies()
            loss = policy_loss + self.config.value_weight * value_loss - self.entropy_bonus * entropies.mean()
            explained = explained_variance(values.detach(), returns)
            yield rollout.update(loss, entropies, value_loss=value_loss, explained_variance=explained)
