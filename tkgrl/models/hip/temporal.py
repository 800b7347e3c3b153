"""Temporal passing: attention over each entity's states, and a GRU over each pair's relations."""

import math

import numpy as np
import torch
from torch import nn

from tkgrl.core.arrays import Ints, unique_rows
from tkgrl.graph.history import History
from tkgrl.models.hip.config import HIPConfig
from tkgrl.models.hip.structure import normal_parameter
from tkgrl.nn.indexing import take
from tkgrl.nn.transfers import to_device


class Temporal(nn.Module):
    def __init__(self, config: HIPConfig, num_relations: int) -> None:
        super().__init__()
        width, self._window = config.width, config.window
        self.query, self.key, self.value = (normal_parameter(width, width) for _ in range(3))
        self.pair_cell, self.output = nn.GRUCell(width, width), nn.Linear(3 * width, 2 * num_relations)

    def forward(
        self, history: History, pairs: Ints, rows: Ints, states: list[torch.Tensor], relations: torch.Tensor
    ) -> torch.Tensor:
        """Logits over relations for `pairs` [Q, 2] of entities, which are the `rows` of `states`."""
        distinct, places = np.unique(rows, return_inverse=True)
        attended = self.attended(torch.stack([take(state, distinct) for state in states], dim=1))
        subjects, objects = (take(attended, side) for side in places.reshape(-1, 2).T)
        return self.output(torch.cat([subjects, self.pair_states(history, pairs, relations), objects], dim=1))

    def attended(self, trails: torch.Tensor) -> torch.Tensor:
        """Causal self-attention over `trails` [entities, snapshots, width]: the last row, which sees all."""
        probe = trails[:, -1] @ self.query @ self.key.T / math.sqrt(len(self.key))
        weights = torch.linalg.vecdot(trails, probe[:, None]).softmax(dim=1)
        return (trails * weights[:, :, None]).sum(dim=1) @ self.value

    def pair_states(self, history: History, pairs: Ints, relations: torch.Tensor) -> torch.Tensor:
        """The GRU's state after the latest relations of each pair, or zero if it has none."""
        distinct, places = unique_rows(pairs)
        links = history.past_links(*distinct.T)
        lengths, states = np.diff(links.offsets), relations.new_zeros(len(distinct), relations.shape[1])
        for back in reversed(range(min(self._window, lengths.max()))):
            rows = np.flatnonzero(lengths > back)
            moved = self.pair_cell(
                take(relations, links.relation[links.offsets[rows] + back]), take(states, rows)
            )
            states = states.index_copy(0, to_device(rows, states.device), moved)
        return take(states, places)
