"""The base class of an agent whose policy is one's own."""

from functools import wraps

import numpy as np
import torch

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.plugins import code_name
from tkgrl.agents.config import AgentConfig
from tkgrl.agents.observing import PolicyOnObservations, legal_log_policy
from tkgrl.agents.stepping import SteppingAgent
from tkgrl.algorithms.policy import Decision, Policy
from tkgrl.envs.observations import Observation, legal_actions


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
