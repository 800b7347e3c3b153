"""TITer as a `Forecaster`. docs/titer.md lists its departures from the paper."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import ClassVar, Self

import numpy as np
import torch

from tkgrl._kernels.compiling import fuses
from tkgrl._utils.arrays import Ints
from tkgrl._utils.layers import TimeCode
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.feature_reader import FeatureReader
from tkgrl.agents.replaying import Network, NetworkFor
from tkgrl.agents.stepping import SteppingAgent
from tkgrl.agents.titer._fused.policy import FusedPolicy
from tkgrl.agents.titer.config import TiterConfig
from tkgrl.agents.titer.inductive import InductiveMean
from tkgrl.agents.titer.network import TiterNetwork
from tkgrl.agents.titer.policy import TiterPolicy
from tkgrl.data.columns import RELATION, SUBJECT
from tkgrl.data.graph.history import History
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
        self.reader = FeatureReader.of(config, self.num_relations)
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
        if model.reader:
            growth.add_relations(model.reader, "by_relation")
        return model

    @classmethod
    def _has_values(cls) -> bool:
        return True

    def _learned_parameters(self) -> Iterator[torch.nn.Parameter]:
        return chain(self.network.parameters(), self.reader.parameters() if self.reader else ())

    @property
    def _feature_reader(self) -> FeatureReader | None:
        return self.reader

    @property
    def _is_fused(self) -> bool:
        return fuses(self.network.entities) and type(self.network.time_code) is TimeCode

    def _learning_policy(self, queries: Ints) -> FusedPolicy | TiterPolicy:
        if self._is_fused:
            return FusedPolicy(self.network, queries)
        return TiterPolicy(self.network, self.network.entities, queries[:, SUBJECT], queries[:, RELATION])

    def _forecasting_networks(self, history: History | None) -> NetworkFor:
        if not self.config.inductive_mean:
            return self._learning_policy
        entities = self.network.entities
        table = entities if history is None else self.inductive.table(history, entities)

        def policy_for(queries: Ints) -> Network:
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
