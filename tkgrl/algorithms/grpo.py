"""Group relative policy optimisation (Shao et al., 2024): the walks of one query are each other's baseline.

A group is a query's `rollouts` walks. There is no pretrained policy to stay near, so the paper's penalty for
leaving one is left out. Dividing by a group's mean, in place of its spread, climbs the log of each query's
expected reward, so that hard queries count as much as easy ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Ints
from tkgrl._utils.settings import setting
from tkgrl.algorithms.base import KEEP_EXPLORING, Algorithm
from tkgrl.algorithms.policy import Actor
from tkgrl.algorithms.ppo import clipped_loss
from tkgrl.algorithms.rollouts import collect
from tkgrl.interfaces.training import Update


@dataclass(frozen=True)
class GRPOSettings:
    clip: float = setting(0.2, "how far a probability ratio may move, from the second pass on", 0, 10)
    passes: int = setting(1, "the updates on each batch of walks", 1, 1000)
    group_scale: Literal["spread", "mean"] = setting(
        "spread", "under grpo, divide advantages by the spread of a group's returns, or by their mean size"
    )


class GRPO(Algorithm):
    settings_class = GRPOSettings
    unused_settings = ("value_function", "value_weight")
    least_rollouts = 2
    defaults: ClassVar = {"rollouts": 16, "epochs": 6, "discount": 1.0, **KEEP_EXPLORING}

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.updates_a_batch = config.passes

    def epoch(
        self, actor: Actor, envs: VectorEnv, batches: list[Ints], rng: np.random.Generator
    ) -> Iterator[Update]:
        for rows in batches:
            old = collect(actor, envs, rows, rng)
            groups = old.returns(self.config.discount)[0].view(-1, self.config.rollouts)
            spread, mean = torch.std_mean(groups, dim=1, correction=0, keepdim=True)
            scale = spread if self.config.group_scale == "spread" else groups.abs().mean(1, keepdim=True)
            advantages = ((groups - mean) / (scale + 1e-4)).flatten()  # The same for each hop of a walk.

            for number in range(self.config.passes):
                new = old.replayed(actor) if number else old
                policy_loss, figures = clipped_loss(old, new, advantages, self.config.clip)
                entropies = new.entropies()
                yield new.update(
                    policy_loss - self.entropy_bonus * entropies.mean(), entropies, not number, **figures
                )
