"""A forecaster that steps through the walk: any algorithm trains its policy, and a beam search forecasts."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import count
from typing import ClassVar

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.tensors import Scores, as_numpy, as_scores, like, put_rows, take, to_device
from tkgrl._utils.workers import side_by_side
from tkgrl.agents.base_config import reward_parts, taught
from tkgrl.agents.beam import Beam, beam_search, search_parts
from tkgrl.agents.config import SteppingConfig
from tkgrl.agents.walking import WalkingAgent
from tkgrl.algorithms.base import algorithm_class, settings_classes, with_settings
from tkgrl.algorithms.episodes import TrainingEpisodes
from tkgrl.data.columns import (
    RELATION,
    SUBJECT,
)
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.envs.rewards import PathRewards
from tkgrl.interfaces.forecaster import locked
from tkgrl.interfaces.paths import Support, jump_path, over_all_dates
from tkgrl.interfaces.searching import SearchLimits, beam_limits
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.registry import ALGORITHMS

_JUMP_DECAY = 1.0
_JUMP_ANYWHERE = 1e-3  # The part of a jump that is spread evenly, so that no entity is impossible.


class PolicyTraining:
    """Trains the policy of one `agent`."""

    def __init__(self, agent: "SteppingAgent", context: Context) -> None:
        config, names = agent.config, agent.names
        self._agent, self._config, self._names, self._context = agent, config, names, context
        algorithm = algorithm_class(config.algorithm, context.outside)
        # A config that was made by hand, and not by `fit`, lacks the algorithm's own settings.
        self._algorithm = algorithm(
            with_settings(type(config), *settings_classes(algorithm))(**asdict(config))
        )
        self._reward = PathRewards.of(*reward_parts(config, context))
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
        agent, config, context = self._agent, self._config, self._context
        walker, wrappers = agent.walker(context.history), agent.wrappers_for(learning=True)
        order = rng.permutation(len(self._facts))
        # Wrappers and outside algorithms get the observations that the observation space describes.
        is_ragged = agent._takes_ragged and config.algorithm in ALGORITHMS and not wrappers
        return TrainingEpisodes(
            facts=taught(self._facts, config, context.beliefs, rng),
            order=order,
            batch_size=config.batch_size,
            rollouts=config.rollouts,
            names=self._names,
            training_facts=context.facts,
            walker=walker,
            reward=self._reward,
            wrappers=wrappers,
            padded=not is_ragged,
            actor=agent._decide,
            policy_for=partial(agent._bare_policy, agent._learning_policy, walker),
            rng=rng,
        )


class SteppingAgent(WalkingAgent):
    """An agent that is nothing but its policy."""

    shares_batches = True
    config: SteppingConfig
    _takes_ragged: ClassVar[bool] = False  # Whether `_decide` also reads observations that are not padded.
    _searches_side_by_side: ClassVar[bool] = False  # Whether several threads may run its policies at once.

    @property
    def normalised(self) -> bool:  # type: ignore[override]
        """Only the summed paths of a policy that maximises the log of its reward are trained as a forecast.

        Any other policy is paid for backing its best guess, however unsure, so temperatures are fitted to it.
        """
        return self.config.algorithm == "log-reward" and self.config.pooling == "sum"

    @classmethod
    def check_config(cls, agent: str, config: SteppingConfig) -> None:
        if config.value_function and not cls._has_values():
            raise UserError(
                f"{agent} has no value function. Give it a method `value`, "
                "or use log-reward, reinforce or grpo."
            )

    def phases(self, context: Context) -> list[Phase]:
        return [PolicyTraining(self, context).phase(self._learned_parameters(), self.device)]

    def _learned_parameters(self) -> Iterator[torch.nn.Parameter]:
        return self.parameters()

    @classmethod
    def _has_values(cls) -> bool:
        """Whether the policy can come with a value function."""
        raise NotImplementedError

    def score(self, history: History, queries: Ints) -> Scores:
        def log_shares(part: Ints, weights: torch.Tensor) -> torch.Tensor:
            if self.config.jump:
                jumping = like(weights, self._jump_shares(history, part))[:, None]
                weights.lerp_(self._jumps(history, part[:, RELATION]), jumping)
            return _log_(weights.div_(weights.sum(dim=1, keepdim=True)))

        return as_scores(self._walked(history, queries, log_shares))

    @torch.no_grad()
    def reached(self, history: History, queries: Ints) -> Floats:
        def shares(part: Ints, walked: torch.Tensor) -> torch.Tensor:
            if not self.normalised:
                walked = torch.as_tensor(self.calibrated_by_relation(_log_(walked), part[:, RELATION]))
                walked = walked.exp_().float()
            return walked * (like(walked, history.has_facts(part[:, SUBJECT])) / walked.sum(dim=1))[:, None]

        return as_numpy(self._walked(history, queries, shares))

    def search_limits(self) -> SearchLimits:
        return beam_limits(self.walk_rules())

    def walks_reach(self, history: History, queries: Ints) -> Bools:
        with locked(self):
            return self.reached(history, queries) > 0

    @torch.no_grad()
    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        queries, pooling = query[None], self.config.pooling
        beam = self._search(history)(queries)
        share = float(self._jump_shares(history, queries)[0]) if self.config.jump else 0.0
        walked = as_numpy(beam.entity_weights(pooling))[0]
        jumped = as_numpy(self._jumps(history, queries[:, RELATION]))[0]
        supports = []
        for answer in answers.tolist():
            paths = [path.scaled(1 - share) for path in over_all_dates(beam.paths(answer, None, pooling))]
            jump = jump_path(history, int(query[RELATION]), answer, share * float(jumped[answer]))
            supports.append(Support([*paths, jump], (1 - share) * float(walked[answer]) + jump.weight))
        return supports

    def _jump_shares(self, history: History, queries: Ints) -> Floats:
        """A subject without facts has nowhere to walk, so all of its forecast is the jump."""
        return np.where(history.has_facts(queries[:, SUBJECT]), self.config.jump, 1).astype(np.float32)

    def _jumps(self, history: History, relations: Ints) -> torch.Tensor:
        """[Q, entities]: a distribution that favours whoever has lately been the object of each relation."""
        distinct, rows = np.unique(relations, return_inverse=True)
        counts = to_device(history.object_counts(distinct, _JUMP_DECAY), self.device, torch.float32)
        counts += _JUMP_ANYWHERE * counts.sum(dim=1, keepdim=True).clamp(min=1) / self.num_entities
        return take(counts / counts.sum(dim=1, keepdim=True), rows)

    def _search(self, history: History) -> Callable[[Ints], Beam]:
        walker = self.walker(history)
        policy_for = self._policies(walker, learning=False)
        return lambda part: beam_search(
            policy_for(part), walker, part, self.config.beam, stays_on_device=True
        )

    def _walked(
        self, history: History, queries: Ints, finish: Callable[[Ints, torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """What `finish` makes of each part of the `queries`, and of its entities' weights."""
        config, search = self.config, self._search(history)
        out = torch.empty(len(queries), self.num_entities, dtype=torch.float32, device=self.device)

        def fill(rows: Ints) -> None:
            part = queries[rows]
            weights = search(part).entity_weights(config.pooling)
            put_rows(out, rows, finish(part, weights))

        # A user's own code may not bear threads.
        is_shared = (
            self._searches_side_by_side and self.device.type == "cpu" and not config.code_for_forecasts()
        )
        threads = torch.get_num_threads() if is_shared else 1
        by_subject = queries[:, SUBJECT].argsort(kind="stable")  # A policy may share work within a part.
        side_by_side(fill, search_parts(by_subject, self.walker(history), config.beam, threads), threads)
        return out


def _log_(shares: torch.Tensor) -> torch.Tensor:
    """In place. On a CPU, NumPy's is several times as fast where most are zero."""
    if not shares.is_cpu:
        return shares.log_()
    with np.errstate(divide="ignore"):
        np.log(shares.numpy(), out=shares.numpy())
    return shares
