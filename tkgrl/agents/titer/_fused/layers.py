"""The layers of `FusedPolicy`. Making one is its forward pass, and `backward` adds to shared gradients.

Arrays are NumPy's, whose calls cost less. Products are torch's, since NumPy's threads would fight the others.
`d_x` is the gradient of `x`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from tkgrl._kernels.gated_scores import gated_loops
from tkgrl._kernels.titer_layers import BLOCK, add_product_gradients, add_rows, lstm_loops, rectified_sums
from tkgrl._utils.arrays import Floats, Ints


def zeros(*shape: int) -> Floats:
    return np.zeros(shape, dtype=np.float32)


def rows_of(table: Floats, rows: Ints) -> Floats:
    if rows.min(initial=0) < 0:  # NumPy would count from the end, and the kernels do not check.
        raise IndexError(f"ids must be from 0 to {len(table) - 1}")
    return table.take(rows, axis=0)


class Linear:
    """A matrix [inputs, outputs], and the gradient that all of its uses add up."""

    def __init__(self, matrix: torch.Tensor) -> None:
        self._matrix = matrix.detach()
        self._gradient: torch.Tensor | None = None

    def __call__(self, inputs: Floats) -> Floats:
        return torch.from_numpy(inputs).mm(self._matrix).numpy()

    def backward(self, inputs: Floats, d_outputs: Floats) -> Floats:
        """The gradient of the `inputs`."""
        across = torch.from_numpy(inputs.T)
        d = torch.from_numpy(d_outputs)
        self._gradient = across.mm(d) if self._gradient is None else self._gradient.addmm_(across, d)
        return d.mm(self._transposed).numpy()

    def gradient(self) -> torch.Tensor:
        """Hand over what has added up, and start afresh."""
        gradient, self._gradient = self._gradient, None
        return torch.zeros_like(self._matrix) if gradient is None else gradient

    @cached_property
    def _transposed(self) -> torch.Tensor:
        return self._matrix.T


class Embeddings:
    """The `vectors` of some relations, entities or gaps, and the gradients that their uses add up."""

    def __init__(self, vectors: Floats, gate_weights: Floats) -> None:
        self.vectors, self._gate_weights = vectors, gate_weights

    @cached_property
    def gates(self) -> Floats:
        """Each vector's part of the gate."""
        return torch.from_numpy(self.vectors).mv(torch.from_numpy(self._gate_weights)).numpy()

    @cached_property
    def d_vectors(self) -> Floats:
        return zeros(*self.vectors.shape)

    @cached_property
    def d_gates(self) -> Floats:
        return zeros(len(self.vectors))

    def gradient(self, d_gate_weights: Floats) -> Floats:
        """Hand over that of the vectors, add to that of the gate's weights, and start afresh."""
        d_vectors = self.d_vectors
        add_product_gradients(self.vectors, self._gate_weights, self.d_gates, d_vectors, d_gate_weights)
        del self.d_vectors, self.d_gates
        return d_vectors


class Reading:
    """Some `rows` of a table, times any dropout `scales`."""

    def __init__(self, table: Embeddings, rows: Ints, scales: Floats | None = None) -> None:
        self._table = table
        self._rows = np.ascontiguousarray(rows, dtype=np.int64)
        self._scales = scales
        self.vectors = rows_of(table.vectors, rows)
        if scales is not None:
            self.vectors *= scales

    def backward(self, d_vectors: Floats) -> None:
        d_vectors = np.ascontiguousarray(d_vectors) if self._scales is None else d_vectors * self._scales
        add_rows(self._table.d_vectors, self._rows, d_vectors)


class Lstm(NamedTuple):
    relation: Linear
    entity: Linear
    time: Linear
    state: Linear
    bias: Floats


class LstmStep:
    """New states from `rows` [4, states] of the relations, entities and gaps `fed`, and of some `parents`."""

    states: Floats
    cells: Floats

    def __init__(
        self,
        lstm: Lstm,
        fed: tuple[Reading, Reading, Reading],
        before: "LstmStep | None",
        parents: Ints,
        rows: Ints,
        is_recorded: bool,
    ) -> None:
        self._lstm, self._fed, self._parents, self._rows = lstm, fed, parents, rows
        self._before = before if is_recorded else None
        count, width = rows.shape[1], len(lstm.bias) // 4
        tables = [layer(reading.vectors) for layer, reading in zip(lstm[:3], fed, strict=True)]
        tables[2] += lstm.bias
        if before is None:
            self._states = zeros(1, width)
            self._cells = zeros(1, width)
            from_parents = zeros(1, 4 * width)
        else:
            self._states = before.states.take(parents, 0)
            self._cells = before.cells.take(parents, 0)
            from_parents = lstm.state(self._states)
        # Without a backward pass to keep them for, each block reuses one row.
        self._gates = np.empty((count if is_recorded else -(-count // BLOCK), 4 * width), dtype=np.float32)
        self.states, self.cells = np.empty((2, count, width), dtype=np.float32)
        lstm_loops(width)[0]((*tables, from_parents), rows, self._cells, self._gates, self.states, self.cells)

    @cached_property
    def d_states(self) -> Floats:
        return zeros(*self.states.shape)

    @cached_property
    def d_cells(self) -> Floats:
        return zeros(*self.cells.shape)

    def backward(self, d_bias: Floats) -> None:
        lstm, d_cells = self._lstm, zeros(*self._cells.shape)
        sizes = (*(len(reading.vectors) for reading in self._fed), len(d_cells))
        d_tables = tuple(zeros(size, len(lstm.bias)) for size in sizes)
        arguments = self._rows, self._cells, self._gates, self.cells, self.d_states, self.d_cells
        lstm_loops(self.states.shape[1])[1](*arguments, d_cells, d_tables)
        del self.d_states, self.d_cells
        for layer, reading, d_table in zip(lstm[:3], self._fed, d_tables[:3], strict=True):
            reading.backward(layer.backward(reading.vectors, d_table))
        d_bias += d_tables[2].sum(axis=0)
        if self._before is not None:
            add_rows(self._before.d_states, self._parents, lstm.state.backward(self._states, d_tables[3]))
            self._before.d_cells[self._parents] = d_cells


class Choice:
    """The MLP, the gate and the softmax, for walks with these rows of `of_queries` and of a `step`'s states.

    The MLP's `hidden` layer has one more column. Before the ReLU that holds the walk's part of the gate, and
    after it a one, for the bias of the next layer.
    """

    def __init__(
        self, of_queries: Floats, queries: Ints, of_state: Linear, step: LstmStep, states: Ints | None
    ) -> None:
        self._queries = np.ascontiguousarray(queries, dtype=np.int64)
        self._of_state = of_state
        self._step, self._states = step, states
        self.hidden = np.empty((len(queries), of_queries.shape[1]), dtype=np.float32)
        self._walk_gates = np.empty(len(queries), dtype=np.float32)
        rows = np.arange(len(queries)) if states is None else states
        rectified_sums(of_queries, self._queries, of_state(step.states), rows, self.hidden, self._walk_gates)

    def log_policy(
        self,
        expect: Linear,
        offsets: Ints,
        rows: tuple[Ints, Ints, Ints],
        tables: tuple[Embeddings, Embeddings, Embeddings],
        scales: Floats | None,
    ) -> Floats:
        """As `gated_log_policy`. `scales` are the dropout of the expected entity."""
        widths = [table.vectors.shape[1] for table in tables]
        expected = expect(self.hidden)
        self._expect, self._tables, self._scales = expect, tables, scales
        self._entity_part = np.s_[:, widths[0] : widths[0] + widths[1]]
        self._drop(expected)
        out = tuple(np.empty((4, offsets[-1]), dtype=np.float32))
        arguments = offsets, rows, expected, tuple(table.vectors for table in tables)
        forward, self._backward = gated_loops(*widths)
        forward(*arguments, (*(table.gates for table in tables), self._walk_gates), out)
        self._given = (*arguments, out)
        return out[0]

    def backward(self, d_log_policy: Floats, d_hidden: Floats | None, d_of_queries: Floats) -> None:
        d_expected = np.empty_like(self._given[2])
        d_walk_gates = np.empty_like(self._walk_gates)
        d_tables = tuple(table.d_vectors for table in self._tables)
        d_gates = (*(table.d_gates for table in self._tables), d_walk_gates)
        self._backward(*self._given, d_log_policy, d_expected, d_tables, d_gates)
        self._drop(d_expected)
        d_sums = self._expect.backward(self.hidden, d_expected)
        if d_hidden is not None:
            d_sums += d_hidden
        d = torch.from_numpy(d_sums)
        torch.ops.aten.threshold_backward.grad_input(d, torch.from_numpy(self.hidden), 0, grad_input=d)
        d_sums[:, -1] = d_walk_gates
        add_rows(d_of_queries, self._queries, d_sums)
        if self._states is not None:
            add_rows(by_state := zeros(len(self._step.states), d_sums.shape[1]), self._states, d_sums)
            d_sums = by_state
        self._step.d_states = self._of_state.backward(self._step.states, d_sums)

    def _drop(self, expected: Floats) -> None:
        if self._scales is not None:
            torch.from_numpy(expected[self._entity_part]).mul_(torch.from_numpy(self._scales))
