"""Putting an agent's policy, its reward and its algorithm together as one phase of training."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from itertools import count

import numpy as np
import torch

from tkgrl._utils.arrays import Ints
from tkgrl.agents.config import SteppingConfig, wrappers_of
from tkgrl.agents.critic_config import taught
from tkgrl.agents.reward_config import reward_parts
from tkgrl.algorithms.base import algorithm_class
from tkgrl.algorithms.episodes import TrainingEpisodes
from tkgrl.algorithms.policy import Actor, Policy
from tkgrl.algorithms.settings import settings_classes, with_settings
from tkgrl.data.dataset import with_inverses
from tkgrl.envs.rewards import PathRewards
from tkgrl.envs.walk import Walker
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.registry import ALGORITHMS


class PolicyTraining:
    """Trains one policy, which `policy_for` gives over the walk core and `actor` over observations.

    If the actor `takes_ragged` observations, they are padded only where outside code would see them.
    """

    def __init__(
        self,
        config: SteppingConfig,
        names: Names,
        context: Context,
        policy_for: Callable[[Ints], Policy],
        actor: Actor,
        takes_ragged: bool,
    ) -> None:
        self._config, self._names, self._context = config, names, context
        self._policy_for, self._actor, self._takes_ragged = policy_for, actor, takes_ragged
        algorithm = algorithm_class(config.algorithm, context.outside)
        # A config that was made by hand, and not by `fit`, lacks the algorithm's own settings.
        self._algorithm = algorithm(
            with_settings(type(config), *settings_classes(algorithm))(**asdict(config))
        )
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
        updates = algorithm.updates(self._episodes(rng))
        for number in count(epoch * self._batches * algorithm.updates_a_batch):
            algorithm.entropy_bonus = config.entropy_bonus * config.entropy_decay**number
            update = next(updates, None)
            if update is None:
                return
            yield update

    def _episodes(self, rng: np.random.Generator) -> TrainingEpisodes:
        config, context = self._config, self._context
        order = rng.permutation(len(self._facts))
        # Wrappers and outside algorithms get the observations that the observation space describes.
        is_ragged = self._takes_ragged and config.algorithm in ALGORITHMS and not self._wrappers
        return TrainingEpisodes(
            facts=taught(self._facts, config, context.beliefs, rng),
            order=order,
            batch_size=config.batch_size,
            rollouts=config.rollouts,
            names=self._names,
            training_facts=context.facts,
            walker=Walker(context.history, config.rules),
            reward=self._reward,
            wrappers=self._wrappers,
            padded=not is_ragged,
            actor=self._actor,
            policy_for=self._policy_for,
            rng=rng,
        )
