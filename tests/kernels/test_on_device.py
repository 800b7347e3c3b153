"""What keeps a network's output on its device, against the kernels and against hand-worked cases."""

import numpy as np
import pytest
import torch

from tkgrl._kernels import on_device, rivals, walks
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.interfaces.forecaster import Names
from tkgrl.models.regcn import REGCN

each_seed = pytest.mark.parametrize("seed", range(8))


def ragged(rng, rows=30):
    """Offsets, and a distribution over the items of each row, of which some are impossible."""
    sizes = rng.integers(1, 12, rows)
    offsets = np.append(0, sizes.cumsum())
    weights = rng.random(offsets[-1]) * (rng.random(offsets[-1]) < 0.7)
    weights[offsets[:-1] + rng.integers(sizes)] += 0.1
    return offsets, (weights / np.repeat(np.add.reduceat(weights, offsets[:-1]), sizes)).astype(np.float32)


def test_a_share_falls_on_the_item_that_covers_it():
    offsets, weights = np.array([0, 3, 5]), torch.tensor([1.0, 0, 3, 5, 5])
    rows, shares = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0.24, 0.25, 1, 0, 0.6])
    assert on_device.items_at(offsets, weights, rows, shares).tolist() == [0, 0, 2, 2, 3, 4]


@each_seed
def test_the_same_actions_are_drawn(seed):
    offsets, policy = ragged(rng := np.random.default_rng(seed))
    walkers, uniforms = rng.integers(1, 80, 30) / rng.choice([1, 4], 30), rng.random(30)
    found = on_device.draw_actions(offsets, torch.from_numpy(policy), walkers, uniforms)
    np.testing.assert_array_equal(found, walks.draw_actions(offsets, policy, walkers, uniforms))


def test_no_walkers_draw_no_actions():
    chosen, counts = on_device.draw_actions(np.zeros(1, int), torch.zeros(0), np.zeros(0), np.zeros(0))
    assert len(chosen) == len(counts) == 0


@each_seed
@pytest.mark.parametrize("width", [1, 4, 50])
def test_the_same_walks_stay_in_the_beam(seed, width):
    offsets, policy = ragged(np.random.default_rng(seed))
    scores = torch.from_numpy(policy.round(1)).log()  # With ties, and minus infinity.
    expected = walks.largest(offsets, scores.numpy(), np.full(30, width))
    np.testing.assert_array_equal(on_device.largest(offsets, scores, width), expected)


def test_a_nan_stays_in_the_beam_to_be_reported():
    assert on_device.largest(np.array([0, 3]), torch.tensor([1, 2, np.nan]), 1).tolist() == [2]


@each_seed
@pytest.mark.parametrize("add", [True, False])
def test_paths_are_pooled_alike(seed, add):
    offsets, policy = ragged(rng := np.random.default_rng(seed))
    entities, queries = rng.integers(6, size=len(policy)), np.sort(rng.integers(4, size=30))
    reach, found, expected = rng.random(30, np.float32), torch.zeros(4, 7), np.zeros((4, 7), np.float32)
    on_device.pool_paths(offsets, entities, torch.from_numpy(policy), queries, reach, add, found)
    walks.pool_paths(offsets, entities, policy, queries, reach, add, expected)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@each_seed
def test_the_same_rivals_are_counted(seed, monkeypatch):
    monkeypatch.setattr(on_device, "_CELLS_AT_ONCE", 70)
    rng = np.random.default_rng(seed)
    scores = rng.choice([-np.inf, 0, 1, 2.5], (6, 9))
    scores[5, 3] = np.nan
    ranges = np.sort(rng.integers(10, size=(40, 2)), axis=1)
    given = rng.integers(6, size=40), rng.integers(9, size=40), ranges, rng.permutation(9)
    found, expected = (
        on_device.count_rivals(torch.from_numpy(scores), *given),
        rivals.count_rivals(scores, *given),
    )
    sound = given[0] != 5
    np.testing.assert_array_equal(found[sound], expected[sound])
    assert (found[~sound, 0] == -1).all()
    assert not sound.all()


@pytest.mark.parametrize("method", ["score", "log_probabilities"])
def test_an_override_is_ranked_and_deals_only_in_arrays(method, demo):
    def override(self, *given):
        scores = getattr(REGCN, method)(self, *given)
        assert isinstance(scores, np.ndarray)
        assert not any(map(torch.is_tensor, given))
        return np.zeros_like(scores)

    names, config = Names(demo.entities, demo.relations, demo.timeline), REGCN.config_class(width=4)
    model = type("Blank", (REGCN,), {method: override})(config, names).eval()
    assert not Evaluator(demo, "test").measure_in_detail(model)[1].higher.any()
