"""PathSum's sums against enumerating every walk, its estimators against each other, and its parts by hand."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.graphs import dataset_of, edges_of, names, random_facts

import tkgrl
from tkgrl._kernels.routes import SPEEDS
from tkgrl._utils.seeding import seeded
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.agents.pathsum.choices import sampled_reward
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.time_scales import TimeScales
from tkgrl.data.graph.history import History
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.interfaces.training import Context

FACTS = random_facts(0, count=70, entities=11)  # The last entity has no facts.
EDGES = sorted(set(edges_of(FACTS)))
QUERIES = np.array([[0, 0, 20], [3, 4, 20], [5, 2, 9], [7, 1, 3], [11, 0, 15], [2, 5, 0], [1, 3, 60]])
GROUP, ROLE = np.arange(12) // 4, np.arange(12) % 4


@pytest.fixture(scope="module")
def history():
    return History.of(FACTS, 12, 3)


@pytest.fixture(
    scope="module",
    params=[(True, True), (False, True), (True, False)],
    ids=["groups", "plain", "no statistics"],
)
def model(request):
    """An untrained policy on entities named like "r1 (g0)", which weighs only some partners."""
    entities = [
        f"r{role} (g{group})" if role else f"g{group}" for group, role in zip(GROUP, ROLE, strict=True)
    ]
    with seeded(0, 0):
        config = PathSumConfig(
            review=False,
            partners=5,
            width=8,
            groups=request.param[0],
            statistics=request.param[1],
            count_rows=False,
        )
        model = PathSum(config, replace(names(), entities=Vocabulary("entity", entities))).eval()
    model.time_scales.fit(FACTS)
    leads = torch.tensor([[1, 5, 0, 4, 4, 2], [2, 2, 3, 0, 1, 1]])
    model.policy.leads.copy_(leads if config.statistics else leads[0])
    model.policy.network.entity_out.bias.data.zero_()
    return model


def last_hop(key, here, relation, subject, step, constant, silence):
    """Each fact that a route may draw, with its chance."""

    def matches(word, s, q, e, t):
        return {
            "s": s == here,
            "q": q == relation,
            "Gs": GROUP[s] == GROUP[here],
            "Ge": GROUP[e] == GROUP[here],
            "Rs": ROLE[s] == ROLE[here],
            "new": not any((s, e) == (a, b) and 0 < t - u <= silence for a, _, b, u in EDGES),
        }[word]

    facts = [edge for edge in EDGES if edge[3] < step and all(matches(word, *edge) for word in key.split())]
    weights = {fact: np.exp((fact[3] - step) / constant) for fact in facts}
    away = {fact: weight for fact, weight in weights.items() if fact[2] != subject}
    return {fact: weight / sum(away.values()) for fact, weight in away.items()}


def all_walks(model, history, query):
    """Every walk of one query, as (the partner that its path names or None, its end, its probability)."""
    (subject, relation, step), choices = query.tolist(), model.choices(history, query[None])
    constants, leads = (
        model.time_scales.constants.tolist(),
        model.policy.leads[..., relation].view(-1).tolist(),
    )
    at_subject, at_partners = choices.actions
    yield from ((None, entity, at_subject.policy[0, 0].item() / 12) for entity in range(12))
    yield from (
        (None, partner, at_partners.policy[row, 0].item()) for row, partner in enumerate(choices.partners)
    )
    for actions, relations in (
        (at_subject, [relation] * len(at_subject.routes)),
        (at_partners, [relation] * (len(at_partners.routes) - len(leads)) + leads),
    ):
        for here, row in zip(actions.here, actions.policy[:, 1:].tolist(), strict=True):
            hops = (
                last_hop(route.key, here, followed, subject, step, constants[speed], constants[2])
                for route, followed in zip(actions.routes, relations, strict=True)
                for speed in SPEEDS
            )
            for first, hop in zip(row, hops, strict=True):
                for (source, _, end, _), chance in hop.items():
                    straight = actions is at_subject or source == subject or here in (subject, end)
                    yield None if straight else here, end, first * chance


@pytest.mark.slow
def test_probabilities_are_those_of_every_walk_enumerated(model, history):
    together = model.choices(history, QUERIES)
    each_answer = torch.stack([together.probability(np.full(len(QUERIES), e)) for e in range(12)], dim=1)
    for query, dense, single in zip(QUERIES, together.distribution(), each_answer.tolist(), strict=True):
        _, ends, chances = zip(*all_walks(model, history, query), strict=True)
        expected = np.bincount(ends, chances, minlength=12)
        assert expected.sum() == pytest.approx(1, abs=1e-5)
        np.testing.assert_allclose(dense, expected, rtol=1e-4)
        np.testing.assert_allclose(single, expected, rtol=1e-4)


@pytest.mark.slow
def test_the_evidence_splits_each_answer_as_the_enumeration_does(model, history):
    for query in QUERIES:
        expected, shown = Counter(), Counter()
        for passed, end, chance in all_walks(model, history, query):
            expected[passed, end] += chance
        for answer, support in enumerate(model.support(history.until(query[2]), query, np.arange(12), 1000)):
            for path in support.paths:
                shown[path.hops[0].to if len(path.hops) == 2 else None, answer] += path.weight
                assert all(edge in EDGES and edge[3] < query[2] for hop in path.hops for edge in hop.edges)
        assert shown == pytest.approx(+expected, rel=1e-4)


@pytest.mark.slow
def test_the_mean_reinforce_gradient_approaches_the_exact_one(model, history):
    answers, rng = np.array([4, 1, 2, 0, 6, 3, 9]), np.random.default_rng(0)
    choices = model.choices(history, QUERIES)

    def gradient(probability):
        parts = torch.autograd.grad(probability.sum(), list(model.parameters()), retain_graph=True)
        return torch.cat([part.flatten() for part in parts])

    exact, errors = gradient(choices.probability(answers)), []
    for repeats in (5, 500):
        mean = sum(sampled_reward(choices, answers, 200, rng) for _ in range(repeats)) / repeats
        errors.append((gradient(mean) - exact).norm() / exact.norm())
    torch.testing.assert_close(mean, choices.probability(answers), atol=0.004, rtol=0)
    assert errors[1] < 0.05
    assert errors[1] < errors[0] / 4


@pytest.mark.slow
def test_a_critics_credit_is_paid_for_where_the_walks_end(model, history):
    choices, rng = model.choices(history, QUERIES), np.random.default_rng(0)
    entities, amounts, answers = rng.integers(12, size=(7, 3)), rng.random((7, 3)), np.zeros(7, dtype=int)
    credit, shares = choices.payouts(entities, amounts), choices.distribution()
    expected = (np.take_along_axis(shares, entities, axis=1) * amounts).sum(axis=1)
    np.testing.assert_allclose(choices.expected(credit).detach(), expected, rtol=1e-4)
    sampled = sampled_reward(choices, answers, 50_000, rng, credit).detach()
    np.testing.assert_allclose(sampled, expected + shares[:, 0], atol=0.005)


@pytest.mark.slow
def test_sampled_walks_train_the_policy_too(demo, tmp_path):
    untrained, sampled = (
        tkgrl.fit(
            dataset=demo, out=tmp_path / str(epochs), epochs=epochs, estimator="reinforce", review=False
        )
        for epochs in (0, 1)
    )
    assert sampled.metrics["valid"]["mrr"] > untrained.metrics["valid"]["mrr"] + 0.02


@pytest.mark.slow
def test_the_planted_two_hop_rule_is_learned_and_shown(trained):
    run = trained("pathsum")
    assert run.model.policy.leads[0, run.dataset.relations.find("Invite")] == run.dataset.relations.find(
        "Take advice from"
    )
    data, followed = run.dataset, []
    for subject, _, _, step in data.test[data.test[:, 1] == data.relations.find("Invite")]:
        forecast = run.explain(data.entities[subject], "Invite", time=data.timeline.label(step), top=1)
        relations = [{fact.relation for fact in step.facts} for step in forecast.answers[0].paths[0].steps]
        followed.append(
            len(relations) == 2 and "Consult" in relations[0] and "Take advice from" in relations[1]
        )
    assert np.mean(followed) > 0.5


def test_time_constants_and_the_horizon_follow_the_data():
    sparse = random_facts(0, count=200, steps=400)
    fine, coarse = TimeScales(), TimeScales()
    fine.fit(sparse * [1, 1, 1, 1440])
    coarse.fit(sparse)
    torch.testing.assert_close(fine.constants, 1440 * coarse.constants)
    assert fine.horizon // 1440 == coarse.horizon == np.ptp(sparse[:, 3]) // 8


def test_a_query_ahead_of_its_history_knows_how_far(history):
    time_scales = TimeScales()
    time_scales.horizon.fill_(5)
    queries = np.array([[0, 0, 12], [0, 0, 12], [0, 0, 22], [0, 0, 900]])
    asked = time_scales.asked(history, queries, np.array([0, 3, 0, 0]))
    assert (asked.before.tolist(), asked.now.tolist()) == ([12, 9, 20, 20], [12, 12, 22, 25])
    hidden = time_scales.draw_hidden(4000, 0.25, np.random.default_rng(0))
    assert set(hidden) == set(range(6))
    assert np.mean(hidden > 0) == pytest.approx(0.25, abs=0.02)


def test_thin_steps_take_no_more_updates_than_thick_ones(tmp_path):
    thick = random_facts(0, count=600)
    thin = thick * [1, 1, 1, 100] + np.arange(600)[:, None] % [1, 1, 1, 100]
    batches = []
    for data in (dataset_of(thick), dataset_of(thin, 1400, 1700)):
        context = Context(data.train, History.of(data.train, 12, 3), np.random.default_rng(0), None)
        batches.append(PathSum(PathSumConfig(), names()).phases(context)[0].batches)
    assert batches[0] == batches[1]


@pytest.mark.slow
def test_a_newcomer_is_forecast_from_its_first_fact(trained):
    run, newcomer = trained("pathsum"), 119
    relation, facts = run.dataset.relations.find, run.dataset.train
    assert newcomer not in facts[:, [0, 2]]
    history = [*facts, [newcomer, relation("Order goods from"), 40, 159]]
    asked = [[newcomer, relation("Pay"), 161], [40, relation("Pay") + run.dataset.num_relations, 161]]
    forwards, backwards = run.score(asked, history=history)
    assert forwards.argmax() == 40
    assert newcomer in np.argsort(-backwards)[:3]


@pytest.mark.slow
def test_an_entity_without_facts_gains_nothing_from_its_name(model, history):
    query = np.array([[8, 0, 20]])
    early = model.log_probabilities(history.until(1), query)[0]
    unseen = np.setdiff1d(np.arange(12), FACTS[FACTS[:, 3] < 1][:, [0, 2]])
    assert len(set(GROUP[unseen])) > 1
    assert len(set(early[unseen].tolist())) == 1
