"""A user's policy on Gymnasium observations: the `Agent` that holds one, and the beam search over it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.plugins import code_name
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.beam import beam_search, search_parts
from tkgrl.agents.config import AgentConfig
from tkgrl.agents.observing import ObservationPolicy, PolicyOnObservations, legal_log_policy
from tkgrl.agents.replaying import NetworkFor
from tkgrl.agents.stepping import SteppingAgent
from tkgrl.algorithms.policy import Decision, Policy
from tkgrl.data.graph.history import History
from tkgrl.envs.observations import Observation, legal_actions
from tkgrl.envs.walk import Walker
from tkgrl.interfaces.searching import SearchLimits, beam_limits


@dataclass(frozen=True)
class BeamScorer:
    """Scores an entity by the summed probability of the beam's walks that end on it."""

    policy: ObservationPolicy
    walker: Walker  # For its rules and features. Each call brings its own history.
    width: int

    @torch.no_grad()
    def __call__(self, history: History, queries: Ints) -> Floats:
        walker = replace(self.walker, history=history)
        beams = (
            beam_search(PolicyOnObservations(self.policy, walker, part), walker, part, self.width)
            for part in search_parts(queries, walker, self.width)
        )
        return np.concatenate([as_numpy(beam.entity_weights("sum")) for beam in beams])

    def search_limits(self) -> SearchLimits:
        return beam_limits(self.walker.rules)

    def walks_reach(self, history: History, queries: Ints) -> Bools:
        return self(history, queries) > 0


class Agent(SteppingAgent):
    """A forecaster that is only a policy. A subclass writes `logits`, and `value` for actor-critic and PPO.

    Any algorithm and reward can then train it, and it forecasts by a beam search whose walks are evidence.
    """

    config_class = AgentConfig

    def logits(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        """[batch, actions], for an `observation` of walks at the same hop. Masked ones are ignored."""
        raise NotImplementedError

    def value(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        """[batch]: the return that each walk of `observation` can expect from here."""
        raise NotImplementedError

    @classmethod
    def _has_values(cls) -> bool:
        return cls.value is not Agent.value

    def _tensors(self, observation: Any) -> Any:
        if isinstance(observation, Mapping):  # A wrapper may have added a dict of its own.
            return {key: self._tensors(part) for key, part in observation.items()}
        return torch.as_tensor(observation, device=self.device)

    def _bare_policy(self, network_for: NetworkFor, walker: Walker, queries: Ints) -> Policy:
        logits = wraps(self.logits)(lambda observation: self.logits(self._tensors(observation)))
        return PolicyOnObservations(logits, walker, queries, self.device)

    def _decide(self, observation: Observation, network_for: NetworkFor | None = None) -> Decision:
        legal = legal_actions(observation)
        tensors = self._tensors(observation)
        value = None
        log_policy = legal_log_policy(self.logits, self.logits(tensors), legal, self.device)
        if self.config.value_function and network_for is None:  # A forecast needs no values.
            value = self.value(tensors)
            if not (
                isinstance(value, torch.Tensor) and value.shape == (len(legal),) and value.isfinite().all()
            ):
                raise UserError(
                    f"{code_name(self.value)} must return a tensor of one finite number for each walk."
                )
        offsets = np.append(0, legal.sum(axis=1).cumsum())
        return Decision(log_policy, offsets, np.arange(len(legal)), legal.nonzero()[1], value)
