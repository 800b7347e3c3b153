"""A user's policy on Gymnasium observations: the `Agent` that holds one, and the beam search over it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name
from tkgrl._utils.tensors import as_numpy, take
from tkgrl.agents.beam import beam_search, search_parts
from tkgrl.agents.config import AgentConfig
from tkgrl.agents.stepping import SteppingAgent
from tkgrl.algorithms.policy import Decision, Policy
from tkgrl.data.graph.history import History
from tkgrl.envs.observations import Observation, action_masks, last_hops, legal_actions, observed
from tkgrl.envs.walk import Actions, Walker, WalkRules, Walks
from tkgrl.interfaces.searching import SearchLimits, beam_limits

# From a batch of observations to logits [batch, actions], as an array or a tensor. Masked ones are ignored.
ObservationPolicy = Callable[[Observation], Any]


def legal_log_policy(policy: Any, returned: Any, legal: Bools, device: torch.device | str) -> torch.Tensor:
    """The log-probabilities of the `legal` [batch, actions] actions, from what `policy` `returned`."""
    try:
        logits = torch.as_tensor(returned, dtype=torch.float32, device=device)
    except (TypeError, ValueError):
        raise UserError(
            f"The policy {code_name(policy)} must return logits, not {quoted(returned)}."
        ) from None
    if logits.shape != legal.shape:
        shapes = f"{list(legal.shape)}, not {list(logits.shape)}"
        raise UserError(f"The policy {code_name(policy)} must return logits of shape {shapes}.")
    mask = torch.as_tensor(legal, device=device)
    log_policy = take(logits.masked_fill(~mask, -np.inf).log_softmax(dim=1).flatten(), np.flatnonzero(legal))
    # Minus infinity rules an action out, which a beam search can follow and a gradient cannot.
    if not (log_policy.isfinite().all() if log_policy.requires_grad else not log_policy.isnan().any()):
        raise UserError(f"The policy {code_name(policy)} returned NaN or infinity for a legal action.")
    return log_policy


class PolicyOnObservations:
    """A `Policy` for one batch of queries. It keeps the paths that the environment would have kept."""

    def __init__(
        self, policy: ObservationPolicy, queries: Ints, rules: WalkRules, device: torch.device | str = "cpu"
    ) -> None:
        self._device = device
        self._policy, self._queries, self._slots = policy, queries, rules.most_actions
        self._paths = np.zeros((len(queries), rules.hops, 3), dtype=np.int64)

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        if not len(walks.hop):
            return torch.zeros(0, device=self._device)
        hop = walks.hop[0]
        self._paths = self._paths[walks.parent if hop else walks.query]
        if hop:
            self._paths[:, hop - 1] = last_hops(walks)
        observation = observed(self._queries[walks.query], walks, self._paths, actions, self._slots)
        legal = action_masks(actions, self._slots)
        return legal_log_policy(self._policy, self._policy(observation), legal, self._device)


@dataclass(frozen=True)
class BeamScorer:
    """Scores an entity by the summed probability of the beam's walks that end on it."""

    policy: ObservationPolicy
    rules: WalkRules
    width: int

    @torch.no_grad()
    def __call__(self, history: History, queries: Ints) -> Floats:
        beams = (
            beam_search(
                PolicyOnObservations(self.policy, part, self.rules),
                Walker(history, self.rules),
                part,
                self.width,
            )
            for part in search_parts(queries, self.rules, self.width)
        )
        return np.concatenate([as_numpy(beam.entity_weights("sum")) for beam in beams])

    def search_limits(self) -> SearchLimits:
        return beam_limits(self.rules)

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

    def _tensors(self, observation: Observation) -> dict[str, torch.Tensor]:
        return {key: torch.as_tensor(part, device=self.device) for key, part in observation.items()}

    def _learning_policy(self, queries: Ints) -> Policy:
        logits = wraps(self.logits)(lambda observation: self.logits(self._tensors(observation)))
        return PolicyOnObservations(logits, queries, self.config.rules, self.device)

    def _decide(self, observation: Observation) -> Decision:
        tensors = self._tensors(observation)
        legal = legal_actions(observation)
        value = None
        log_policy = legal_log_policy(self.logits, self.logits(tensors), legal, self.device)
        if self.config.value_function:
            value = self.value(tensors)
            if not (
                isinstance(value, torch.Tensor) and value.shape == (len(legal),) and value.isfinite().all()
            ):
                raise UserError(
                    f"{code_name(self.value)} must return a tensor of one finite number for each walk."
                )
        offsets = np.append(0, legal.sum(axis=1).cumsum())
        return Decision(log_policy, offsets, np.arange(len(legal)), legal.nonzero()[1], value)
