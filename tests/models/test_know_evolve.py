"""Know-Evolve against its equations, event by event, and against the leaks of its authors' code."""

import math

import numpy as np
import pytest
import torch
from support.graphs import names, random_facts, shaken

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.models.know_evolve import KnowEvolve, KnowEvolveConfig

FACTS = random_facts(4, count=45, entities=10, steps=8) * [1, 1, 1, 2]
FACTS = FACTS[FACTS[:, 0] != FACTS[:, 2]]
HISTORY = History.of(FACTS, 12, 3)


def build(**settings):
    torch.manual_seed(0)
    base = {"width": 4, "relation_width": 3, "drift_scale": 0.3, "copying_start": False, "longest_gap": 0}
    return shaken(KnowEvolve(KnowEvolveConfig(**base | settings), names()), 0.2).eval()


def replayed(model, before):
    """g[s, r, o] and the gap D[s, o] at the step `before`."""
    net = model.dynamics
    states, last, relation = list(net.entities.tanh()), [-1] * 12, [None] * 12
    for step in sorted({t for t in FACTS[:, 3] if t < before}):
        moves = {}
        for s, r, o, _ in FACTS[FACTS[:, 3] == step]:
            for role, (own, other) in enumerate([(s, o), (o, s)]):
                current, first = net.relations[r].tanh(), last[own] < 0
                given = torch.cat([states[own], states[other], current if first else relation[own]])
                drift = net.drifts[role] * (0 if first else 0.3 * (step - last[own]))
                moves.setdefault(own, []).append((given, drift, current))
        for entity, own in moves.items():
            given, drift, relation[entity] = (torch.stack(parts).mean(0) for parts in zip(*own, strict=True))
            push = drift + (given @ net.to_hidden).tanh() @ net.from_hidden
            states[entity], last[entity] = (push + model.config.anchored * net.entities[entity]).tanh(), step
    states, last = torch.stack(states), torch.tensor(last)
    base = 10 * model.offset - math.log(12 * (model.config.longest_gap or 1) ** 2)
    g = torch.einsum("si,rij,oj->sro", states, model.matrices, states) + base
    return g.detach(), (before - torch.maximum(last[:, None], last)).clamp(max=model.config.longest_gap or 99)


@pytest.mark.parametrize(("anchored", "longest_gap"), [(True, 3), (False, 0)])
@pytest.mark.parametrize("ranking", ["density", "intensity", "bilinear"])
def test_scores_are_those_of_the_equations(ranking, anchored, longest_gap):
    """Each candidate has its own gap, which is never zero; drift counts from an entity's latest event."""
    model = build(ranking=ranking, anchored=anchored, longest_gap=longest_gap)
    for step in (4, 14, 0, 9):  # The replay carries on, or starts again.
        g, gaps = replayed(model, step)
        assert gaps.min() >= 1
        g, gaps = torch.cat([g, g.transpose(0, 2)], dim=1), gaps[:, None]
        expected = g + (ranking != "bilinear") * gaps.log() - (ranking == "density") * g.exp() * gaps**2 / 2
        expected[range(12), :, range(12)] = -math.inf
        queries = np.array([[s, r, step] for s in range(12) for r in range(6)])
        np.testing.assert_allclose(
            model.checked_score(HISTORY.until(step), queries), expected.flatten(0, 1), atol=1e-4
        )


@pytest.mark.parametrize("idle_rivals", [0, 12])
def test_the_loss_counts_the_true_pair_once_and_states_carry_over(idle_rivals):
    model, rng = (
        build(
            window=3,
            window_facts=1,
            active_rivals=0,
            idle_rivals=idle_rivals,
            longest_gap=min(idle_rivals, 3),
        ),
        np.random.default_rng(0),
    )
    memory, windows = model.dynamics.blank(), model.windows(HISTORY.facts())
    assert [len(set(facts[:, 3])) for facts in windows] == [3, 3, 2]
    for facts in windows[:2]:
        rivals, expected = set(range(12) if idle_rivals else facts[:, [0, 2]].ravel()), 0
        for s, r, o, t in facts:
            g, gaps = replayed(model, t)
            pairs = {(s, e) for e in rivals - {s}} | {(e, o) for e in rivals - {o}}
            expected += (
                sum(g[a, r, b].exp() * gaps[a, b] ** 2 / 2 for a, b in pairs) - g[s, r, o] - gaps[s, o].log()
            )
        loss = model.update(memory, facts, rng).loss
        assert loss.item() == pytest.approx(expected.item() / len(facts), rel=1e-4)
    loss.backward()  # It reaches back through its own window, and no further.
    assert all(weights.grad.any() for weights in model.parameters())
    assert not memory.push.requires_grad


def test_sampling_rivals_keeps_the_mean_of_the_survival_sum():
    facts, rng = HISTORY.until(3).facts(), np.random.default_rng(0)
    whole, sampled = build(active_rivals=0, idle_rivals=12), build(active_rivals=4, idle_rivals=1)
    [exact], losses = (
        [model.update(model.dynamics.blank(), facts, rng).figures["survival_loss"] for _ in range(count)]
        for model, count in ((whole, 1), (sampled, 100))
    )
    assert np.std(losses) > 0
    assert np.mean(losses) == pytest.approx(exact, rel=0.05)


def test_the_weights_answer_for_states_that_an_earlier_window_made():
    """This window has one step, so no state that it scores was updated within it."""
    model, rng = build(), np.random.default_rng(0)
    memory = model.dynamics.blank()
    model.update(memory, HISTORY.until(6).facts(), rng)
    model.update(memory, FACTS[FACTS[:, 3] == 6], rng).loss.backward()
    assert model.dynamics.to_hidden.grad.any()
    assert model.dynamics.drifts.grad.any()


@pytest.mark.parametrize("longest_gap", [0, 7])
def test_the_hazard_is_the_integral_of_the_intensity_from_the_query_on(longest_gap):
    model = build(longest_gap=longest_gap)
    g, gaps = replayed(model, 17)
    assert 1 < gaps[0, 5] < 7
    since = gaps[0, 5].item() - 1 + np.linspace(0, 6, 1001)
    hazard = model.hazard(HISTORY.until(17), np.array([[0, 1, 5, 17]]))
    assert hazard(np.array([6]))[0] == pytest.approx(
        np.trapezoid(g[0, 1, 5].exp().item() * since.clip(max=longest_gap or 99), since), rel=1e-4
    )


def test_an_untrained_model_ranks_near_chance(demo, tmp_path):
    """With the authors' zero gaps it would rank nearly every answer first."""
    settings = {"epochs": 0, "copying_start": False, "task": "time", "progress": False}
    test = tkgrl.fit("know-evolve", demo, out=tmp_path, **settings).metrics["test"]
    assert 50 < test["mean_rank"] < 80
    assert test["best_ties"]["hits@1"] < 0.03


def test_a_long_silence_overflows_nothing():
    model, facts = build().train(), np.array([[0, 0, 1, 10**8 - 1]])
    model.update(model.dynamics.blank(), facts, np.random.default_rng(0)).loss.backward()
    assert model.matrices.grad.isfinite().all()
    assert model.matrices.grad.any()
