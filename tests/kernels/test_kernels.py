"""The fused CPU kernels against their plain torch forms, which other devices use."""

import threading

import numba
import numpy as np
import pytest
import torch

from tkgrl._kernels.compiling import in_parallel
from tkgrl._kernels.gated_scores import gated_log_policy, plain_gated_log_policy
from tkgrl._kernels.pathsum_layers import bag_sums, modulate, plain_bag_sums, plain_modulate
from tkgrl._kernels.renumbering import compact
from tkgrl._kernels.titer_layers import lstm_loops
from tkgrl._utils.workers import made_ahead, side_by_side
from tkgrl.training.optimiser_classes import muon_direction


def random_tensors(*shapes, scale=1.0):
    generator = torch.Generator().manual_seed(0)
    return [(scale * torch.randn(shape, generator=generator)).requires_grad_() for shape in shapes]


def assert_same_values_and_gradients(fused, plain, inputs, tolerance):
    torch.testing.assert_close(fused, plain, atol=tolerance, rtol=tolerance)
    [weights] = random_tensors(fused.shape)
    gradients = (torch.autograd.grad((output * weights).sum(), inputs) for output in (fused, plain))
    for ours, expected in zip(*gradients, strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(ours, expected, atol=tolerance * expected.abs().max(), rtol=tolerance)


@pytest.mark.parametrize(("widths", "scale"), [((100, 80, 20), 0.3), ((100, 80, 20), 2.0), ((31, 1, 6), 1.0)])
def test_gated_scores_match_plain_torch(widths, scale):
    rng, walks, sizes = np.random.default_rng(0), 70, (9, 40, 6)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(1, 30, walks))])
    rows = tuple(rng.integers(0, size, offsets[-1]).astype(np.int32) for size in sizes)
    inputs = random_tensors(
        (walks, sum(widths)), *zip(sizes, widths, strict=True), *sizes, walks, scale=scale
    )
    arguments = (offsets, rows, inputs[0], inputs[1:4], inputs[4:])
    fused = gated_log_policy(*arguments)
    assert_same_values_and_gradients(fused, plain_gated_log_policy(*arguments), inputs, 1e-4)
    np.testing.assert_allclose(np.add.reduceat(fused.exp().detach().numpy(), offsets[:-1]), 1, rtol=1e-5)


def plain_lstm_step(tables, rows, cells):
    admit, keep, candidate, show = sum(table[row] for table, row in zip(tables, rows, strict=True)).chunk(
        4, 1
    )
    cell = keep.sigmoid() * cells[rows[3]] + admit.sigmoid() * candidate.tanh()
    return torch.stack([show.sigmoid() * cell.tanh(), cell])


def fused_lstm_step(tables, rows, cells, kept_gates):
    """The new hidden and cell states, and the gates that the backward pass reads."""
    width = cells.shape[1]
    gates, new = (
        np.empty((kept_gates, 4 * width), np.float32),
        np.empty((2, rows.shape[1], width), np.float32),
    )
    lstm_loops(width)[0](
        tuple(table.detach().numpy() for table in tables), rows, cells.detach().numpy(), gates, *new
    )
    return new, gates


@pytest.mark.parametrize(("width", "scale"), [(100, 0.5), (100, 30.0), (7, 1.0)])
def test_lstm_step_matches_plain_torch(width, scale):
    rng, sizes = np.random.default_rng(0), (5, 30, 4, 11)
    rows = np.stack([rng.integers(0, size, 150) for size in sizes]).astype(np.int32)
    *tables, cells = inputs = random_tensors(*((size, 4 * width) for size in sizes), (11, width), scale=scale)
    plain = plain_lstm_step(tables, rows, cells)
    fused, gates = fused_lstm_step(tables, rows, cells, kept_gates=150)
    torch.testing.assert_close(torch.from_numpy(fused), plain, atol=1e-4, rtol=1e-4)
    assert np.array_equal(fused_lstm_step(tables, rows, cells, kept_gates=3)[0], fused)

    [weights] = random_tensors(plain.shape)
    *d_tables, d_cells = gradients = [np.zeros(tensor.shape, np.float32) for tensor in inputs]
    given = rows, cells.detach().numpy(), gates, fused[1], *weights.detach().numpy()
    lstm_loops(width)[1](*given, d_cells, tuple(d_tables))
    for ours, expected in zip(gradients, torch.autograd.grad((plain * weights).sum(), inputs), strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(
            torch.from_numpy(ours), expected, atol=1e-4 * expected.abs().max(), rtol=1e-4
        )


@pytest.mark.parametrize("width", [32, 5])
def test_bag_sums_match_plain_torch(width):
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(0, 6, 51).cumsum())
    items = offsets, rng.integers(0, 9, offsets[-1]), rng.random((offsets[-1], 4), dtype=np.float32)
    [table] = inputs = random_tensors((9, 4, width))
    assert_same_values_and_gradients(bag_sums(table, *items), plain_bag_sums(table, *items), inputs, 1e-5)


@pytest.mark.parametrize("floor", [0.0, -np.inf])
def test_modulation_matches_plain_torch(floor):
    offsets = np.append(0, np.random.default_rng(0).integers(0, 6, 20).cumsum())
    inputs = random_tensors((offsets[-1], 19), (20, 19), (20, 19))
    fused, plain = (form(*inputs, offsets, floor) for form in (modulate, plain_modulate))
    assert_same_values_and_gradients(fused, plain, inputs, 1e-5)


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_muon_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    [gradient] = random_tensors(shape)
    left, values, right = torch.linalg.svd(gradient.detach(), full_matrices=False)
    lopsided = left * values**3 @ right
    step = left.T @ muon_direction(lopsided, torch.zeros(shape)) @ right.T / (0.2 * 50**0.5)
    assert values[0] ** 3 > 30 * values[-1] ** 3
    assert 0.6 < step.diag().min() < step.diag().max() < 1.25
    torch.testing.assert_close(step, step.diag().diag(), atol=1e-3, rtol=0)


def test_nan_reaches_the_output():
    tables = [torch.zeros(1, 400) for _ in range(4)]
    tables[1][0, 3] = torch.nan
    (hidden, _), _ = fused_lstm_step(tables, np.zeros((4, 1), np.int32), torch.zeros(1, 100), kept_gates=1)
    assert np.argwhere(np.isnan(hidden)).tolist() == [[0, 3]]


@pytest.mark.parametrize(("bound", "count"), [(3, 500), (1000, 50), (10**8, 50), (5, 0)])
def test_compact_is_short_and_loses_nothing(bound, count):
    ids = np.random.default_rng(0).integers(0, bound, count)
    distinct, positions = compact(ids)
    assert np.array_equal(distinct[positions], ids)
    assert len(distinct) <= count


@in_parallel
def _mark(turn_counts, threads):
    for turn in numba.prange(len(turn_counts)):
        turn_counts[turn] += 1
        threads[turn] = numba.get_thread_id()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_each_turn_of_a_shared_loop_is_taken_once(count, threads, monkeypatch):
    monkeypatch.setattr("tkgrl._kernels.compiling._wanted_threads", lambda: threads)
    _mark(*(marks := np.zeros((2, count), dtype=np.int64)))
    assert marks[0].tolist() == [1] * count
    assert len(set(marks[1])) == min(count, threads)


def test_work_side_by_side_leaves_torchs_threads_as_they_were():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        seen = side_by_side(lambda n: (n, torch.get_num_threads(), torch.is_grad_enabled()), range(5), 2)
        assert seen == [(n, 1, False) for n in range(5)]
        assert torch.get_num_threads() == 2
        ahead = made_ahead(lambda _: torch.get_num_threads(), range(5), 2)
        assert (next(ahead), torch.get_num_threads()) == (1, 1)
        ahead.close()  # As when a callback stops training.
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


def test_the_next_pieces_are_worked_on_while_a_result_is_in_use():
    started = [threading.Event() for _ in range(4)]
    results = made_ahead(lambda n: started[n].set() or n, range(4), 2)
    assert next(results) == 0
    assert started[2].wait(30)
    assert not started[3].is_set()
    assert list(results) == [1, 2, 3]
