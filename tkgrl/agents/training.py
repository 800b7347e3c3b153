"""Putting an agent's policy, its reward and its algorithm together as one phase of training."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from itertools import count
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import VectorEnv

from tkgrl.agents.config import LearningConfig
from tkgrl.agents.walking import algorithm_class, reward_parts, taught
from tkgrl.algorithms.base import WalksMerged
from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.algorithms.policy import Actor, Policy
from tkgrl.core.arrays import Ints
from tkgrl.core.distributed import process_group
from tkgrl.core.errors import UserError, quoted
from tkgrl.core.outside import code_name, imported
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.envs.rewards import PathRewards
from tkgrl.envs.vector import TemporalWalkVectorEnv
from tkgrl.envs.walk import Walker
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.registry import ALGORITHMS

_DETAIL_EVERY = 16  # Updates. Charting each hop of merged walks takes a pass of its own.


def wrappers_of(config: LearningConfig, outside: Mapping[str, Any]) -> list[Callable[[VectorEnv], VectorEnv]]:
    """The wrappers that `config` names, innermost first. Those given as objects are in `outside`."""
    names = filter(None, map(str.strip, config.wrappers.split(",")))
    found = (
        list(outside["wrappers"]) if "wrappers" in outside else [imported("wrapper", name) for name in names]
    )
    for wrapper in found:
        if not callable(wrapper) or (isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Env)):
            raise UserError(
                f"{code_name(wrapper)} does not wrap a vector environment. "
                "Give one like those of gymnasium.wrappers.vector."
            )
        try:
            inspect.signature(wrapper).bind("the environment")
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The wrapper {code_name(wrapper)} cannot be made from the environment alone ({error}). "
                "Name a function of yours that takes the environment and returns it wrapped."
            ) from None
    return found


def queries_at_once(queries: int, batch_size: int) -> int:
    """How many of an epoch's `queries` one process walks in the environment together. Batches are even."""
    return math.ceil(queries / math.ceil(queries / batch_size) / process_group().size)


class PolicyTraining:
    """Trains one policy, which `policy_for` gives over the walk core and `actor` over observations.

    If the actor `takes_ragged` observations, they are padded only where outside code would see them.
    """

    def __init__(
        self,
        config: LearningConfig,
        names: Names,
        context: Context,
        policy_for: Callable[[Ints], Policy],
        actor: Actor,
        takes_ragged: bool,
    ) -> None:
        self._config, self._names, self._context = config, names, context
        self._policy_for, self._actor, self._takes_ragged = policy_for, actor, takes_ragged
        self._algorithm = algorithm_class(config.algorithm, context.outside)(config)
        self._reward = PathRewards.of(*reward_parts(config, context))
        self._wrappers = wrappers_of(config, context.outside)
        self._facts = with_inverses(context.facts, len(names.relations))
        self._batches = math.ceil(len(self._facts) / config.batch_size)

    def phase(self, parameters: Iterable[torch.nn.Parameter], device: torch.device) -> Phase:
        config, algorithm = self._config, self._algorithm.to(device)
        optimisation = Optimisation(
            [*parameters, *algorithm.parameters()],
            config.learning_rate,
            config.weight_decay,
            decoupled_decay=False,
            max_gradient_norm=config.max_gradient_norm,
            schedule=config.schedule,
        )
        updates = self._batches * algorithm.updates_a_batch
        return Phase("policy", config.epochs, updates, self._run_epoch, optimisation, state=algorithm)

    def _run_epoch(self, epoch: int, rng: np.random.Generator) -> Iterator[Update]:
        config, algorithm = self._config, self._algorithm
        order = rng.permutation(len(self._facts))
        facts = taught(self._facts, config, self._context.beliefs, rng)
        if isinstance(algorithm, WalksMerged) and not (self._wrappers or self._reward.for_paths):
            updates = self._merged_updates(algorithm, facts, order, rng)
        else:
            updates = self._updates_in_environment(facts, order, rng)
        for number in count(epoch * self._batches * algorithm.updates_a_batch):
            algorithm.entropy_bonus = config.entropy_bonus * config.entropy_decay**number
            if (update := next(updates, None)) is None:
                return
            if not isinstance(update, Update):
                raise UserError(
                    f"{code_name(algorithm)} must yield an Update for each loss, not {quoted(update)}."
                )
            yield update

    def _merged_updates(
        self, algorithm: WalksMerged, facts: Ints, order: Ints, rng: np.random.Generator
    ) -> Iterator[Update]:
        walker = Walker(self._context.history, self._config.rules)
        for number, rows in enumerate(np.array_split(order, self._batches)):
            if not len(batch := facts[process_group().shard(rows)]):
                yield Update(None, 0)
                continue
            policy, in_detail = self._policy_for(batch[:, [0, 1, 3]]), not number % _DETAIL_EVERY
            walks = MergedWalks(policy, walker, batch, self._config.rollouts, rng, in_detail)
            yield algorithm.merged_update(walks, self._reward.at_end)

    def _updates_in_environment(self, facts: Ints, order: Ints, rng: np.random.Generator) -> Iterator[Update]:
        """The environment is made anew for each epoch, so that a resumed run has the same one."""
        group, rollouts = process_group(), self._config.rollouts
        size = queries_at_once(len(order), self._config.batch_size)
        # There is one number of environments, so the epoch's first few queries fill up its last batch.
        table = np.resize(order, (self._batches, size * group.size))
        batches = [np.repeat(group.shard(rows), rollouts) for rows in table]
        envs = self._environment(facts, size * rollouts)
        try:
            envs.reset(seed=int(rng.integers(2**63)))
            for update in self._algorithm.epoch(self._actor, envs, batches, rng):
                yield replace(update, queries=size) if isinstance(update, Update) else update
        finally:
            envs.close()

    def _environment(self, facts: Ints, size: int) -> VectorEnv:
        """It holds the training facts alone, so that no wrapper or algorithm can reach any others."""
        names, context, none = self._names, self._context, self._context.facts[:0]
        data = Dataset("training", names.entities, names.relations, names.timeline, context.facts, none, none)
        envs: VectorEnv = TemporalWalkVectorEnv(
            size,
            data,
            autoreset_mode="Disabled",
            history=context.history,
            asked=facts,
            reward=self._reward,
            # Wrappers and outside algorithms get the observations that the observation space describes.
            padded=bool(self._wrappers) or not (self._takes_ragged and self._config.algorithm in ALGORITHMS),
            **asdict(self._config.rules),
        )
        for wrapper in self._wrappers:
            if not isinstance(envs := wrapper(envs), VectorEnv):
                raise UserError(f"The wrapper {code_name(wrapper)} must return a vector environment.")
        return envs
