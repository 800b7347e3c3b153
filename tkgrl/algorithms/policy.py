"""What algorithms and the beam search need from a policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from tkgrl._kernels.on_device import items_at
from tkgrl._utils.arrays import Ints, owners
from tkgrl._utils.tensors import ragged_sums, take
from tkgrl.envs.observations import Observation
from tkgrl.envs.walk import Actions, Walks


class Policy(Protocol):
    """An agent's choice of actions for one batch of queries.

    It is called once a hop, in order, and remembers what it needs of each walk:
    `walks.parent` gives rows of the walks in the call before.
    """

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        """The log-probability of each action among those of its walk."""


@dataclass(frozen=True)
class Decision:
    """A policy's distribution over the legal actions of B environments.

    Attributes:
        log_policy: The log-probability of each action of each distinct state.
        offsets: The actions of state i are `offsets[i]:offsets[i + 1]`.
        states: [B], the state of each environment. Environments that are in the same state may share one.
        slots: Each action's number in the action space, or None if those of a state count from 0.
        value: [B], the value function's estimate of each return, if the policy has one.
    """

    log_policy: torch.Tensor
    offsets: Ints
    states: Ints
    slots: Ints | None = None
    value: torch.Tensor | None = None

    def sample(self, rng: np.random.Generator) -> Ints:
        """[B]: an action for each environment, drawn with `rng`."""
        chances = self.log_policy.detach().exp()
        first = self.offsets[self.states]
        chosen = items_at(self.offsets, chances, self.states, rng.random(len(self.states)))
        return chosen - first if self.slots is None else self.slots[chosen]

    def log_probability(self, actions: Ints) -> torch.Tensor:
        """[B]: that of each of `actions`, which must be legal."""
        if self.slots is None:
            return take(self.log_policy, self.offsets[self.states] + actions)
        width = int(self.slots.max()) + 1
        codes = owners(self.offsets) * width + self.slots
        return take(self.log_policy, np.searchsorted(codes, self.states * width + actions))

    def entropy(self) -> torch.Tensor:
        """[B]: in nats."""
        return -take(ragged_sums(self.log_policy.exp() * self.log_policy, self.offsets), self.states)


# From a batch of observations, all at the same hop, to the policy's decision.
Actor = Callable[[Observation], Decision]
