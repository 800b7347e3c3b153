"""Walks that are collected through the Gymnasium vector environment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.seeding import seeded
from tkgrl._utils.tensors import like
from tkgrl.algorithms.policy import Actor, Decision
from tkgrl.envs.observations import Observation
from tkgrl.envs.rewards import checked_payments
from tkgrl.interfaces.training import Update


@dataclass(frozen=True)
class Rollout:
    """One episode of each of B environments, over H hops.

    Attributes:
        observations: What the policy saw before each hop.
        decisions: What it made of each.
        actions: [H, B], those that it took.
        rewards: [H, B], what each earned.
        path: [B, H, 3], the relation, the entity and the gap of each hop.
        dropout_seed: What decided any dropout, so that `replayed` can drop the same units.
    """

    observations: list[Observation]
    decisions: list[Decision]
    actions: Ints
    rewards: Floats
    path: Ints
    dropout_seed: int

    def log_probabilities(self) -> torch.Tensor:
        """[H, B]: those of the actions taken."""
        return torch.stack(list(map(Decision.log_probability, self.decisions, self.actions)))

    def entropies(self) -> torch.Tensor:
        """[H, B]: the policy's, at each state."""
        return torch.stack([decision.entropy() for decision in self.decisions])

    def values(self) -> torch.Tensor:
        """[H, B]: the value function's estimate at each state."""
        return torch.stack([cast(torch.Tensor, decision.value) for decision in self.decisions])

    def returns(self, discount: float) -> torch.Tensor:
        """[H, B]: the sum of the rewards from each hop on, each `discount` times the one before."""
        returns = self.rewards.copy()
        for hop in reversed(range(len(returns) - 1)):
            returns[hop] += discount * returns[hop + 1]
        return like(self.decisions[0].log_policy, returns)

    def replayed(self, actor: Actor) -> "Rollout":
        """The same walks, with the decisions that `actor` makes of them now."""
        with seeded(self.dropout_seed):
            return replace(self, decisions=list(map(actor, self.observations)))

    def update(
        self, loss: torch.Tensor, entropies: torch.Tensor, fresh: bool = True, **figures: Any
    ) -> Update:
        """What to yield for these walks.

        Args:
            loss: What to minimise.
            entropies: As `entropies()` gave them, to chart.
            fresh: False if the walks have been counted by an earlier update.
            figures: Further numbers, or tensors of one number, to chart.
        """
        by_hop = entropies.detach().mean(dim=1).tolist()
        count = self.actions.shape[1]
        charted = {"reward": self.rewards.sum(axis=0).mean(), "entropy": by_hop[0]} | figures
        charted |= {f"entropy_hop_{hop}": entropy for hop, entropy in enumerate(by_hop, 1)}
        numbers = {name: torch.as_tensor(figure).item() for name, figure in charted.items()}
        if not fresh:
            return Update(loss, count, numbers)
        gaps = {f"gaps_hop_{hop + 1}": (self.path[:, hop, 2], np.ones(count)) for hop in range(len(by_hop))}
        return Update(loss, count, numbers, self.actions.size, gaps)


def collect(
    actor: Actor,
    envs: VectorEnv,
    rows: Ints,
    rng: np.random.Generator,
    choose: Callable[[Observation, Decision], Ints] | None = None,
) -> Rollout:
    """Reset `envs` to the queries `rows`, and play each to its end as `actor` and `rng` choose.

    To pick the actions yourself, give `choose`: a function of an observation and its decision.
    """
    observation, _ = envs.reset(options={"index": rows})
    observations, decisions, actions, rewards = [], [], [], []
    ended = np.zeros(len(rows), dtype=bool)
    dropout_seed = int(rng.integers(2**63))
    with seeded(dropout_seed):
        while not ended.any():
            observations.append(observation)
            decisions.append(actor(observation))
            actions.append(choose(observation, decisions[-1]) if choose else decisions[-1].sample(rng))
            observation, paid, terminated, truncated, _ = envs.step(actions[-1])
            rewards.append(checked_payments(envs, paid, len(rows)))
            ended = terminated | truncated
    if not ended.all():
        raise UserError("A wrapper ended some walks before the others. All of a batch must end together.")
    return Rollout(
        observations, decisions, np.stack(actions), np.stack(rewards), observation["path"], dropout_seed
    )


def standardised(numbers: torch.Tensor) -> torch.Tensor:
    """`numbers` less their mean, over their standard deviation."""
    return (numbers - numbers.mean()) / (numbers.std(correction=0) + 1e-6)


def explained_variance(estimates: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
    """The share of the variance of `returns` that `estimates` account for: 1 at best."""
    spread = returns.var(correction=0)
    return (1 - (returns - estimates).var(correction=0) / spread.clamp(min=1e-12)) * (spread > 0)
