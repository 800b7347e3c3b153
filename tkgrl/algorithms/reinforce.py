"""REINFORCE (Williams, 1992), as TITer's authors use it: returns are standardised over the batch."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Ints
from tkgrl.algorithms.base import KEEP_EXPLORING, Algorithm, NoSettings
from tkgrl.algorithms.episodes import TrainingEpisodes
from tkgrl.algorithms.log_reward import REWARD_FLOOR
from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.algorithms.policy import Actor
from tkgrl.algorithms.rollouts import collect, standardised
from tkgrl.envs.rewards import Reward
from tkgrl.interfaces.training import Update


class Reinforce(Algorithm):
    settings_class = NoSettings
    merges_walks = True
    unused_settings = ("value_function", "value_weight")
    defaults: ClassVar = {"epochs": 8, **KEEP_EXPLORING}

    def epoch(
        self, actor: Actor, envs: VectorEnv, batches: list[Ints], rng: np.random.Generator
    ) -> Iterator[Update]:
        for rows in batches:
            rollout = collect(actor, envs, rows, rng)
            advantages = standardised(rollout.returns(self.config.discount))
            entropies = rollout.entropies()
            loss = -(advantages * rollout.log_probabilities()).mean() - self.entropy_bonus * entropies.mean()
            yield rollout.update(loss, entropies)

    def updates(self, episodes: TrainingEpisodes) -> Iterator[Update]:
        if episodes.needs_environment:
            return super().updates(episodes)
        return episodes.merged(self.merged_update)

    def merged_update(self, walks: MergedWalks, reward: Reward) -> Update:
        """The same estimate, several times as fast, for a reward that is paid only at the end."""
        for _ in range(walks.hops - 1):
            walks.sample_hop()
        walks.prepare_last_hop(reward, self.entropy_bonus)
        walks.sample_hop()
        rewards, through, mean = walks.paid(reward)

        # The mean and the spread of all walks' returns at all hops, without listing each.
        discounts = self.config.discount ** np.arange(walks.hops)[::-1]
        mean_square = float(through[-1] @ rewards) / (len(mean) * walks.rollouts)
        centre = discounts.mean() * mean.mean()
        spread = np.sqrt(max((discounts**2).mean() * mean_square - centre**2, 0)) + 1e-6
        weights = [
            (discount * earned - level.counts * centre) / (spread * walks.rollouts * walks.hops)
            for level, earned, discount in zip(walks.levels, through, discounts, strict=True)
        ]
        figures = {"reward": float(mean.mean())}
        if mean.min() >= 0:
            figures["log_reward"] = float(np.log(mean + REWARD_FLOOR).mean())
        return walks.update(weights, self.entropy_bonus, figures)
