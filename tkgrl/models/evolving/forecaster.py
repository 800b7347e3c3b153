"""A forecaster whose states start afresh for each step, and evolve over the snapshots before it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize

from tkgrl.core.arrays import Ints
from tkgrl.data.attributes import name_parts
from tkgrl.data.columns import STEP, by_step
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, Names
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.models.entity_sample import EntitySample
from tkgrl.models.evolving.config import EvolvingConfig
from tkgrl.models.evolving.static import StaticGraph
from tkgrl.models.view_cache import ViewCache
from tkgrl.nn.indexing import numbers, take


class States(NamedTuple):
    entities: torch.Tensor  # As the decoders read them.
    relations: torch.Tensor
    straying: torch.Tensor  # For each entity, by how much it broke the angle constraint.


class Evolved(NamedTuple):
    """Entity states are of unit length."""

    entities: torch.Tensor
    relations: torch.Tensor
    trail: list[torch.Tensor]  # The entities after each snapshot.


class EvolvingForecaster(Forecaster):
    """A subclass writes `evolved`, `update` and its scores."""

    config: EvolvingConfig

    def __init__(self, config: EvolvingConfig, names: Names) -> None:
        super().__init__(config, names)
        parts = name_parts(names.entities.names) if config.static_graph else None
        self.static = StaticGraph(parts, config.width) if parts else None
        if self.static is None:
            self.entities = nn.Parameter(torch.randn(self.num_entities, config.width))
        self.cache = ViewCache[States]()

    def evolved(self, start: torch.Tensor, window: list[Ints]) -> Evolved:
        """From the entity states `start`, whose rows the facts of `window` name."""
        raise NotImplementedError

    def update(self, history: History, facts: Ints, rng: np.random.Generator) -> Update:
        """The loss for the snapshot `facts`, which follows `history`."""
        raise NotImplementedError

    def window(self, history: History) -> list[Ints]:
        return history.snapshots(self.config.window)

    def phases(self, context: Context) -> list[Phase]:
        config, snapshots = self.config, by_step(context.facts)
        targets = snapshots[1:] or snapshots
        weights = np.array([len(facts) for facts in targets], dtype=float) ** config.size_power
        bounds = weights.cumsum() * len(targets) / weights.sum()

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            order = rng.permutation(len(targets))
            # Evenly spaced points, so that each snapshot gets its share of the updates to within one.
            for target in bounds[:-1].searchsorted(order + rng.random()) if config.size_power else order:
                facts = targets[target]
                if 0 < config.batch_size < len(facts):
                    facts = facts[rng.permutation(len(facts))[: config.batch_size]]
                yield self.update(context.history.until(facts[0, STEP]), facts, rng)

        optimisation = Optimisation(
            self.parameters(),
            config.learning_rate,
            config.weight_decay,
            decoupled_decay=False,
            max_gradient_norm=1.0,
            schedule=config.schedule,
        )
        return [Phase("model", config.epochs, len(targets), run_epoch, optimisation)]

    def states(self, window: list[Ints], sample: EntitySample) -> States:
        """The states of the entities of `sample`, which include all those of the snapshots `window`."""
        config, ids = self.config, sample.entities
        start = normalize(take(self.entities, ids) if self.static is None else self.static(ids))
        entities, relations, trail = self.evolved(start, [sample.renumbered(facts) for facts in window])
        straying = start.new_zeros(len(start))
        for number, state in enumerate(trail if self.static else [], 1):
            least = math.cos(math.radians(min(config.angle * number, config.max_angle)))
            straying = straying + (least - (start * state).sum(dim=1)).relu()
        return States(entities.tanh(), relations, straying)

    def all_states(self, history: History) -> States:
        """Of every entity, computed once for each view."""
        return self.cache.get(
            history, lambda view: self.states(self.window(view), EntitySample.everyone(self.num_entities))
        )

    def weighed(
        self, entity_loss: torch.Tensor, relation_loss: torch.Tensor, static_loss: torch.Tensor, queries: int
    ) -> Update:
        loss = torch.lerp(entity_loss, relation_loss, self.config.relation_weight)
        parts = {"entity_loss": entity_loss, "relation_loss": relation_loss, "static_loss": static_loss}
        return Update(loss + self.config.static_weight * static_loss, queries, numbers(parts))
