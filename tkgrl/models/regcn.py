"""RE-GCN. docs/regcn.md lists its departures from the paper."""

from typing import ClassVar

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from tkgrl._utils.arrays import Ints
from tkgrl._utils.layers import xavier_parameter
from tkgrl._utils.tensors import Scores, as_scores, take, to_device
from tkgrl.data.columns import (
    OBJECT,
    RELATION,
)
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.interfaces.forecaster import Names, Space
from tkgrl.interfaces.training import Update
from tkgrl.models.entity_sample import EntitySample, ends
from tkgrl.models.evolving import Decoder, Evolved, EvolvingConfig, EvolvingForecaster, SnapshotUnit, States


class Evolution(SnapshotUnit):
    """A gate decides how far each entity moves towards what it heard."""

    def __init__(self, config: EvolvingConfig, num_relations: int) -> None:
        super().__init__(config, num_relations)
        self.gate = xavier_parameter(config.width, config.width)
        self.gate_bias = nn.Parameter(torch.zeros(config.width))

    def forward(self, start: torch.Tensor, window: list[Ints]) -> Evolved:
        entities, trail = start, []
        relations: torch.Tensor = self.relations
        for facts in window:
            relations = normalize(self.relation_cell(self.relation_inputs(entities, facts), relations))
            gate = torch.addmm(self.gate_bias, entities, self.gate).sigmoid_()
            entities = torch.lerp(entities, self.convolved(entities, relations, facts), gate)
            trail.append(normalize(entities))
        return Evolved([start, *trail][-1], relations, trail)


class REGCN(EvolvingForecaster):
    """Evolves every state over the latest snapshots, and decodes entities and relations from them."""

    config_class = EvolvingConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "width": [64, 128, 200],
        "layers": [1, 2],
        "dropout": (0, 0.5),
        "window": [1, 2, 3, 6],
    }

    def __init__(self, config: EvolvingConfig, names: Names) -> None:
        super().__init__(config, names)
        self.evolution = Evolution(config, self.num_relations)
        self.entity_decoder = Decoder(config)
        self.relation_decoder = Decoder(config)

    def evolved(self, start: torch.Tensor, window: list[Ints]) -> Evolved:
        return self.evolution(start, window)

    def score(self, history: History, queries: Ints) -> Scores:
        return as_scores(self._entity_logits(self.all_states(history), *queries.T[:2]))

    def score_relations(self, history: History, pairs: Ints) -> Scores:
        return as_scores(self._relation_logits(self.all_states(history), *pairs.T[:2]))

    def update(self, history: History, facts: Ints, rng: np.random.Generator) -> Update:
        window = self.window(history)
        sample = EntitySample.drawn(ends([*window, facts]), self.config.idle_entities, self.num_entities, rng)
        states = self.states(window, sample)
        directed = with_inverses(sample.renumbered(facts), self.num_relations)
        subject, relation, object_, _ = directed.T
        weight, labels = (to_device(array, self.device) for array in (sample.stands_for, directed))
        return self.weighed(
            cross_entropy(self._entity_logits(states, subject, relation) + weight.log(), labels[:, OBJECT]),
            cross_entropy(self._relation_logits(states, subject, object_), labels[:, RELATION]),
            states.straying @ weight,
            len(directed),
        )

    def _entity_logits(self, states: States, subjects: Ints, relations: Ints) -> torch.Tensor:
        query_vectors = self.entity_decoder(
            take(states.entities, subjects), take(states.relations, relations)
        )
        return query_vectors @ states.entities.T

    def _relation_logits(self, states: States, subjects: Ints, objects: Ints) -> torch.Tensor:
        query_vectors = self.relation_decoder(take(states.entities, subjects), take(states.entities, objects))
        return query_vectors @ states.relations.T
