"""Stage 1: the LSTM policy that searches for clues."""

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.gated_scores import gated_log_policy
from tkgrl._kernels.renumbering import compact
from tkgrl._utils.arrays import Ints
from tkgrl._utils.layers import TimeCode, dropout
from tkgrl._utils.tensors import take
from tkgrl.agents.cluster.config import ClusterConfig
from tkgrl.agents.feature_reader import FeatureReader
from tkgrl.envs.walk import Actions, Walks


class Searcher(nn.Module):
    """The weights. The relation after the inverses stands for staying, and starts every path."""

    def __init__(self, config: ClusterConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.entities = nn.Parameter(torch.randn(num_entities, width) * 0.1)
        self.relations = nn.Parameter(torch.randn(2 * num_relations + 1, width) * 0.3)
        # Where no code is asked for, every action is given the same age.
        self.time_code = TimeCode(config.time_width or 1, log=True)
        self.cells = nn.ModuleList(
            nn.LSTMCell(width if layer else 2 * width, width) for layer in range(config.lstm_layers)
        )
        self.expected_action = nn.Sequential(
            nn.Linear(3 * width, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, 2 * width + (config.time_width or 1)),
        )
        self.reader = FeatureReader.of(config, num_relations)


class SearchPolicy:
    """The searcher as a `Policy` for one batch of queries, which have these `relations`."""

    def __init__(self, searcher: Searcher, relations: Ints) -> None:
        self._searcher = searcher
        self._dropout = searcher.config.dropout if searcher.training else 0.0
        self._asked = take(searcher.relations, relations)
        self._states: list[tuple[torch.Tensor, torch.Tensor] | None] = [None] * len(searcher.cells)

    def follow(self, walks: Walks) -> tuple[torch.Tensor, torch.Tensor]:
        """Feed each walk's last action to the LSTM. Returns where it stands, and the LSTM's output."""
        searcher = self._searcher
        here = dropout(take(searcher.entities, walks.entity), self._dropout)
        memory = torch.cat([take(searcher.relations, walks.relation), here], dim=1)
        for layer, (cell, state) in enumerate(zip(searcher.cells, self._states, strict=True)):
            inherited = state and (take(state[0], walks.parent), take(state[1], walks.parent))
            memory, _ = self._states[layer] = cell(memory, inherited)
        return here, memory

    def value(self) -> None:
        """It has no value function."""

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        searcher, config = self._searcher, self._searcher.config
        here, memory = self.follow(walks)
        expected_action = searcher.expected_action(
            torch.cat([here, memory, take(self._asked, walks.query)], dim=1)
        )
        relation, entity, time = expected_action.split(
            [config.width, config.width, config.time_width or 1], dim=1
        )
        expected_action = torch.cat([relation, dropout(entity, self._dropout), time], dim=1)

        gaps, gap_rows = compact(actions.gap if config.time_width else np.zeros_like(actions.gap))
        tables = (searcher.relations, searcher.entities, searcher.time_code(gaps))
        # With every gate at one half, the gated score of twice the expected action is the plain dot product.
        gates = [expected_action.new_zeros(len(table)) for table in (*tables, expected_action)]
        return gated_log_policy(
            actions.offsets, (actions.relation, actions.entity, gap_rows), 2 * expected_action, tables, gates
        )
