"""What TITer, CluSTeR and a user's `Agent` share: their policy sees one observation wherever it acts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Floats, Ints, items_of
from tkgrl._utils.plugins import code_name
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.feature_reader import FeatureReader, PolicyWithFeatures
from tkgrl.agents.observing import PolicyWithinWrappers
from tkgrl.agents.replaying import Network, NetworkFor, replayed_decision
from tkgrl.agents.walking_config import Code, WalkingConfig
from tkgrl.algorithms.policy import Decision, Policy
from tkgrl.data.graph.history import History
from tkgrl.envs.features import Features
from tkgrl.envs.observations import Observation
from tkgrl.envs.training_env import Wrapper, training_environment
from tkgrl.envs.walk import Walker, WalkRules
from tkgrl.envs.wrapped import Wrapping
from tkgrl.interfaces.forecaster import Forecaster, Names

_WALKS_WRAPPED_AT_ONCE = 512


@dataclass(frozen=True)
class _Outside:
    """The `code` that a user has named, and the `training_facts` of the environment that it is shown."""

    code: Code = field(default_factory=dict)
    training_facts: Ints = field(default_factory=lambda: np.empty((0, 4), dtype=np.int64))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # A copy of the agent shares the user's objects, which may not allow copies.


class WalkingAgent(Forecaster):
    """A subclass supplies its network. Here the offer, the features and the wrappers are put around that."""

    reads_background = True
    config: WalkingConfig

    def __init__(self, config: WalkingConfig, names: Names) -> None:
        super().__init__(config, names)
        self._outside = _Outside()
        self._features = dict[int, Features]()

    def take_code(self, code: Code, training_facts: Ints) -> None:
        self._outside = _Outside(code, training_facts)

    def outside_code(self) -> list[Any]:
        """All that it forecasts with, each under the name that its config has, as `load_run` takes them."""
        return [
            each if code_name(each) == name else name
            for key, names in self.config.code_for_forecasts().items()
            for name, each in zip(names, self._outside.code[key], strict=True)
        ]

    def walk_rules(self) -> WalkRules:
        return self.config.rules_with(self._outside.code)

    def walker(self, history: History) -> Walker:
        """How it walks over `history`."""
        config = self.config
        if config.features and self.num_entities not in self._features:  # Newer events may have added some.
            functions = config.feature_functions(self._outside.code, self.names)
            self._features = {self.num_entities: Features(functions, config.feature_count)}
        return Walker(history, self.walk_rules(), self._features.get(self.num_entities))

    def wrappers_for(self, learning: bool) -> list[Wrapper]:
        """Those that apply while it is `learning`, or else when it forecasts."""
        return self._outside.code.get("wrappers", []) if learning or self.config.wrap_forecasts else []

    def step_logits(self, observation: Observation) -> Floats:
        """[batch, actions], for padded observations at one hop. A masked action has minus infinity."""
        decision = self._decide(observation, self._forecasting_networks(None))
        assert decision.slots is not None
        rows, items = items_of(decision.offsets[decision.states], decision.offsets[decision.states + 1])
        logits = np.full(np.shape(observation["mask"]), -np.inf, dtype=np.float32)
        logits[rows, decision.slots[items]] = as_numpy(decision.log_policy)[items]
        return logits

    def _policies(self, walker: Walker, learning: bool) -> Callable[[Ints], Policy]:
        """From a batch of queries to the policy for them, as it acts on the walk core."""
        network_for = self._learning_policy if learning else self._forecasting_networks(walker.history)
        if not (wrappers := self.wrappers_for(learning)):
            return partial(self._bare_policy, network_for, walker)
        size, actor = _WALKS_WRAPPED_AT_ONCE, partial(self._decide, network_for=network_for)
        envs: VectorEnv = training_environment(
            size, self.names, self._outside.training_facts, walker, wrappers
        )
        return partial(PolicyWithinWrappers, actor, Wrapping(envs), size, walker)

    def _bare_policy(self, network_for: NetworkFor, walker: Walker, queries: Ints) -> Policy:
        if (reader := self._feature_reader) is None:
            return network_for(queries)
        return PolicyWithFeatures(network_for(queries), reader, walker.features_of)

    def _decide(self, observation: Observation, network_for: NetworkFor | None = None) -> Decision:
        """The policy over observations: by default as it learns."""
        stay = 2 * self.num_relations
        return replayed_decision(
            network_for or self._learning_policy, self._feature_reader, stay, observation
        )

    @property
    def _feature_reader(self) -> FeatureReader | None:
        return None

    def _learning_policy(self, queries: Ints) -> Network:
        """Its network for one batch of training `queries`."""
        raise NotImplementedError

    def _forecasting_networks(self, history: History | None) -> NetworkFor:
        """The same for queries that follow `history`, if that is known."""
        return self._learning_policy
