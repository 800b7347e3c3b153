"""How one snapshot moves the states of all relations, and what each entity hears in it."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import leaky_relu, normalize

from tkgrl.core.arrays import Ints
from tkgrl.data.columns import ENDS
from tkgrl.data.dataset import with_inverses
from tkgrl.models.evolving.config import EvolvingConfig
from tkgrl.models.evolving.static import SLOPE
from tkgrl.nn.indexing import group_means, take
from tkgrl.nn.layers import dropout, xavier_parameter
from tkgrl.nn.transfers import to_device


class SnapshotUnit(nn.Module):
    """The entity ids of a snapshot `facts` [F, 4] are rows of `entities`. Matrices are [inputs, outputs]."""

    def __init__(self, config: EvolvingConfig, num_relations: int) -> None:
        super().__init__()
        width, self._dropout, self._num_relations = config.width, config.dropout, num_relations
        self.relations = nn.Parameter(nn.init.xavier_normal_(torch.empty(2 * num_relations, width)))
        self.relation_cell = nn.GRUCell(2 * width, width)
        self.from_edges, self.active_loops, self.idle_loops = (
            nn.ParameterList(xavier_parameter(width, width) for _ in range(config.layers)) for _ in range(3)
        )

    def messages(self, layer: int, subjects: torch.Tensor, relations: torch.Tensor) -> torch.Tensor:
        """What each edge tells its object."""
        return subjects + relations

    def relation_inputs(self, entities: torch.Tensor, facts: Ints) -> torch.Tensor:
        """Each relation's embedding, beside the mean of the distinct entities at either end of its facts."""
        cells = np.unique(facts[:, 1:2] * len(entities) + facts[:, ENDS])
        touching, touched = np.divmod(cells, len(entities))
        pooled = group_means(take(entities, touched), touching, self._num_relations).repeat(2, 1)
        return torch.cat([self.relations, pooled], dim=1)

    def convolved(self, entities: torch.Tensor, relations: torch.Tensor, facts: Ints) -> torch.Tensor:
        """The output of the graph layers, in rows of unit length."""
        subject, relation, object_, _ = with_inverses(facts, self._num_relations).T
        active, targets = np.unique(object_, return_inverse=True)
        moved, rows = entities, to_device(active, entities.device)
        by_relation, sources = take(relations, relation), np.searchsorted(active, subject)
        for layer, (from_edges, active_loop, idle_loop) in enumerate(
            zip(self.from_edges, self.active_loops, self.idle_loops, strict=True)
        ):
            own = take(moved, active)
            heard = group_means(self.messages(layer, take(own, sources), by_relation), targets, len(active))
            moved = (moved @ idle_loop).index_copy_(0, rows, heard @ from_edges + own @ active_loop)
            moved = dropout(leaky_relu(moved, SLOPE), self._dropout * self.training)
        return normalize(moved)
