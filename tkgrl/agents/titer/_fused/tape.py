"""The layers that `FusedPolicy` runs for one batch, kept in order for its backward pass."""

import numpy as np
import torch

from tkgrl._kernels.renumbering import compact
from tkgrl._kernels.titer_layers import add_rows
from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl._utils.layers import dropout_scales
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.titer._fused.layers import (
    Choice,
    Embeddings,
    Linear,
    Lstm,
    LstmStep,
    Reading,
    rows_of,
    zeros,
)
from tkgrl.agents.titer.network import TiterNetwork
from tkgrl.data.columns import QUERY_STEP, RELATION, SUBJECT
from tkgrl.envs.walk import Actions, Walks

_FEW_STEPS = 2048  # Up to this step, every possible gap is encoded once for the whole batch.


def parameters_of(network: TiterNetwork) -> list[torch.Tensor]:
    """Those that `Tape.backward` gives gradients for, in its order."""
    net = network
    return [
        *(net.entities, net.relations, net.time_code.frequency, net.time_code.phase),
        *(net.lstm_relation, net.lstm_entity, net.lstm_time, net.lstm_state, net.lstm_bias),
        *(net.mlp_state, net.gate_state, net.mlp_query, net.gate_query, net.mlp_bias, net.gate_bias),
        *(net.expected_action, net.expected_action_bias, net.gate_action),
    ]


class Tape:
    """It holds nothing that autograd made, since autograd holds it, and a cycle would outlive the batch."""

    def __init__(
        self,
        network: TiterNetwork,
        queries: Ints,
        entities: torch.Tensor | None,
        embeddings: torch.Tensor | None,
        is_recorded: bool,
    ) -> None:
        config, self._network, self._is_recorded = network.config, network, is_recorded
        self._entity_dropout = config.entity_dropout if network.training else 0.0
        self._expected_dropout = config.wanted_dropout if network.training else 0.0
        # Where an action has its relation, its entity and its time.
        time_at = config.relation_width + config.entity_width
        self._parts = np.s_[: config.relation_width, config.relation_width : time_at, time_at:]
        gate = as_numpy(network.gate_action)
        relation_gate, self._entity_gate, self._time_gate = (gate[part] for part in self._parts)
        self._lay_out_layers()

        self._relations = Embeddings(as_numpy(network.relations), relation_gate)
        self._entities = Embeddings(
            as_numpy(network.entities if entities is None else entities), self._entity_gate
        )
        self._some_entities: list[tuple[Ints, Embeddings]] = []  # For sparse updates, in place of all.
        self._times: list[tuple[Ints, Embeddings]] = []
        latest = int(queries[:, QUERY_STEP].max(initial=0))
        self._add_times(np.arange(latest + 1 if latest <= _FEW_STEPS else 1))
        self._steps: list[LstmStep] = []
        self._state_rows: Ints | None = None  # Of each walk, if walks share states.
        self.choices: list[Choice] = []
        self.arrived: dict[int, tuple[Floats, Floats | None]] = {}  # The gradients of a choice's outputs.

        scales = self._subject_scales(len(queries))
        if embeddings is None:
            subjects = Reading(*self._entity_rows(queries[:, SUBJECT]), scales)
        else:
            subjects = Reading(
                Embeddings(as_numpy(embeddings), self._entity_gate), np.arange(len(queries)), scales
            )
        self._subjects = Embeddings(subjects.vectors, self._entity_gate)
        # A path's state does not depend on the relation asked, so a subject's queries share their states.
        self._alike = _representatives(queries[:, SUBJECT]) if scales is None else None
        present = Reading(self._times[0][1], np.zeros(len(queries), dtype=np.int64))
        self._asked = Reading(self._relations, queries[:, RELATION]), subjects, present
        self._queries = np.concatenate([reading.vectors for reading in self._asked], axis=1)
        self._of_queries = self._of_query(self._queries)
        self._of_queries += self._bias

    def follow(self, walks: Walks) -> None:
        before = self._steps[-1] if self._steps else None
        if before is None:  # The entity is a row of the subjects, and not yet an id.
            entity = walks.query if self._alike is None else self._alike[walks.query]
            fed, shares = [walks.relation, entity, walks.gap, walks.parent], self._alike is not None
        else:
            parent = walks.parent if self._state_rows is None else self._state_rows[walks.parent]
            # Sampled walks seldom take the same hop, but beams do.
            shares = self._state_rows is not None and not self._is_recorded
            fed = [walks.relation, walks.entity, walks.gap, parent]
        self._state_rows = None
        if shares:
            distinct, self._state_rows = unique_rows(np.column_stack(fed[::-1]))
            fed = list(distinct.T[::-1])
        (relations, ids, gaps, parents), rows = zip(*map(compact, fed), strict=True)
        if before is None:
            entities = Reading(self._subjects, ids)
        else:
            entities = Reading(*self._entity_rows(ids), self._dropout(len(ids), self._entity_dropout))
        readings = Reading(self._relations, relations), entities, Reading(*self._time_rows(gaps))
        step = LstmStep(self._lstm, readings, before, parents, np.stack(rows), self._is_recorded)
        self._steps = [*self._steps, step] if self._is_recorded else [step]

    def choose(self, walks: Walks, actions: Actions) -> tuple[Floats, Floats]:
        """The log-probabilities of the `actions`, and the MLP's layer."""
        choice = Choice(self._of_queries, walks.query, self._of_state, self._steps[-1], self._state_rows)
        entities, entity_rows = self._entity_rows(actions.entity)
        times, gap_rows = self._time_rows(actions.gap)
        scales = self._dropout(len(walks.query), self._expected_dropout)
        rows, tables = (actions.relation, entity_rows, gap_rows), (self._relations, entities, times)
        if self._is_recorded:
            self.choices.append(choice)
        return choice.log_policy(self._expect, actions.offsets, rows, tables, scales), choice.hidden

    def backward(self) -> list[torch.Tensor]:
        """The gradients of `parameters_of` the network, from those that have `arrived`."""
        d_of_queries = zeros(*self._of_queries.shape)
        d_lstm_bias = zeros(len(self._lstm.bias))
        for number in sorted(self.arrived):
            self.choices[number].backward(*self.arrived.pop(number), d_of_queries)
        for step in reversed(self._steps):
            step.backward(d_lstm_bias)

        d_queries = self._of_query.backward(self._queries, d_of_queries)
        d_gate_action = zeros(d_queries.shape[1])
        d_relation_gate, d_entity_gate, d_time_gate = (d_gate_action[part] for part in self._parts)
        d_queries[:, self._parts[1]] += self._subjects.gradient(d_entity_gate)
        for reading, part in zip(self._asked, self._parts, strict=True):
            reading.backward(d_queries[:, part])
        gaps, d_times = _gradients(self._times, d_time_gate)
        d_of_state = self._of_state.gradient()
        d_of_query = self._of_query.gradient()
        d_bias = torch.from_numpy(d_of_queries).sum(dim=0)
        d_expect = self._expect.gradient()
        return [
            self._entities_gradient(d_entity_gate),
            torch.from_numpy(self._relations.gradient(d_relation_gate)),
            *self._network.time_code.gradients(gaps, d_times),
            *(layer.gradient() for layer in self._lstm[:4]),
            torch.from_numpy(d_lstm_bias),
            *(d_of_state[:, :-1], d_of_state[:, -1]),
            *(d_of_query[:, :-1], d_of_query[:, -1]),
            *(d_bias[:-1], d_bias[-1:]),
            *(d_expect[:-1], d_expect[-1]),
            torch.from_numpy(d_gate_action),
        ]

    @torch.no_grad()
    def _lay_out_layers(self) -> None:
        """The gate is one more column of the MLP, and the next layer's bias is one more row of that."""
        net = self._network
        relation, entity, time, state = map(
            Linear, (net.lstm_relation, net.lstm_entity, net.lstm_time, net.lstm_state)
        )
        self._lstm = Lstm(relation, entity, time, state, as_numpy(net.lstm_bias))
        self._of_state = Linear(torch.column_stack([net.mlp_state, net.gate_state]))
        self._of_query = Linear(torch.column_stack([net.mlp_query, net.gate_query]))
        self._bias = np.append(as_numpy(net.mlp_bias), as_numpy(net.gate_bias))
        self._expect = Linear(torch.vstack([net.expected_action, net.expected_action_bias]))

    def _entities_gradient(self, d_gate: Floats) -> torch.Tensor:
        if not self._network.sparse:
            return torch.from_numpy(self._entities.gradient(d_gate))
        ids, d_rows = _gradients(self._some_entities, d_gate)
        indices = torch.from_numpy(ids)[None]
        shape = self._entities.vectors.shape
        return torch.sparse_coo_tensor(indices, d_rows, shape, check_invariants=False, is_coalesced=True)

    def _subject_scales(self, count: int) -> Floats | None:
        """Both kinds of dropout, drawn as `TiterPolicy` draws them."""
        rate = self._network.config.subject_dropout
        if not (rate and self._network.training):
            return self._dropout(count, self._entity_dropout)
        shown = (torch.rand(count, 1) >= rate).float().numpy()
        scales = self._dropout(count, self._entity_dropout)
        return shown if scales is None else shown * scales

    def _dropout(self, count: int, rate: float) -> Floats | None:
        shape = count, len(self._entity_gate)
        return dropout_scales(self._network.gate_bias, shape, rate).numpy() if rate else None

    def _entity_rows(self, ids: Ints) -> tuple[Embeddings, Ints]:
        if not self._network.sparse:
            return self._entities, ids
        distinct, rows = compact(ids)
        table = Embeddings(rows_of(self._entities.vectors, distinct), self._entity_gate)
        if self._is_recorded:
            self._some_entities.append((distinct, table))
        return table, rows

    def _time_rows(self, gaps: Ints) -> tuple[Embeddings, Ints]:
        if gaps.max(initial=0) < len(self._times[0][0]):
            return self._times[0][1], gaps.astype(np.int32, copy=False)
        distinct, rows = compact(gaps)
        return self._add_times(distinct), rows

    @torch.no_grad()
    def _add_times(self, gaps: Ints) -> Embeddings:
        self._times.append(
            (gaps, table := Embeddings(self._network.time_code(gaps).numpy(), self._time_gate))
        )
        return table


def _gradients(tables: list[tuple[Ints, Embeddings]], d_gate: Floats) -> tuple[Ints, torch.Tensor]:
    """Each id that has a row in any of some `tables`, in order, and the sum of those rows' gradients."""
    distinct, places = unique_rows(np.concatenate([ids for ids, _ in tables], dtype=np.int64)[:, None])
    sums, start = zeros(len(distinct), len(d_gate)), 0
    for ids, table in tables:
        add_rows(sums, places[start : start + len(ids)], table.gradient(d_gate))
        start += len(ids)
    return distinct[:, 0], torch.from_numpy(sums)


def _representatives(numbers: Ints) -> Ints | None:
    """For each of `numbers`, one place that holds it, or None if they all differ."""
    _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
    return firsts[places] if len(firsts) < len(numbers) else None
