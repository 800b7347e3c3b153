"""TITer as a `Forecaster`. docs/titer.md lists its departures from the paper."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import torch

from tkgrl._kernels.compiling import fuses
from tkgrl._utils.arrays import Ints, ragged_rows, run_starts, unique_rows
from tkgrl._utils.layers import TimeCode
from tkgrl._utils.tensors import as_numpy, take
from tkgrl.agents.stepping import SteppingAgent
from tkgrl.agents.titer._fused.policy import FusedPolicy
from tkgrl.agents.titer.config import TiterConfig
from tkgrl.agents.titer.inductive import InductiveMean
from tkgrl.agents.titer.network import TiterNetwork
from tkgrl.agents.titer.policy import TiterPolicy
from tkgrl.algorithms.policy import Decision, Policy
from tkgrl.data.columns import RELATION, SUBJECT
from tkgrl.data.graph.history import History, Windows
from tkgrl.envs.observations import Observation, offered_actions
from tkgrl.envs.walk import start_walks
from tkgrl.interfaces.forecaster import Names, Space
from tkgrl.interfaces.growth import Growth
from tkgrl.interfaces.training import Context, Phase, Update


class Titer(SteppingAgent):
    """Walks from the subject over dated facts, and answers with where its walks end."""

    config_class = TiterConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "hops": [1, 2, 3],
        "rollouts": [16, 32, 64],
        "wanted_dropout": (0, 0.6),
        "subject_dropout": (0, 0.6),
        "jump": (0.005, 0.3),
    }
    config: TiterConfig
    _takes_ragged = _searches_side_by_side = True

    def __init__(self, config: TiterConfig, names: Names) -> None:
        super().__init__(config, names)
        ticks = 24 if names.timeline.unit == "day" else 1  # The authors count ICEWS in hours.
        self.network = TiterNetwork(config, self.num_entities, self.num_relations, ticks)
        self.inductive = InductiveMean(
            self.num_entities, self.num_relations, config.entity_width, config.inductive_keep
        )

    def phases(self, context: Context) -> list[Phase]:
        [phase] = super().phases(context)
        known = context.history.all_facts()
        self.inductive.fit(known, self.network.entities)

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            yield from phase.run_epoch(epoch, rng)
            self.inductive.fit(known, self.network.entities)

        return [replace(phase, run_epoch=run_epoch)]

    def grown(self, growth: Growth) -> Self:
        model = growth.copied(self)
        growth.add_entities(model.network, "entities")
        growth.add_entities(model.inductive, "trained", False)
        growth.add_relations(model.network, "relations")
        growth.add_relations(model.inductive, "means")
        return model

    @classmethod
    def _has_values(cls) -> bool:
        return True

    def _learned_parameters(self) -> Iterator[torch.nn.Parameter]:
        return self.network.parameters()

    @property
    def _is_fused(self) -> bool:
        return fuses(self.network.entities) and type(self.network.time_code) is TimeCode

    def _learning_policy(self, queries: Ints) -> FusedPolicy | TiterPolicy:
        if self._is_fused:
            return FusedPolicy(self.network, queries)
        return TiterPolicy(self.network, self.network.entities, queries[:, SUBJECT], queries[:, RELATION])

    def _forecasting_policies(self, history: History) -> Callable[[Ints], Policy]:
        if not self.config.inductive_mean:
            return self._learning_policy
        table = self.inductive.table(history, self.network.entities)

        def policy_for(queries: Ints) -> Policy:
            subjects = queries[:, SUBJECT]
            relations = queries[:, RELATION]
            embeddings = self.inductive.subjects(queries, table)
            if not self._is_fused:
                return TiterPolicy(self.network, table, embeddings, relations)
            # An untrained subject's embedding depends on the relation asked.
            is_trained = as_numpy(self.inductive.trained)[subjects]
            alike = np.where(is_trained, subjects, subjects + self.num_entities * (1 + relations))
            return FusedPolicy(self.network, np.column_stack([alike, queries[:, 1:]]), table, embeddings)

        return policy_for

    def _decide(self, observation: Observation) -> Decision:
        """Replays each path through the LSTM. Environments with the same query and path are computed once."""
        actions, slots = offered_actions(observation)
        hops = int(observation["hop"][0, 0])
        query = observation["query"]
        path = observation["path"]
        everyone = np.arange(len(observation["hop"]))
        heads = run_starts(*query.T)  # One environment for each distinct state, and then each one's state.
        states: Ints = np.searchsorted(heads, everyone, side="right") - 1
        query_rows = states
        policy = self._learning_policy(query[heads])
        walks = start_walks(query[heads], 2 * self.num_relations)
        for hop in range(hops):
            policy.follow(walks)
            parents, (relation, entity, gap) = states, path[:, hop].T
            _, states = unique_rows(np.column_stack([parents, path[:, hop]]))
            heads = np.empty(states.max() + 1, dtype=np.int64)
            heads[states] = everyone
            walks = walks.take(parents[heads])._replace(
                query=query_rows[heads],
                relation=relation[heads],
                entity=entity[heads],
                gap=gap[heads],
                parent=parents[heads],
            )
        if slots is not None:  # A wrapper may have offered different actions in the same state.
            walks, states = walks.take(states), everyone
        elif len(heads) < len(everyone) or hops:
            offsets, rows = ragged_rows(actions.offsets, heads)
            actions = Windows(offsets, *(column[rows] for column in actions[1:]))
        log_policy, value = policy(walks, actions), policy.value()
        return Decision(
            log_policy, actions.offsets, states, slots, None if value is None else take(value, states)
        )
