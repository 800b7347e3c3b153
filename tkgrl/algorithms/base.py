"""The interface of an RL algorithm."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.algorithms.policy import Actor
from tkgrl.core.arrays import Ints
from tkgrl.envs.rewards import Reward
from tkgrl.interfaces.training import Update


class Algorithm(torch.nn.Module):
    """Turns walks into losses. A subclass writes `epoch`, and the shared loop steps the optimiser.

    Its own parameters are optimised with the policy's. They and its buffers are saved in each checkpoint.

    Attributes:
        config: The agent's settings.
        defaults: Set it on the class to the settings that suit it better than the agent's own defaults.
        least_rollouts: Set it on the class to how many walks of each query it needs.
        needs_values: Set it on the class if it reads `Decision.value`.
        updates_a_batch: How many updates `epoch` yields for each of its batches.
        entropy_bonus: The weight of the entropy bonus, which the loop decays before each update.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    least_rollouts: ClassVar[int] = 1
    needs_values: ClassVar[bool] = False

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, self.updates_a_batch, self.entropy_bonus = config, 1, config.entropy_bonus

    def epoch(
        self, actor: Actor, envs: VectorEnv, batches: list[Ints], rng: np.random.Generator
    ) -> Iterator[Update]:
        """Walk each batch, and yield the losses. The weights have been updated when it goes on after each.

        Args:
            actor: The policy, as a function from a batch of observations to a `Decision`.
            envs: The Gymnasium vector environment, within any wrappers. It does not reset by itself.
            batches: For each, the `index` option of `envs.reset`. A query's `rollouts` walks are adjacent.
            rng: For any random draws.
        """
        raise NotImplementedError


@runtime_checkable
class WalksMerged(Protocol):
    """An algorithm that can do without the environment, unless a wrapper or a path reward needs that."""

    def merged_update(self, walks: MergedWalks, reward: Reward) -> Update:
        """The loss for one batch, whose `walks` have yet to take their first hop."""


# For algorithms that maximise the expected reward itself. Without an entropy bonus, such a policy
# settles early on whatever answers the easy queries.
KEEP_EXPLORING = {"entropy_bonus": 0.05}
