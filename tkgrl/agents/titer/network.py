"""TITer's weights. `policy.py` has the equations that use them.

A linear layer over a concatenation is kept as one matrix for each part, so that a part which many walks share
can be multiplied once.
"""

import torch
from torch import nn

from tkgrl._utils.layers import TimeCode, uniform_parameter
from tkgrl.agents.titer.config import TiterConfig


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
