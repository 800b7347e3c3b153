"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation.

An iteration walks `minibatches` batches with the policy frozen, and then makes `passes` over them. A batch
is replayed with the dropout that it was walked with, so a ratio moves only when the weights do.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Ints
from tkgrl._utils.settings import setting
from tkgrl._utils.tensors import like
from tkgrl.algorithms.base import KEEP_EXPLORING, Algorithm
from tkgrl.algorithms.policy import Actor
from tkgrl.algorithms.rollouts import Rollout, collect, explained_variance, standardised
from tkgrl.interfaces.training import Update


@dataclass(frozen=True)
class PPOSettings:
    clip: float = setting(0.2, "under ppo and grpo, how far a probability ratio may move", 0, 10)
    passes: int = setting(2, "under ppo and grpo, the updates on each batch of walks", 1, 1000)
    minibatches: int = setting(2, "under ppo, the batches that are walked between updates", 1, 1000)
    gae_lambda: float = setting(0.95, "under ppo, the lambda of the advantage estimate", 0, 1)


class PPO(Algorithm):
    settings_class = PPOSettings
    needs_values = True
    defaults: ClassVar = {"rollouts": 4, "epochs": 4, "batch_size": 256, "discount": 1.0, **KEEP_EXPLORING}

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.updates_a_batch = config.passes

    def epoch(
        self, actor: Actor, envs: VectorEnv, batches: list[Ints], rng: np.random.Generator
    ) -> Iterator[Update]:
        config = self.config
        for first in range(0, len(batches), config.minibatches):
            with torch.no_grad():
                rollouts = [
                    collect(actor, envs, rows, rng) for rows in batches[first : first + config.minibatches]
                ]
            for number in range(config.passes):
                for place in rng.permutation(len(rollouts)):
                    yield self.update(rollouts[place], rollouts[place].replayed(actor), fresh=not number)

    def update(self, old: Rollout, new: Rollout, fresh: bool) -> Update:
        """The loss for the walks `old`, of which `new` has the current policy's decisions."""
        config = self.config
        advantages = generalised_advantages(old, config.discount, config.gae_lambda)
        returns = advantages + old.values()

        policy_loss, figures = clipped_loss(old, new, standardised(advantages), config.clip)
        value_loss = (new.values() - returns).square().mean()
        entropies = new.entropies()
        loss = policy_loss + config.value_weight * value_loss - self.entropy_bonus * entropies.mean()
        figures |= {"value_loss": value_loss, "explained_variance": explained_variance(old.values(), returns)}
        return new.update(loss, entropies, fresh, **figures)


def generalised_advantages(rollout: Rollout, discount: float, gae_lambda: float) -> torch.Tensor:
    """[H, B]: the discounted sum of the temporal-difference errors from each hop on."""
    values = rollout.values()
    advantages = like(values, rollout.rewards) - values
    for hop in reversed(range(len(values) - 1)):  # After the last hop, the value is 0.
        advantages[hop] += discount * (values[hop + 1] + gae_lambda * advantages[hop + 1])
    return advantages


def clipped_loss(
    old: Rollout, new: Rollout, advantages: torch.Tensor, clip: float
) -> tuple[torch.Tensor, dict[str, Any]]:
    """The clipped surrogate loss, and how far the policy has moved since it took the walks."""
    log_ratios = new.log_probabilities() - old.log_probabilities().detach()
    ratios = log_ratios.exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
    moved = {
        "kl": (ratios - 1 - log_ratios).mean(),
        "clip_fraction": ((ratios - 1).abs() > clip).float().mean(),
    }
    return -gains.mean(), moved
