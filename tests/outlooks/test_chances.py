"""The parts of an outlook against hand-worked cases and slow oracles, and its leaks."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from support.graphs import Popularity, dataset_of, random_facts, shaken

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.data.timeline import Timeline
from tkgrl.outlooks.backtest import average_precision, backtest, baselines, reliability, window_starts
from tkgrl.outlooks.calibration import REPEAT, Calibration, Estimates
from tkgrl.outlooks.fitting import fit_chances
from tkgrl.outlooks.occurrences import NEVER, Occurrences
from tkgrl.outlooks.origin import Chances, ForecastOrigin
from tkgrl.outlooks.rates import at_window
from tkgrl.outlooks.search import EventFilter, largest_products, likeliest
from tkgrl.outlooks.windows import window_steps


def origin_of(chances, model, facts, step):
    history = History.of(facts, model.num_entities, model.num_relations)
    return ForecastOrigin(chances, model, chances.rates.traces(history, model.names), step)


def popularity(data):
    return Popularity(tkgrl.Config(), tkgrl.Names(data.entities, data.relations, data.timeline))


def all_triples(data):
    return np.array(list(product(*map(range, (data.num_entities, data.num_relations, data.num_entities)))))


@pytest.fixture(scope="module")
def skewed():
    """Some entities are far busier than others, and the last has no fact. Its chances are random ones."""
    rng = np.random.default_rng(0)
    facts = (rng.random((900, 4)) ** [2.5, 1.5, 2.5, 1] * [39, 3, 39, 60]).astype(int)
    data = dataset_of(facts, 40, 50, entities=40)
    torch.manual_seed(0)
    return data, shaken(Chances(data), 0.1).eval(), tkgrl.without_training(data).model


def test_occurrences_against_a_loop():
    facts, asked = random_facts(0, 60, entities=4), random_facts(1, 200, entities=5)
    known = Occurrences(History.of(facts, 5, 3))
    steps = [facts[(facts[:, :3] == own[:3]).all(axis=1), 3] for own in asked]
    pairs = list(zip(steps, asked[:, 3], strict=True))
    assert known.next_step(asked, asked[:, 3]).tolist() == [
        own[own >= t].min(initial=NEVER) for own, t in pairs
    ]
    assert known.last_step(asked, asked[:, 3]).tolist() == [own[own < t].max(initial=-1) for own, t in pairs]
    # Before step 18, windows of 4 start at 14, 10, 6, 2 and, cut short, 0.
    assert known.base_rates(asked, 18, 4).tolist() == [
        len({(17 - t) // 4 for t in own if t < 18}) / 5 for own in steps
    ]


@pytest.mark.parametrize("count", [0, 7, 100, 10_000])
def test_largest_products_against_all_of_them(count):
    rng = np.random.default_rng(count)
    first, second, groups = (
        rng.random(30) ** 9,
        rng.random(40),
        (rng.integers(4, size=30), rng.integers(3, size=40)),
    )
    pairs = [(a, b) for a, b in product(range(30), range(40)) if groups[0][a] == groups[1][b]]
    best = sorted(pairs, key=lambda pair: -first[pair[0]] * second[pair[1]])[:count]
    assert set(zip(*largest_products(first, second, count, groups), strict=True)) == set(best)


def test_a_window_lies_on_lines_between_edges_and_in_proportion_after_them():
    rows, edges = np.tile([0.0, 1, 4], (5, 1)), np.array([0, 2, 8])
    assert at_window(rows, edges, np.array([0, 1, 2, 4, 16])).tolist() == [0, 0.5, 1, 2, 8]


@pytest.mark.parametrize(
    "wanted",
    [
        EventFilter(),
        EventFilter(new_only=True),
        EventFilter(3),
        EventFilter(30, 1),
        EventFilter(object=2),
        EventFilter(None, 2),
        EventFilter(1, None, 4),
    ],
    ids=str,
)
@pytest.mark.parametrize(("within", "top"), [(1, 5), (6, 60), (25, 5)])
def test_the_search_equals_brute_force(skewed, wanted, within, top):
    data, chances, model = skewed
    origin, triples = origin_of(chances, model, data.facts, 55), all_triples(data)
    for column, value in enumerate(wanted[:3]):
        triples = triples if value is None else triples[triples[:, column] == value]
    estimates = origin.estimates(triples)
    possible = (estimates.expected[:, -1] > 0) & ~(wanted.new_only & (estimates.kind == REPEAT))
    every = origin.chance(estimates, within)[possible]
    found = likeliest(origin, within, top, wanted)
    np.testing.assert_allclose(found.chance, np.sort(every)[::-1][:top], rtol=1e-3)
    np.testing.assert_allclose(
        found.chance, origin.chance(origin.estimates(found.triples), within), rtol=1e-3
    )
    assert not found.missed
    assert 39 not in found.triples[:, ::2]


@pytest.mark.parametrize("each", range(3))
@pytest.mark.parametrize(
    "wanted", [EventFilter(), EventFilter(subject=1), EventFilter(object=2, new_only=True)]
)
def test_a_list_for_each_equals_brute_force(skewed, wanted, each):
    data, chances, model = skewed
    origin, triples = origin_of(chances, model, data.facts, 55), all_triples(data)
    for column, value in enumerate(wanted[:3]):
        triples = triples if value is None else triples[triples[:, column] == value]
    estimates = origin.estimates(triples)
    possible = (estimates.expected[:, -1] > 0) & ~(wanted.new_only & (estimates.kind == REPEAT))
    every, lists = origin.chance(estimates, 3)[possible], triples[possible, each]
    found = likeliest(origin, 3, 4, wanted._replace(each=each))
    assert set(found.triples[:, each]) == set(lists)
    for name in set(lists):
        expected = np.sort(every[lists == name])[::-1][:4]
        np.testing.assert_allclose(found.chance[found.triples[:, each] == name], expected, rtol=1e-3)


def test_the_search_asks_few_queries_and_says_when_it_is_cut_short(skewed, monkeypatch):
    data, chances, model = skewed
    origin, asked, answer = origin_of(chances, model, data.facts, 55), [], model.log_probabilities
    monkeypatch.setattr("tkgrl.outlooks.search._FIRST_ROUND", 8)
    monkeypatch.setattr(model, "log_probabilities", lambda h, q: asked.extend(q) or answer(h, q))
    likeliest(origin, 2, 3, EventFilter())
    assert len(asked) < 120  # Half of all.
    whole, short = (likeliest(origin, 2, 50, EventFilter(), budget) for budget in (1000, 6))
    left_out = [
        own
        for triple, own in zip(whole.triples.tolist(), whole.chance, strict=True)
        if triple not in short.triples.tolist()
    ]
    assert 0 < max(left_out) <= short.missed


def test_a_chance_never_falls_as_the_window_grows(skewed):
    data, chances, model = skewed
    origin = origin_of(chances, model, data.facts, 55)
    estimates = origin.estimates(all_triples(data)[::7])
    assert (np.diff([origin.chance(estimates, within) for within in range(40)], axis=0) >= 0).all()


def test_later_facts_change_no_rate_chance_or_candidate(skewed):
    data, chances, model = skewed
    whole, cut = (
        likeliest(origin_of(chances, model, facts, 45), 5, 300, EventFilter(), budget=60)
        for facts in (data.facts, data.facts[data.facts[:, 3] < 45])
    )
    assert np.array_equal(whole.triples, cut.triples)
    assert len(cut.triples) > 100
    for ours, theirs in zip((whole.chance, *whole.estimates), (cut.chance, *cut.estimates), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.slow
def test_test_facts_change_nothing_that_is_fitted_and_validation_does():
    data = dataset_of(random_facts(0, 200, entities=11))

    def fitted(**moved):
        other = replace(data, **{split: data.split(split) * [1, 1, 0, 1] + [0, 0, 11, 0] for split in moved})
        return fit_chances(popularity(data), other).state_dict()

    own, other_test, other_valid = fitted(), fitted(test=True), fitted(valid=True)
    assert all(own[name].equal(other_test[name]) for name in own)
    assert not own["calibration.terms"].equal(other_valid["calibration.terms"])


def test_calibration_undoes_a_planted_overconfidence():
    rng, edges = np.random.default_rng(0), np.array([0, 5])
    expected = np.exp(rng.uniform(-4, 1, 20_000))[:, None] * [0, 1]
    true = -np.expm1(-0.3 * expected[:, 1:] ** 0.8)
    estimates, calibration = Estimates(expected, 0 * expected, np.zeros(20_000, int)), Calibration(edges)
    calibration.fit(estimates, rng.random(true.shape) < true, np.ones(true.shape, bool), rng)
    np.testing.assert_allclose(-np.expm1(-calibration.hazard(estimates)[:, 1:]), true, atol=0.04)


@pytest.mark.slow
def test_known_rates_are_recovered():
    """Each of 300 triples happens at each step with a chance of its own."""
    rng = np.random.default_rng(0)
    triples = np.unique(rng.integers([30, 2, 30], size=(300, 3)), axis=0)
    daily = np.exp(rng.uniform(np.log(0.004), np.log(0.3), len(triples)))
    steps, rows = np.nonzero(rng.random((400, len(daily))) < daily)
    data = dataset_of(np.column_stack([triples[rows], steps]), 320, 360, entities=30, relations=2)
    model = popularity(data)  # It knows little, so the triple's own past must carry the forecast.
    chances = fit_chances(model, data)
    origin = origin_of(chances, model, data.facts, 400)
    for within in (1, 10):
        true = 1 - (1 - daily) ** within
        assert np.abs(origin.chance(origin.estimates(triples), within) - true).mean() < 0.25 * true.mean()
    queries, rows = np.unique(triples[:, :2], axis=0, return_inverse=True)
    rates = at_window(origin.rates(queries), chances.edges, 10)
    assert rates.sum() == pytest.approx(true.sum(), rel=0.1)
    # Distinct answers are not in proportion to facts, so even the true rate of facts falls short of 1.
    ours, of_facts = np.corrcoef([np.bincount(rows.ravel(), true), rates, np.bincount(rows.ravel(), daily)])[
        0, 1:
    ]
    assert ours > of_facts - 0.03
    assert (
        min(own["lead"] for own in backtest(chances, model, data, "test", 10)["baselines"].values()) > -0.02
    )


def test_the_metrics_by_hand():
    assert average_precision(np.array([True, False, True]), 4) == pytest.approx((1 + 2 / 3) / 4)
    assert reliability(np.array([0.005, 0.6, 0.8]), np.array([True, True, False])) == [
        {"from": 0.5, "to": 1, "events": 2, "chance": pytest.approx(0.7), "happened": 0.5}
    ]
    period = np.array([[0, 0, 0, 10], [0, 0, 0, 19]])
    assert [window_starts(period, within) for within in (3, 10, 11)] == [[10, 13, 17], [10], []]


def test_the_baselines_by_hand():
    old, new, other = [0, 0, 1], [0, 0, 2], [3, 0, 2]
    facts = [[*old, 0], [*old, 1], [*old, 2], [*new, 9], [*other, 7], [*other, 10]]
    known, rules = Occurrences(History.of(np.array(facts), 4, 1)), baselines(2)
    assert rules["exponential"][0](known, 10).tolist() == [new, other, old]
    assert rules["exponential"][-1](known, 10).tolist() == [old, new, other]
    assert rules["last-window"][0](known, 10).tolist() == [new]
    assert rules["popular"][-1](known, 10).tolist() == [old, new, [3, 0, 1], other]


def test_the_backtest_against_a_loop(skewed):
    data, chances, model = skewed
    metrics, precisions, errors, events = backtest(chances, model, data, "test", 5), [], 0, 0
    triples = all_triples(data)
    for start in (50, 55):
        origin = origin_of(chances, model, data.facts[data.facts[:, 3] < start], start)
        true = {tuple(fact[:3]) for fact in data.test.tolist() if start <= fact[3] < start + 5}
        chance, hits = (
            origin.chance(origin.estimates(triples), 5),
            np.array([tuple(own) in true for own in triples.tolist()]),
        )
        precisions.append(average_precision(hits[np.argsort(-chance)], len(true)))
        errors, events = errors + ((chance - hits) ** 2).sum(), events + len(true)
    assert (metrics["windows"], metrics["events"]) == (2, events)
    assert metrics["average_precision"] == pytest.approx(np.mean(precisions), abs=1e-3)
    assert metrics["brier"] == pytest.approx(errors / events, abs=1e-3)


@pytest.mark.parametrize(
    ("within", "unit", "steps", "rounded"),
    [
        (7, None, 7, False),
        (" 4W ", "day", 28, False),
        ("2 weeks", "week", 2, False),
        ("3m", "day", 91, False),
        ("30d", "month", 1, False),
        ("10d", "week", 1, True),
        ("90min", "minute", 90, False),
    ],
)
def test_windows(within, unit, steps, rounded):
    found, cautions = window_steps(within, Timeline("2024-01-01", unit) if unit else Timeline())
    assert (found, bool(cautions)) == (steps, rounded)


@pytest.mark.parametrize(
    ("within", "cause"),
    [
        ("3d", "shorter than one step"),
        (0, "shorter"),
        ("9" * 12, "up to|from 1 to"),
        *((own, "such as") for own in (-1, 1.5, True, "4x", "", "w")),
    ],
)
def test_bad_windows(within, cause):
    with pytest.raises(tkgrl.UserError, match=cause):
        window_steps(within, Timeline("2024-01-01", "week"))
    with pytest.raises(tkgrl.UserError, match="no dates"):
        window_steps("7d", Timeline())
