"""The interface of an RL algorithm, and how its own settings join the agent's in one flat config."""

import copy
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name, imported
from tkgrl._utils.settings import field_types
from tkgrl.algorithms.episodes import TrainingEpisodes
from tkgrl.algorithms.policy import Actor
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.training import Update
from tkgrl.registry import ALGORITHMS, registered

# For algorithms that maximise the expected reward itself. Without an entropy bonus, such a policy
# settles early on whatever answers the easy queries.
KEEP_EXPLORING = {"entropy_bonus": 0.05}

_Config = TypeVar("_Config", bound=Config)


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
    # Whether `updates` takes merged walks on the walk core, where nothing needs the environment.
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
    if algorithm.epoch is Algorithm.epoch and algorithm.updates is Algorithm.updates:
        raise UserError(f"The algorithm {name} has no method `epoch`. Write one that yields its updates.")
    if algorithm.settings_class is not None and not is_dataclass(algorithm.settings_class):
        raise UserError(f"The settings_class of {name} is not a dataclass. Decorate it with @dataclass.")
    return algorithm


def settings_classes(algorithm: type[Algorithm] | None) -> tuple[type, ...]:
    """The dataclasses of the settings that `algorithm` may read. For None, those of all built-in ones."""
    if algorithm is not None and algorithm.settings_class is not None:
        return (algorithm.settings_class,)
    built_in = (algorithm_class(name, {}).settings_class for name in ALGORITHMS)
    return tuple(filter(None, built_in))


def setting_names(classes: Collection[type]) -> set[str]:
    return {name for settings_class in classes for name in field_types(settings_class)}


def built_in_readers(name: str) -> list[str]:
    """The built-in algorithms whose own settings include `name`."""
    return [
        algorithm
        for algorithm in ALGORITHMS
        if name in setting_names(settings_classes(algorithm_class(algorithm, {})))
    ]


def with_settings(config_class: type[_Config], *classes: type) -> type[_Config]:
    """A subclass of `config_class` that also has the fields of `classes`. The first with a name keeps it."""
    return _subclass(cast(Any, config_class), classes)


@cache  # So that equal configs are of one class, and compare as equal.
def _subclass(config_class: Any, classes: tuple[type, ...]) -> Any:
    added: dict[str, tuple[str, Any, Any]] = {}
    for settings_class in classes:
        kinds = field_types(settings_class)
        for field in dataclasses.fields(settings_class):
            if field.name not in field_types(config_class):
                added.setdefault(field.name, (field.name, kinds[field.name], copy.copy(field)))

    def reduce(config: Config) -> tuple[Any, ...]:
        """Pickle cannot find this class by its name, so a copy is made as a stored run's config is."""
        return config_class.from_saved, (dataclasses.asdict(config),)

    namespace = {"__module__": __name__, "__reduce__": reduce}
    return dataclasses.make_dataclass(
        config_class.__name__,
        added.values(),
        bases=(config_class,),
        namespace=namespace,
        frozen=True,
        kw_only=True,
    )


@cache
def stored_settings(*kinds: tuple[str, Any]) -> type:
    """What stands for the `settings_class` of an outside algorithm, in a run that is opened without it."""
    return dataclasses.make_dataclass("StoredSettings", kinds)
