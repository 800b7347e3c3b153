"""TITer's policy (Sun et al., EMNLP 2021), as its equations state it.

For a query (s, q, ?, t), the agent stands at entity e_l after l hops, and came there by a fact of time t_l:

    Phi(gap)  = cos(w * gap + b)                             the time code
    x(e, t')  = [E[e]; Phi(t - t')]                          an entity at a time
    h_l       = LSTM(h_{l-1}, [R[r_{l-1}]; x(e_l, t_l)])     the path so far
    c         = [h_l; R[q]; x(s, t)]                         the state
    [r~; e~]  = W2 relu(W1 c)                                the relation and entity that it expects next
    beta      = sigmoid(W_beta [R[r]; x(e, t'); c])          for each action (r, e, t')
    score     = beta <e~, x(e, t')> + (1 - beta) <r~, R[r]>  and the policy is their softmax

This form runs on any device. On a CPU, `_fused` computes the same function many times as fast, and a test
holds the two equal.
"""

import numpy as np
import torch

from tkgrl._kernels.renumbering import compact
from tkgrl._utils.arrays import Ints, owners
from tkgrl._utils.layers import dropout
from tkgrl._utils.tensors import group_logsumexp, take, take_sparsely
from tkgrl.agents.titer.network import TiterNetwork
from tkgrl.envs.walk import Actions, Walks


class TiterPolicy:
    """The network as a `Policy` for one batch of queries.

    Args:
        network: The weights.
        entities: The table of embeddings to use, which is E.
        subjects: The queries' subjects, as ids or as their own embeddings [queries, width].
        relations: The relations that are asked.
    """

    def __init__(
        self, network: TiterNetwork, entities: torch.Tensor, subjects: torch.Tensor | Ints, relations: Ints
    ) -> None:
        config = network.config
        self._network, self._entities = network, entities
        self._entity_dropout = config.entity_dropout if network.training else 0.0
        self._expected_dropout = config.wanted_dropout if network.training else 0.0
        self._widths = [config.relation_width, config.entity_width, config.time_width]

        if not isinstance(subjects, torch.Tensor):
            subjects = self._embeddings(subjects)
        if network.training and config.subject_dropout:
            is_shown = torch.rand_like(subjects[:, :1]) >= config.subject_dropout
            subjects = subjects * is_shown
        self._subjects = dropout(subjects, self._entity_dropout)

        # [R[q]; x(s, t)], which is [queries, action width].
        present = network.time_code(np.zeros(1)).expand(len(relations), -1)
        self._queries = torch.cat([take(network.relations, relations), self._subjects, present], dim=1)
        self._memory: tuple[torch.Tensor, torch.Tensor] | None = None  # The LSTM's h and cell, by walk.

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        """The log-probability of each action among those of its walk."""
        network = self._network
        path, query = self.follow(walks), take(self._queries, walks.query)  # The two parts of c.

        self._hidden = (path @ network.mlp_state + query @ network.mlp_query + network.mlp_bias).relu()
        expected = self._hidden @ network.expected_action + network.expected_action_bias
        relation, entity, time = expected.split(self._widths, dim=1)
        expected = torch.cat([relation, dropout(entity, self._expected_dropout), time], dim=1)

        # From here on there is a row for each action, and `walk` says whose it is.
        walk = owners(actions.offsets)
        offered = self._vectors(actions.relation, self._embeddings(actions.entity), actions.gap)
        state_gate = path @ network.gate_state + query @ network.gate_query + network.gate_bias
        beta = (offered @ network.gate_action + take(state_gate, walk)).sigmoid()

        by_relation, by_entity = (take(expected, walk) * offered).tensor_split(self._widths[:1], dim=1)
        scores = beta * by_entity.sum(dim=1) + (1 - beta) * by_relation.sum(dim=1)
        return scores - take(group_logsumexp(scores, walk, len(path)), walk)

    def value(self) -> torch.Tensor | None:
        """[walks]: the value of each state of the latest call, if the network has a value function."""
        head = self._network.value_head
        return None if head is None else head(self._hidden)[:, 0]

    def follow(self, walks: Walks) -> torch.Tensor:
        """Feed each walk's last action to the LSTM, and return h [walks, state width]."""
        network = self._network
        if self._memory is None:
            entities = take(self._subjects, walks.query)
            path = cell = entities.new_zeros(len(entities), network.config.state_width)
        else:
            ids, rows = compact(walks.entity)  # Walks that stand on one entity share its dropout.
            entities = take(dropout(self._embeddings(ids), self._entity_dropout), rows)
            path, cell = (take(part, walks.parent) for part in self._memory)

        input_weights = torch.cat([network.lstm_relation, network.lstm_entity, network.lstm_time])
        last_action = self._vectors(walks.relation, entities, walks.gap)
        gates = last_action @ input_weights + path @ network.lstm_state + network.lstm_bias
        admit, keep, candidate, show = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        self._memory = show.sigmoid() * cell.tanh(), cell
        return self._memory[0]

    def _vectors(self, relations: Ints, entities: torch.Tensor, gaps: Ints) -> torch.Tensor:
        """[R[r]; x(e, t')] for some actions."""
        network = self._network
        return torch.cat([take(network.relations, relations), entities, network.time_code(gaps)], dim=1)

    def _embeddings(self, ids: Ints) -> torch.Tensor:
        if self._network.sparse:
            return take_sparsely(self._entities, ids)
        return take(self._entities, ids)
