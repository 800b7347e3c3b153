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
from tkgrl.core.arrays import Ints, unique_rows
from tkgrl.core.settings import own_setting
from tkgrl.envs.walk import Actions, Walks
from tkgrl.nn.chained_table import ChainedTable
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

        self.value_head = nn.Linear(hidden, 1) if own_setting(config, "value_function") else None
        self.sparse = own_setting(config, "sparse_updates")


class TiterPolicy:
    """The network as a `Policy` for one batch of queries.

    `entities` is the embedding table to use, and `subjects` the queries' own: their ids, or [Q, width].
    Queries with the same number in `alike` have the same row of the latter.
    """

    def __init__(
        self,
        network: TiterNetwork,
        entities: torch.Tensor,
        subjects: torch.Tensor | Ints,
        relations: Ints,
        alike: Ints | None = None,
    ) -> None:
        config = network.config
        self._network, self._entities = network, ChainedTable(entities)
        if not isinstance(subjects, torch.Tensor):
            alike, subjects = subjects, self._embeddings(subjects)
        self._entity_dropout = config.entity_dropout * network.training
        self._expected_dropout = config.wanted_dropout * network.training
        is_noisy = network.training and (config.subject_dropout or config.entity_dropout)
        if network.training and config.subject_dropout:
            subjects = subjects * (torch.rand_like(subjects[:, :1]) >= config.subject_dropout)
        self._subjects = dropout(subjects, self._entity_dropout)
        # A path's state does not depend on the relation asked, so a subject's queries share their states.
        self._firsts = None if alike is None or is_noisy else _firsts(alike)

        present = network.time_code(np.zeros(1)).expand(len(relations), -1)
        query = torch.cat([take(network.relations, relations), self._subjects, present], dim=1)
        self._query_hidden = torch.addmm(network.mlp_bias, query, network.mlp_query)
        self._query_gate = query @ network.gate_query + network.gate_bias
        widths = [config.relation_width, config.entity_width, config.time_width]
        relation_weights, self._entity_weights, self._time_gate_weights = network.gate_action.split(widths)
        self._relation_gate = network.relations @ relation_weights
        self._entity_gate = None if network.sparse else self._entities.times(self._entity_weights)
        self._times: tuple[torch.Tensor, torch.Tensor] | None = None  # For every gap from 0 to some bound.
        self._state: tuple[torch.Tensor, torch.Tensor] | None = None
        self._state_rows: Ints | None = None  # Of each walk, if walks share states.

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        network, config = self._network, self._network.config
        state = self.follow(walks)
        of_query = _rows(self._query_hidden, walks.query)
        add = torch.addmm if of_query is self._query_hidden else torch.Tensor.addmm_  # In place, on a copy.
        self._hidden = hidden = add(of_query, state, network.mlp_state).relu_()
        expected_action = torch.addmm(network.expected_action_bias, hidden, network.expected_action)
        if self._expected_dropout:
            relation, entity, time = expected_action.split(
                [config.relation_width, config.entity_width, config.time_width], 1
            )
            expected_action = torch.cat([relation, dropout(entity, self._expected_dropout), time], dim=1)
        times, time_gate, gap_rows = self._time_tables(actions.gap)
        walk_gate = torch.addmv(_rows(self._query_gate, walks.query), state, network.gate_state)
        entities, entity_rows, entity_gate = self._entities, actions.entity, self._entity_gate
        if entity_gate is None:  # Only those on offer are read.
            distinct, entity_rows = compact(actions.entity)
            entities = ChainedTable(self._embeddings(distinct))
            entity_gate = entities.times(self._entity_weights)
        return gated_log_policy(
            actions.offsets,
            (actions.relation, entity_rows, gap_rows),
            expected_action,
            (network.relations, entities.weights, times),
            (self._relation_gate, entity_gate, time_gate, walk_gate),
            entities,
        )

    def value(self) -> torch.Tensor | None:
        """[W]: the value of each state of the latest call, if the network has a value function."""
        head = self._network.value_head
        return None if head is None else head(self._hidden)[:, 0]

    def follow(self, walks: Walks) -> torch.Tensor:
        """Feed each walk's last action to the LSTM, and return the path states [W, state width]."""
        network, entity, parent = self._network, walks.entity, walks.parent
        if self._state is None:  # A row of the subjects, and not yet an id.
            entity = walks.query if self._firsts is None else self._firsts[walks.query]
        elif self._state_rows is not None:
            parent = self._state_rows[parent]
        fed = [walks.relation, entity, walks.gap, parent]
        if self._firsts is not None:
            distinct, self._state_rows = unique_rows(np.column_stack(fed[::-1]))
            fed = list(distinct.T[::-1])
        (relations, ids, gaps, parents), rows = zip(*map(compact, fed), strict=True)
        if self._state is None:
            entities = _rows(self._subjects, ids)
            cells, from_parents = (entities.new_zeros(1, n * network.config.state_width) for n in (1, 4))
        else:
            entities = dropout(self._embeddings(ids), self._entity_dropout)
            states, cells = (_rows(part, parents) for part in self._state)
            from_parents = states @ network.lstm_state
        tables = (
            take(network.relations, relations) @ network.lstm_relation,
            entities @ network.lstm_entity,
            torch.addmm(network.lstm_bias, network.time_code(gaps), network.lstm_time),
            from_parents,
        )
        self._state = lstm_step(tables, np.stack(rows), cells)
        return self._state[0] if self._state_rows is None else take(self._state[0], self._state_rows)

    def _time_tables(self, gaps: Ints) -> tuple[torch.Tensor, torch.Tensor, Ints]:
        """Time codes, their parts of the gate, and the row of each of `gaps`. Hops may share them."""
        if self._times is not None and gaps.max(initial=0) < len(self._times[0]):
            return *self._times, gaps.astype(np.int32, copy=False)
        distinct, rows = compact(gaps)
        times = self._network.time_code(distinct)
        tables = times, times @ self._time_gate_weights
        if np.array_equal(distinct, np.arange(len(distinct))):
            self._times = tables
        return *tables, rows

    def _embeddings(self, ids: Ints) -> torch.Tensor:
        return (
            take_sparsely(self._entities.weights, ids) if self._network.sparse else self._entities.rows(ids)
        )


def _rows(table: torch.Tensor, rows: Ints) -> torch.Tensor:
    """`take`, which is not needed when `rows` are all of them in order."""
    return table if len(rows) == len(table) and (np.diff(rows) == 1).all() else take(table, rows)


def _firsts(numbers: Ints) -> Ints | None:
    """Where each of `numbers` first occurs, or None if they all differ."""
    _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
    return firsts[places] if len(firsts) < len(numbers) else None
