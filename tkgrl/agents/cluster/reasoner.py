"""Stage 2: a beam's paths become dated clue graphs, an R-GCN reads each, and a GRU reads them in order."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Ints, owners, run_starts, unique_rows
from tkgrl._utils.layers import block_product, dropout, xavier_parameter
from tkgrl._utils.tensors import as_numpy, group_means, take, to_device
from tkgrl.agents.beam import Beam, randomised_top
from tkgrl.agents.cluster.config import ClusterConfig
from tkgrl.data.columns import RELATION, SUBJECT


class Clues(NamedTuple):
    """The edges of all graphs of a batch, inverses included, each once."""

    query: Ints
    gap: Ints
    source: Ints
    relation: Ints
    target: Ints
    age: Ints  # Of its graph among the query's: 0 for the latest.


def choose_paths(
    beam: Beam, width: int, distinct: bool, greedy_share: float = 1.0, rng: np.random.Generator | None = None
) -> Ints:
    """The last actions of the `width` paths that each query keeps.

    If `distinct`, the repeats of a walk's last fact compete as the latest of them, with their summed chance.
    """
    walks, actions = beam.levels[-1], beam.actions
    walk = owners(actions.offsets)
    pool = beam.possible(np.arange(len(walk)))
    chances = (as_numpy(beam.policy) * np.exp(beam.log_reach)[walk])[pool]
    if distinct:
        pairs = walk * (beam.walker.stay + 1) + actions.relation
        codes = pairs * beam.walker.history.num_entities + actions.entity
        _, latest, groups = np.unique(codes[pool], return_index=True, return_inverse=True)
        latest.sort()
        pool, chances = pool[latest], np.bincount(groups, chances)[groups[latest]].astype(np.float32)
    offsets = np.searchsorted(pool, actions.offsets)
    return pool[randomised_top(offsets, walks, chances, width, greedy_share, rng)]


def clue_graphs(beam: Beam, chosen: Ints, graphs: int) -> Clues:
    """The facts on the paths that end with the actions `chosen`, at each query's latest `graphs` dates."""
    walker, crossed = beam.walker, []
    walks = walker.step(beam.levels[-1], beam.actions, chosen)
    half = walker.history.num_relations
    for level in reversed(beam.levels):
        moved = walks.take(walks.relation != walker.stay)
        earlier = level.take(walks.parent)
        start = level.entity[moved.parent]
        crossed.append(np.stack([moved.query, moved.gap, start, moved.relation, moved.entity], axis=1))
        inverse = (moved.relation + half) % (2 * half)
        crossed.append(np.stack([moved.query, moved.gap, moved.entity, inverse, start], axis=1))
        walks = earlier
    edges = unique_rows(np.concatenate(crossed))[0]
    starts = run_starts(edges[:, SUBJECT], edges[:, RELATION])
    owner = edges[starts, SUBJECT]
    age = np.repeat(
        np.arange(len(starts)) - np.searchsorted(owner, owner), np.diff(starts, append=len(edges))
    )
    return Clues(*np.column_stack([edges, age])[age < graphs].T)


class Reasoner(nn.Module):
    """An R-GCN reads each clue graph, and a GRU reads them in date order."""

    def __init__(self, config: ClusterConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        width = config.width
        layers = range(config.graph_layers)
        self._dropout = config.dropout
        self.entities = nn.Parameter(torch.randn(num_entities, width) * 0.3)
        self.relations = nn.Parameter(torch.randn(2 * num_relations, width) * 0.3)
        self.blocks = nn.ParameterList(torch.randn(2 * num_relations, 2, 2, width // 2) * 0.5 for _ in layers)
        self.loops = nn.ParameterList(xavier_parameter(width, width) for _ in layers)
        self.cell = nn.GRUCell(3 * width, width)
        self.output = nn.Linear(width, num_entities)

    def forward(self, queries: Ints, clues: Clues) -> torch.Tensor:
        """Logits [Q, entities]. A query without clues takes one step, on an empty graph."""
        rate = self._dropout if self.training else 0.0
        count = len(queries)
        graphs, pooled = self._read_graphs(clues, count)
        query_vectors = torch.cat(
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
            after = self.cell(torch.cat([take(query_vectors, rows), summaries], dim=1), take(state, rows))
            state = state.index_copy(0, to_device(rows, state.device), after)
        return self.output(dropout(state, rate))

    def _read_graphs(self, clues: Clues, count: int) -> tuple[Ints, torch.Tensor]:
        """Each graph as `age * count + query`, in order, and the mean of its nodes' last states."""
        graph = clues.age * count + clues.query
        size = len(self.entities)
        nodes, targets = np.unique(graph * size + clues.target, return_inverse=True)
        sources = np.searchsorted(nodes, graph * size + clues.source)
        state = take(self.entities, nodes % size)
        for blocks, loop in zip(self.blocks, self.loops, strict=True):
            messages = block_product(take(state, sources), take(blocks, clues.relation))
            state = group_means(messages, targets, len(nodes)).addmm_(state, loop).relu_()
        graphs = np.union1d(graph, np.arange(count))
        return graphs, group_means(state, np.searchsorted(graphs, nodes // size), len(graphs))
