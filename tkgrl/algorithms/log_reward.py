"""Maximising the log of each query's expected reward, which makes hard queries count as much as easy ones.

The loss is -log(m + floor) for a query whose walks earn m on average. A walk's baseline is the mean of its
query's other walks. On the walk core, equal walks are merged and the last hop is averaged over exactly.
Where wrappers or a reward for the path need the environment, m is estimated by importance sampling.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tkgrl._utils.arrays import Floats
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import setting
from tkgrl._utils.tensors import like
from tkgrl.algorithms.base import Algorithm
from tkgrl.algorithms.episodes import TrainingEpisodes
from tkgrl.algorithms.guiding import Guide
from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.algorithms.rollouts import Rollout, collect
from tkgrl.envs.rewards import Reward, pays_misses
from tkgrl.interfaces.training import Update

REWARD_FLOOR = 1e-3


@dataclass(frozen=True)
class LogRewardSettings:
    guided: bool = setting(True, "under log-reward, spend the walks where the answer may be in reach")
    reward_floor: float = setting(REWARD_FLOOR, "under log-reward, added to the expected reward", 1e-12, 1)


class LogReward(Algorithm):
    settings_class = LogRewardSettings
    least_rollouts = 2
    merges_walks = True
    unused_settings = ("discount", "value_function", "value_weight")

    def updates(self, episodes: TrainingEpisodes) -> Iterator[Update]:
        return (
            self._in_environment(episodes)
            if episodes.needs_environment
            else episodes.merged(self.merged_update)
        )

    def _in_environment(self, episodes: TrainingEpisodes) -> Iterator[Update]:
        config = self.config
        with episodes.environment() as (envs, batches):
            for rows in batches:
                guide = Guide(
                    episodes.walker, episodes.facts[rows], config.rollouts, config.guided, episodes.rng
                )
                rollout = collect(episodes.actor, envs, rows, episodes.rng, guide)
                yield replace(self.stepped_update(rollout, guide.weights), queries=episodes.queries_at_once)

    def stepped_update(self, rollout: Rollout, weights: list[Floats]) -> Update:
        """For walks whose chance under the policy is `weights` times that with which they were drawn."""
        walks, returns = self.config.rollouts, rollout.rewards.sum(axis=0)
        check_not_negative(returns)
        earned = (weights[-1] * returns).reshape(-1, walks)  # [queries, walks]
        mean = earned.mean(axis=1, keepdims=True)
        # A guide leaves nearly all misses out, so a baseline would add more noise than it takes away.
        advantages = earned if self.config.guided else (earned - mean) * walks / (walks - 1)
        advantages = advantages / (mean + self.config.reward_floor)

        log_chances = rollout.log_probabilities().sum(dim=0)
        at_states = np.stack([np.ones_like(returns), *weights[:-1]])  # [hops, walks]
        entropies = rollout.entropies() * like(log_chances, at_states)
        loss = (
            -(like(log_chances, advantages.ravel()) * log_chances).mean()
            - self.entropy_bonus * entropies.mean()
        )
        figures = {"reward": mean.mean(), "log_reward": np.log(mean + self.config.reward_floor).mean()}
        update = rollout.update(loss, entropies, **figures)
        gaps = zip(update.histograms.items(), weights, strict=True)
        return replace(update, histograms={name: (values, weight) for (name, (values, _)), weight in gaps})

    def merged_update(self, walks: MergedWalks, reward: Reward) -> Update:
        guided = self.config.guided and not pays_misses(reward) and walks.hops > 1
        # The last hop is averaged over, and the one before it may be guided. All others are sampled freely.
        free_hops = walks.hops - 2 if guided else walks.hops - 1
        for _ in range(free_hops):
            walks.sample_hop()
        if guided:
            walks.sample_hop_towards_answers()
        walks.prepare_last_hop(reward, self.entropy_bonus)
        walks.average_hop(reward)
        rewards, through, mean = walks.paid(reward)
        check_not_negative(rewards)

        scale, weights = 1 / (mean + self.config.reward_floor), []
        for hop, (level, earned) in enumerate(zip(walks.levels, through, strict=True)):
            query = level.walks.query
            if hop < free_hops:
                weights.append((earned - level.counts * mean[query]) * scale[query] / (walks.rollouts - 1))
            else:  # An exact average needs no baseline. Nor may a guided hop have one: it leaves out actions.
                weights.append(earned * scale[query] / walks.rollouts)
        figures = {"reward": float(mean.mean()), "log_reward": float(-np.log(scale).mean())}
        return walks.update(weights, self.entropy_bonus, figures)


def check_not_negative(rewards: Floats) -> None:
    """Refuse `rewards` of which no log can be taken."""
    if len(rewards) and rewards.min() < 0:
        raise UserError(
            f"log-reward cannot take the log of a negative reward such as {rewards.min():.3g}. "
            "Use the algorithm reinforce, actor-critic, ppo or grpo."
        )
