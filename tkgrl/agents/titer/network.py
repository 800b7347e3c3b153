"""TITer's policy network.

It computes exactly the function of `examples/plain_titer.py`, but whatever walks share is computed once.
Each linear layer over a concatenation is kept as one matrix for each part.
"""

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.gated_scores import gated_log_policy
from tkgrl._kernels.lstm import lstm_step
from tkgrl._kernels.renumbering import compact
from tkgrl.agents.titer.config import TiterConfig
from tkgrl.core.arrays import Ints
from tkgrl.envs.walk import Actions, Walks
from tkgrl.nn.indexing import take, take_sparsely
from tkgrl.nn.layers import TimeCode, dropout, uniform_parameter


class TiterNetwork(nn.Module):
    """The weights. Matrices are stored [inputs, outputs]."""

    def __init__(
        self, config: TiterConfig, num_entities: int, num_relations: int, ticks_per_step: int
    ) -> None:
        super().__init__()
        self.config = config
        entity, time, relation = config.entity_width, config.time_width, config.relation_width
        state, hidden = config.state_width, config.hidden_width
        action = relation + entity + time  # [Rel[r]; E[e]; time code]
        self.entities = nn.Parameter(torch.randn(num_entities, entity) * config.entity_scale)
        self.relations = nn.Parameter(torch.randn(2 * num_relations + 1, relation) * config.relation_scale)
        self.time_code = TimeCode(time, config.time_code == "log", ticks_per_step)

        self.lstm_relation = uniform_parameter(state, relation, 4 * state)
        self.lstm_entity = uniform_parameter(state, entity, 4 * state)
        self.lstm_time = uniform_parameter(state, time, 4 * state)
        self.lstm_state = uniform_parameter(state, state, 4 * state)
        self.lstm_bias = uniform_parameter(state, 4 * state)

        # The MLP and the gate read c = [path state; the query, laid out like an action].
        self.mlp_state = uniform_parameter(state + action, state, hidden)
        self.mlp_query = uniform_parameter(state + action, action, hidden)
        self.mlp_bias = uniform_parameter(state + action, hidden)
        self.expected_action = uniform_parameter(hidden, hidden, action)
        self.expected_action_bias = uniform_parameter(hidden, action)

        self.gate_action = uniform_parameter(state + 2 * action, action)
        self.gate_state = uniform_parameter(state + 2 * action, state)
        self.gate_query = uniform_parameter(state + 2 * action, action)
        self.gate_bias = uniform_parameter(state + 2 * action, 1)

        self.value_head = nn.Linear(hidden, 1) if config.value_function else None
        self.sparse = config.sparse_updates


class TiterPolicy:
    """The network as a `Policy` for one batch of queries, on any device. `FusedPolicy` is faster on a CPU.

    `entities` is the embedding table to use, and `subjects` the queries' own: their ids, or [Q, width].
    """

    def __init__(
        self, network: TiterNetwork, entities: torch.Tensor, subjects: torch.Tensor | Ints, relations: Ints
    ) -> None:
        config, self._network, self._entities = network.config, network, entities
        if not isinstance(subjects, torch.Tensor):
            subjects = self._embeddings(subjects)
        self._entity_dropout = config.entity_dropout * network.training
        self._expected_dropout = config.wanted_dropout * network.training
        if network.training and config.subject_dropout:
            subjects = subjects * (torch.rand_like(subjects[:, :1]) >= config.subject_dropout)
        self._subjects = dropout(subjects, self._entity_dropout)

        present = network.time_code(np.zeros(1)).expand(len(relations), -1)
        query = torch.cat([take(network.relations, relations), self._subjects, present], dim=1)
        self._query_hidden = torch.addmm(network.mlp_bias, query, network.mlp_query)
        self._query_gate = query @ network.gate_query + network.gate_bias
        self._widths = [config.relation_width, config.entity_width, config.time_width]
        self._state: tuple[torch.Tensor, torch.Tensor] | None = None

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        network, state = self._network, self.follow(walks)
        self._hidden = take(self._query_hidden, walks.query).addmm_(state, network.mlp_state).relu_()
        expected_action = torch.addmm(network.expected_action_bias, self._hidden, network.expected_action)
        if self._expected_dropout:
            relation, entity, time = expected_action.split(self._widths, dim=1)
            expected_action = torch.cat([relation, dropout(entity, self._expected_dropout), time], dim=1)
        (ids, entity_rows), (gaps, gap_rows) = compact(actions.entity), compact(actions.gap)
        tables = network.relations, self._embeddings(ids), network.time_code(gaps)
        gates = map(torch.matmul, tables, network.gate_action.split(self._widths))
        walk_gate = torch.addmv(take(self._query_gate, walks.query), state, network.gate_state)
        rows = actions.relation, entity_rows, gap_rows
        return gated_log_policy(actions.offsets, rows, expected_action, tables, (*gates, walk_gate))

    def value(self) -> torch.Tensor | None:
        """[W]: the value of each state of the latest call, if the network has a value function."""
        head = self._network.value_head
        return None if head is None else head(self._hidden)[:, 0]

    def follow(self, walks: Walks) -> torch.Tensor:
        """Feed each walk's last action to the LSTM, and return the path states [W, state width]."""
        network = self._network
        entity = walks.query if self._state is None else walks.entity  # At first, a row of the subjects.
        fed = walks.relation, entity, walks.gap, walks.parent
        (relations, ids, gaps, parents), rows = zip(*map(compact, fed), strict=True)
        if self._state is None:
            entities = take(self._subjects, ids)
            cells, from_parents = (entities.new_zeros(1, n * network.config.state_width) for n in (1, 4))
        else:
            entities = dropout(self._embeddings(ids), self._entity_dropout)
            states, cells = (take(part, parents) for part in self._state)
            from_parents = states @ network.lstm_state
        tables = (
            take(network.relations, relations) @ network.lstm_relation,
            entities @ network.lstm_entity,
            torch.addmm(network.lstm_bias, network.time_code(gaps), network.lstm_time),
            from_parents,
        )
        self._state = lstm_step(tables, np.stack(rows), cells)
        return self._state[0]

    def _embeddings(self, ids: Ints) -> torch.Tensor:
        return (take_sparsely if self._network.sparse else take)(self._entities, ids)
