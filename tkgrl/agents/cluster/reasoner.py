"""Stage 2: an R-GCN reads each clue graph, and a GRU reads them in date order."""

import numpy as np
import torch
from torch import nn

from tkgrl.agents.cluster.clues import Clues
from tkgrl.agents.cluster.config import ClusterConfig
from tkgrl.core.arrays import Ints
from tkgrl.data.columns import RELATION, SUBJECT
from tkgrl.nn.indexing import group_means, take
from tkgrl.nn.layers import block_product, dropout, xavier_parameter
from tkgrl.nn.transfers import to_device


class Reasoner(nn.Module):
    def __init__(self, config: ClusterConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        width, layers, self._dropout = config.width, range(config.graph_layers), config.dropout
        self.entities = nn.Parameter(torch.randn(num_entities, width) * 0.3)
        self.relations = nn.Parameter(torch.randn(2 * num_relations, width) * 0.3)
        self.blocks = nn.ParameterList(torch.randn(2 * num_relations, 2, 2, width // 2) * 0.5 for _ in layers)
        self.loops = nn.ParameterList(xavier_parameter(width, width) for _ in layers)
        self.cell = nn.GRUCell(3 * width, width)
        self.output = nn.Linear(width, num_entities)

    def forward(self, queries: Ints, clues: Clues) -> torch.Tensor:
        """Logits [Q, entities]. A query without clues takes one step, on an empty graph."""
        rate, count = self._dropout * self.training, len(queries)
        graphs, pooled = self._read_graphs(clues, count)
        asked = torch.cat(
            [
                dropout(take(self.entities, queries[:, SUBJECT]), rate),
                take(self.relations, queries[:, RELATION]),
            ],
            dim=1,
        )
        state = pooled.new_zeros(count, pooled.shape[1])
        sizes = np.bincount(graphs // count).tolist()
        by_age = zip(np.split(graphs % count, np.cumsum(sizes)[:-1]), pooled.split(sizes), strict=True)
        for rows, summaries in reversed(list(by_age)):
            after = self.cell(torch.cat([take(asked, rows), summaries], dim=1), take(state, rows))
            state = state.index_copy(0, to_device(rows, state.device), after)
        return self.output(dropout(state, rate))

    def _read_graphs(self, clues: Clues, count: int) -> tuple[Ints, torch.Tensor]:
        """Each graph as `age * count + query`, in order, and the mean of its nodes' last states."""
        graph, size = clues.age * count + clues.query, len(self.entities)
        nodes, targets = np.unique(graph * size + clues.target, return_inverse=True)
        sources = np.searchsorted(nodes, graph * size + clues.source)
        state = take(self.entities, nodes % size)
        for blocks, loop in zip(self.blocks, self.loops, strict=True):
            messages = block_product(take(state, sources), take(blocks, clues.relation))
            state = group_means(messages, targets, len(nodes)).addmm_(state, loop).relu_()
        graphs = np.union1d(graph, np.arange(count))
        return graphs, group_means(state, np.searchsorted(graphs, nodes // size), len(graphs))
