"""The evolution unit: one snapshot moves the states of all relations and entities."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import leaky_relu, normalize

from tkgrl.arrays import Ints
from tkgrl.data.dataset import with_inverses
from tkgrl.models.regcn.config import REGCNConfig
from tkgrl.models.regcn.static import SLOPE
from tkgrl.nn.indexing import group_means, take
from tkgrl.nn.layers import dropout, xavier_parameter


class Evolution(nn.Module):
    """Matrices are stored [inputs, outputs]."""

    def __init__(self, config: REGCNConfig, num_relations: int) -> None:
        super().__init__()
        width, self._dropout = config.width, config.dropout
        self.relations = nn.Parameter(nn.init.xavier_normal_(torch.empty(2 * num_relations, width)))
        self.relation_cell = nn.GRUCell(2 * width, width)
        self.from_edges, self.active_loops, self.idle_loops = (
            nn.ParameterList(xavier_parameter(width, width) for _ in range(config.layers)) for _ in range(3)
        )
        self.gate, self.gate_bias = xavier_parameter(width, width), nn.Parameter(torch.zeros(width))

    def forward(
        self, entities: torch.Tensor, relations: torch.Tensor, facts: Ints
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The states after the snapshot `facts` [F, 4], whose entity ids are rows of `entities`."""
        half = len(relations) // 2
        subject, relation, object_, _ = with_inverses(facts, half).T
        touching, touched = np.divmod(np.unique(relation % half * len(entities) + subject), len(entities))
        pooled = group_means(take(entities, touched), touching, half).repeat(2, 1)
        relations = normalize(self.relation_cell(torch.cat([self.relations, pooled], dim=1), relations))

        active, targets = np.unique(object_, return_inverse=True)
        moved, rows = entities, torch.as_tensor(active, device=entities.device)
        by_relation, sources = take(relations, relation), np.searchsorted(active, subject)
        for from_edges, active_loop, idle_loop in zip(
            self.from_edges, self.active_loops, self.idle_loops, strict=True
        ):
            own = take(moved, active)
            heard = group_means(take(own, sources) + by_relation, targets, len(active))
            moved = (moved @ idle_loop).index_copy_(0, rows, heard @ from_edges + own @ active_loop)
            moved = dropout(leaky_relu(moved, SLOPE), self._dropout * self.training)
        gate = torch.addmm(self.gate_bias, entities, self.gate).sigmoid_()
        return torch.lerp(entities, normalize(moved), gate), relations
