"""The interface of an RL algorithm."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name, imported
from tkgrl.algorithms.episodes import TrainingEpisodes
from tkgrl.algorithms.policy import Actor
from tkgrl.interfaces.training import Update
from tkgrl.registry import ALGORITHMS, registered

# For algorithms that maximise the expected reward itself. Without an entropy bonus, such a policy
# settles early on whatever answers the easy queries.
KEEP_EXPLORING = {"entropy_bonus": 0.05}


@dataclass(frozen=True)
class NoSettings:
    """The `settings_class` of an algorithm that reads only the agent's settings."""


class Algorithm(torch.nn.Module):
    """Turns walks into losses. A subclass writes `epoch`, and the shared loop steps the optimiser.

    Its own parameters are optimised with the policy's. They and its buffers are saved in each checkpoint.

    Attributes:
        config: The agent's settings, and the algorithm's own.
        settings_class: Set it on the class to a dataclass of its own settings. Each becomes a flag and a
            field of `config`. An algorithm without one may read those of any built-in algorithm.
        defaults: Set it on the class to the agent's settings that suit it better than their own defaults.
        least_rollouts: Set it on the class to how many walks of each query it needs.
        needs_values: Set it on the class if it reads `Decision.value`.
        updates_a_batch: How many updates `epoch` yields for each of its batches.
        entropy_bonus: The weight of the entropy bonus, which the loop decays before each update.
    """

    settings_class: ClassVar[type | None] = None
    defaults: ClassVar[Mapping[str, Any]] = {}
    least_rollouts: ClassVar[int] = 1
    needs_values: ClassVar[bool] = False
    # Where `updates` can take its walks from: the Gymnasium environment, and merged walks on the walk core.
    steps_environment: ClassVar[bool] = True
    merges_walks: ClassVar[bool] = False
    # The agent's settings that it has no use for, such as a discount.
    unused_settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.updates_a_batch = 1
        self.entropy_bonus = config.entropy_bonus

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

    def updates(self, episodes: TrainingEpisodes) -> Iterator[Update]:
        """What the training loop calls: `epoch`, in an environment of the `episodes`.

        An algorithm that has a faster way than the environment overrides this.
        """
        with episodes.environment() as (envs, batches):
            for update in self.epoch(episodes.actor, envs, batches, episodes.rng):
                if not isinstance(update, Update):
                    raise UserError(
                        f"{code_name(self)} must yield an Update for each loss, not {quoted(update)}."
                    )
                yield replace(update, queries=episodes.queries_at_once)


def algorithm_class(name: str, code: Mapping[str, Any]) -> type[Algorithm]:
    """The class of the algorithm `name`. If it was given as an object, it is in `code`."""
    if "algorithm" not in code and ":" not in name:
        return registered("algorithm", name, ALGORITHMS)
    algorithm = code["algorithm"] if "algorithm" in code else imported("algorithm", name)
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise UserError(f"{quoted(name)} is not a subclass of tkgrl.extend.Algorithm. Give such a class.")
    if algorithm.epoch is Algorithm.epoch and algorithm.steps_environment:
        raise UserError(f"The algorithm {name} has no method `epoch`. Write one that yields its updates.")
    if algorithm.settings_class is not None and not is_dataclass(algorithm.settings_class):
        raise UserError(f"The settings_class of {name} is not a dataclass. Decorate it with @dataclass.")
    return algorithm
