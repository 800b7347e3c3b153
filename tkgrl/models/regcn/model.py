"""RE-GCN as a `Forecaster`. docs/regcn.md lists its departures from the paper."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from tkgrl.arrays import Floats, Ints, by_step
from tkgrl.data.attributes import name_parts
from tkgrl.data.dataset import with_inverses
from tkgrl.forecaster import Forecaster, Names
from tkgrl.graph.history import History
from tkgrl.models.regcn.config import REGCNConfig
from tkgrl.models.regcn.decoder import Decoder
from tkgrl.models.regcn.evolution import Evolution
from tkgrl.models.regcn.static import StaticGraph
from tkgrl.nn.indexing import take, values
from tkgrl.nn.view_cache import ViewCache
from tkgrl.training import Context, Optimisation, Phase, Update


class States(NamedTuple):
    entities: torch.Tensor  # As the decoders read them.
    relations: torch.Tensor
    straying: torch.Tensor  # For each entity, by how much it broke the angle constraint.


class REGCN(Forecaster):
    """Evolves every state over the latest snapshots, and decodes entities and relations from them."""

    config_class = REGCNConfig
    config: REGCNConfig

    def __init__(self, config: REGCNConfig, names: Names) -> None:
        super().__init__(config, names)
        parts = name_parts(names.entities.names) if config.static_graph else None
        self.static = StaticGraph(parts, config.width) if parts else None
        if self.static is None:
            self.entities = nn.Parameter(torch.randn(self.num_entities, config.width))
        self.evolution = Evolution(config, self.num_relations)
        self.entity_decoder, self.relation_decoder = Decoder(config), Decoder(config)
        self.cache = ViewCache[States]()

    def phases(self, context: Context) -> list[Phase]:
        config, snapshots = self.config, by_step(context.facts)
        targets = snapshots[1:] or snapshots

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            for target in rng.permutation(len(targets)):
                facts = targets[target]
                yield self.update(context.history.until(facts[0, 3]), facts, rng)

        optimisation = Optimisation(
            self.parameters(),
            config.learning_rate,
            config.weight_decay,
            decoupled_decay=False,
            max_gradient_norm=1.0,
            schedule=config.schedule,
        )
        return [Phase("model", config.epochs, len(targets), run_epoch, optimisation)]

    def score(self, history: History, queries: Ints) -> Floats:
        return values(self._entity_logits(self.cache.get(history, self._all_states), *queries.T[:2]))

    def score_relations(self, history: History, pairs: Ints) -> Floats:
        return values(self._relation_logits(self.cache.get(history, self._all_states), *pairs.T[:2]))

    def update(self, history: History, facts: Ints, rng: np.random.Generator) -> Update:
        """The loss for the snapshot `facts`, which follows `history`."""
        config, window = self.config, history.snapshots(self.config.window)
        entities, stands_for = self._sample_entities(np.concatenate([*window, facts]), rng)
        states = self.states(window, entities)
        asked = with_inverses(_renumbered(facts, entities), self.num_relations)
        subject, relation, object_, _ = asked.T
        weight, labels = (torch.as_tensor(array, device=self.device) for array in (stands_for, asked))
        losses = {
            "entity_loss": cross_entropy(
                self._entity_logits(states, subject, relation) + weight.log(), labels[:, 2]
            ),
            "relation_loss": cross_entropy(self._relation_logits(states, subject, object_), labels[:, 1]),
            "static_loss": states.straying @ weight,
        }
        loss = torch.lerp(losses["entity_loss"], losses["relation_loss"], config.relation_weight)
        loss = loss + config.static_weight * losses["static_loss"]
        return Update(loss, len(asked), {name: part.item() for name, part in losses.items()})

    def states(self, window: list[Ints], entities: Ints) -> States:
        """The states of `entities`, which are sorted and include all those of the snapshots `window`."""
        start = normalize(take(self.entities, entities) if self.static is None else self.static(entities))
        state, unit, relations, straying = start, start, self.evolution.relations, start.new_zeros(len(start))
        for number, facts in enumerate(window, 1):
            state, relations = self.evolution(state, relations, _renumbered(facts, entities))
            unit = normalize(state)
            if self.static is not None:
                least = math.cos(math.radians(min(self.config.angle * number, 90)))
                straying = straying + (least - (start * unit).sum(dim=1)).relu()
        return States(unit.tanh(), relations, straying)

    def _all_states(self, history: History) -> States:
        return self.states(history.snapshots(self.config.window), np.arange(self.num_entities))

    def _sample_entities(self, facts: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Those of `facts` and a sample of the idle others, with how many entities each stands for."""
        stands_for = np.zeros(self.num_entities, dtype=np.float32)
        stands_for[facts[:, [0, 2]]] = 1
        idle = np.flatnonzero(stands_for == 0)
        sample = rng.permutation(idle)[: self.config.idle_entities or None]
        stands_for[sample] = len(idle) / max(len(sample), 1)
        entities = np.flatnonzero(stands_for)
        return entities, stands_for[entities]

    def _entity_logits(self, states: States, subjects: Ints, relations: Ints) -> torch.Tensor:
        wanted = self.entity_decoder(take(states.entities, subjects), take(states.relations, relations))
        return wanted @ states.entities.T

    def _relation_logits(self, states: States, subjects: Ints, objects: Ints) -> torch.Tensor:
        wanted = self.relation_decoder(take(states.entities, subjects), take(states.entities, objects))
        return wanted @ states.relations.T


def _renumbered(facts: Ints, entities: Ints) -> Ints:
    """`facts` with each entity's place in the sorted `entities` for its id."""
    facts = facts.copy()
    facts[:, [0, 2]] = np.searchsorted(entities, facts[:, [0, 2]])
    return facts
