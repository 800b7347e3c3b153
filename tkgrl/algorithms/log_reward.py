"""Maximising the log of each query's expected reward, which makes hard queries count as much as easy ones.

The loss is -log(m + floor) for a query whose walks earn m on average. A walk's baseline is the mean of its
query's other walks. The last hop is averaged over exactly, which an environment cannot do, so this
algorithm takes neither wrappers nor rewards for the path.
"""

import numpy as np

from tkgrl.algorithms.base import Algorithm
from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.core.arrays import Floats
from tkgrl.core.errors import UserError
from tkgrl.envs.rewards import Reward, pays_misses
from tkgrl.interfaces.training import Update


class LogReward(Algorithm):
    least_rollouts = 2

    def merged_update(self, walks: MergedWalks, reward: Reward) -> Update:
        guided = self.config.guided and not pays_misses(reward) and walks.hops > 1
        for _ in range(walks.hops - 1 - guided):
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
            if hop < walks.hops - 1 - guided:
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
