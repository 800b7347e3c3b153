"""The correction of the pretrained policy by a table's own earlier rows."""

import numpy as np
import pytest
import torch
from support.graphs import dataset_of

import tkgrl
from tkgrl.agents.pathsum import correction
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


@pytest.fixture(scope="module")
def habits():
    """Each of 30 subjects keeps its partner from one event to the next, but for one time in four."""
    rng, partners, facts = np.random.default_rng(0), np.arange(30, 60), []
    for step in range(900):
        subject = rng.integers(30)
        partners[subject] = rng.integers(30, 60) if rng.random() < 0.25 else partners[subject]
        facts.append([subject, 0, partners[subject], step])
    return dataset_of(facts, 720, 810, entities=60, relations=1)


@pytest.mark.slow
def test_it_makes_later_answers_likelier_and_their_paths_still_add_up(habits, monkeypatch):
    asked = with_inverses(habits.test, 1)

    def log_likelihood(table):
        return table.score(asked[:, [0, 1, 3]])[np.arange(len(asked)), asked[:, 2]].mean()

    corrected = tkgrl.without_training(habits)
    with_it = log_likelihood(corrected)
    for answer in corrected.explain("e3", "r0", paths=1000).answers:
        assert answer.factor == pytest.approx(1, rel=1e-4)
        assert sum(path.probability for path in answer.paths) == pytest.approx(answer.probability, rel=1e-4)
    monkeypatch.setattr(PathSum, "correct", lambda *_: None)
    assert with_it > log_likelihood(tkgrl.without_training(habits)) + 0.02


@torch.no_grad()
def test_what_is_fitted_is_the_optimum_of_what_is_applied(habits, monkeypatch):
    """Without a prior, no small change of any weight makes the same answers likelier."""
    monkeypatch.setattr(correction, "_PRECISION", 1e-2)
    monkeypatch.setattr(correction, "_ROUNDS", 60)
    model, history = tkgrl.without_training(habits).model, History.of(habits.facts, 60, 1)
    facts = with_inverses(habits.train[300:], 1)
    traces, asked = model._traces(history), model.time_scales.asked(history, facts[:, [0, 1, 3]])
    model.policy.fit_correction(traces, asked, facts[:, 2])
    weights = [buffer.requires_grad_() for buffer in model.policy.correction.buffers()]
    with torch.enable_grad():
        merit = model.policy(traces, asked).probability(facts[:, 2]).log().mean()
        slopes = torch.cat(torch.autograd.grad(merit, weights))
    assert slopes.abs().max() < 5e-3
    assert torch.cat(weights).abs().max() > 0.1
