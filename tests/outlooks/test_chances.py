"""The parts of an outlook against hand-worked cases and slow oracles, and its leaks."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from support.graphs import Popularity, dataset_of, random_facts

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.data.timeline import DAY, Timeline
from tkgrl.evaluation.batches import scored_batches
from tkgrl.outlooks.backtest import backtest, window_starts
from tkgrl.outlooks.calibration import REPEAT, Calibration, Estimates, Outcomes
from tkgrl.outlooks.earlier import Chances
from tkgrl.outlooks.edges import at_window, edges_for
from tkgrl.outlooks.looking_back import HALF_LIVES
from tkgrl.outlooks.occurrences import NEVER, Occurrences
from tkgrl.outlooks.pasts import Pasts, Reading
from tkgrl.outlooks.rates import SIGNS
from tkgrl.outlooks.rules import chances_by_rules, rankings_by_rules
from tkgrl.outlooks.scorecard import scorecard
from tkgrl.outlooks.scoring import average_precision, reliability
from tkgrl.outlooks.search import EventFilter, largest_products, likeliest
from tkgrl.outlooks.windows import window_steps


def chances_of(model, facts, step_minutes=None):
    history = History.of(facts, model.num_entities, model.num_relations)
    return Chances(history, step_minutes, partial(scored_batches, model.log_probabilities, history))


def popularity(data):
    return Popularity(tkgrl.Config(), tkgrl.Names(data.entities, data.relations, data.timeline))


def all_triples(data):
    return np.array(list(product(*map(range, (data.num_entities, data.num_relations, data.num_entities)))))


@pytest.fixture(scope="module")
def skewed():
    """Some entities are far busier than others, and the last has no fact."""
    rng = np.random.default_rng(0)
    facts = (rng.random((900, 4)) ** [2.5, 1.5, 2.5, 1] * [39, 3, 39, 60]).astype(int)
    data = dataset_of(facts, 40, 50, entities=40)
    model = tkgrl.without_training(data).model
    return data, chances_of(model, data.facts), model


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


def test_a_window_lies_on_a_power_law_between_edges():
    rows, edges = np.tile([1.0, 4, 8], (5, 1)), np.array([1, 4, 16])
    assert at_window(rows, edges, np.array([0, 1, 2, 8, 16])) == pytest.approx([0, 1, 2, 32**0.5, 8])
    assert edges_for(30, DAY).tolist() == edges_for(31, None).tolist() == [1, 3, 7, 31]
    assert edges_for(12, 30.44 * DAY).tolist() == [1, 3, 12]


def test_the_rates_that_are_read_are_decayed_counts_of_distinct_events():
    facts = random_facts(0, 300, entities=4)
    start, triples = int(facts[:, 3].max()) - 1, np.unique(facts[facts[:, 3] < 3, :3], axis=0)
    part = Reading(Pasts(History.of(facts, 4, 3), None), start, np.array([1, 3])).of_triples(triples)[
        "triple"
    ]
    for triple, rates in zip(triples, part.rate[part.of_event].numpy(), strict=True):
        steps = np.unique(facts[(facts[:, :3] == triple).all(axis=1) & (facts[:, 3] < start), 3])
        for (length, of_edge), (lane, life) in product(
            zip((1, 3), rates, strict=True), list(enumerate(HALF_LIVES))[2:]
        ):
            events = np.minimum(np.diff(steps, prepend=-99) / length, 1) @ 0.5 ** (
                (start - 0.5 - steps) / length / life
            )
            windows = life / np.log(2) * (1 - 0.5 ** (((start - steps[0]) / length + 0.5) / life))
            assert of_edge[lane] == pytest.approx(events / windows, rel=0.03, abs=1e-3)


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
    data, chances, _ = skewed
    origin, triples = chances.origin(55, within), all_triples(data)
    for column, value in enumerate(wanted[:3]):
        triples = triples if value is None else triples[triples[:, column] == value]
    estimates = origin.estimates(triples)
    possible = (estimates.by_paths[:, -1] > 0) & ~(wanted.new_only & (estimates.kind == REPEAT))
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
    data, chances, _ = skewed
    origin, triples = chances.origin(55, 3), all_triples(data)
    for column, value in enumerate(wanted[:3]):
        triples = triples if value is None else triples[triples[:, column] == value]
    estimates = origin.estimates(triples)
    possible = (estimates.by_paths[:, -1] > 0) & ~(wanted.new_only & (estimates.kind == REPEAT))
    every, lists = origin.chance(estimates, 3)[possible], triples[possible, each]
    found = likeliest(origin, 3, 4, wanted._replace(each=each))
    assert set(found.triples[:, each]) == set(lists)
    for name in set(lists):
        expected = np.sort(every[lists == name])[::-1][:4]
        np.testing.assert_allclose(found.chance[found.triples[:, each] == name], expected, rtol=1e-3)


def test_the_search_asks_few_queries_and_says_when_it_is_cut_short(skewed, monkeypatch):
    _, chances, _ = skewed
    origin, asked = chances.origin(55, 3), []
    origin = replace(
        origin, answering=lambda queries, ask=origin.answering: asked.extend(queries) or ask(queries)
    )
    monkeypatch.setattr("tkgrl.outlooks.search._FIRST_ROUND", 8)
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
    """Each window is asked afresh, as a user would, and across several edges."""
    data, _, model = skewed
    triples, by_window = all_triples(data)[::7], []
    for within in (1, 2, 3, 4, 7, 8, 30, 31, 32, 100):
        origin = chances_of(model, data.facts, DAY).origin(55, within)
        by_window.append(origin.chance(origin.estimates(triples), within))
    assert (np.diff(by_window, axis=0) >= -1e-6).all()
    assert (by_window[-1] > 2 * by_window[0]).mean() > 0.9


def test_later_facts_change_no_rate_chance_candidate_or_scorecard(skewed):
    data, _, model = skewed
    both = [chances_of(model, facts, DAY) for facts in (data.facts, data.facts[data.facts[:, 3] < 45])]
    both[0].origin(58, 20)  # Nor does what was asked before.
    whole, cut = (likeliest(each.origin(45, 2), 2, 300, EventFilter(), budget=60) for each in both)
    assert np.array_equal(whole.triples, cut.triples)
    assert len(cut.triples) > 100
    for ours, theirs in zip((whole.chance, *whole.estimates), (cut.chance, *cut.estimates), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    ours, theirs = (scorecard(each, 45, 2, data.timeline) for each in both)
    assert ours["brier"] == pytest.approx(theirs["brier"], rel=1e-4)
    assert ours["rules"] == theirs["rules"]


@pytest.mark.parametrize("kind", range(REPEAT + 1))
def test_calibration_undoes_a_planted_overconfidence(kind):
    rng, earlier = np.random.default_rng(0), []
    for _ in range(40):
        logit, signs = rng.uniform(-4, 1, (300, 1)), np.zeros((300, 1, SIGNS))
        estimates = Estimates(
            np.logaddexp(0, logit), np.zeros(300), logit, signs, np.ones((300, 1)), np.full(300, kind)
        )
        true = 1 / (1 + np.exp(2.5 - 0.8 * logit))
        happened = [(rng.random(true.shape) < true)[estimates.kind == each] for each in range(REPEAT + 1)]
        earlier.append(Outcomes(list(map(estimates.terms, range(REPEAT + 1))), happened, np.ones(1)))
    before, after = (
        -np.expm1(-each.hazard(estimates))
        for each in (Calibration.unfitted(1), Calibration.fitted(earlier, 1))
    )
    assert np.abs(after - true).max() < 0.04 < 0.1 < np.abs(before - true).max()


def test_a_few_surprises_do_not_lift_all_unlikely_events():
    def first_times(by_paths):
        zeros, kinds = np.zeros((len(by_paths), 1)), np.ones(len(by_paths), dtype=int)
        return Estimates(
            by_paths[:, None], zeros[:, 0], zeros, zeros[..., None].repeat(SIGNS, 2), zeros, kinds
        )

    surprises = first_times(np.geomspace(1e-6, 1e-2, 20))
    happened = [(np.arange(20) % 4 == 0)[surprises.kind == kind, None] for kind in range(REPEAT + 1)]
    earlier = [Outcomes(list(map(surprises.terms, range(REPEAT + 1))), happened, np.ones(1))] * 6
    unlikely, likelier = Calibration.fitted(earlier, 1).hazard(first_times(np.array([1e-7, 1e-3])))[:, 0]
    assert unlikely < 0.02 * likelier


@pytest.mark.slow
def test_a_first_time_event_that_a_rule_makes_sure_of_gets_a_high_chance(trained):
    """Nine in ten of the demo's orders, proposals and consultations are followed up within days."""
    run = trained("pathsum")
    outlook = run.outlook(4, run.dataset.timeline.label(190), new_only=True)
    check = run.check_outlook(outlook)
    assert check["foreseen"] > 5
    assert check["happened"] == pytest.approx(check["foreseen"], abs=3)


@pytest.mark.slow
def test_known_rates_are_recovered():
    """Each of 300 triples happens at each step with a chance of its own."""
    rng = np.random.default_rng(0)
    triples = np.unique(rng.integers([30, 2, 30], size=(300, 3)), axis=0)
    daily = np.exp(rng.uniform(np.log(0.004), np.log(0.3), len(triples)))
    steps, rows = np.nonzero(rng.random((400, len(daily))) < daily)
    data = dataset_of(np.column_stack([triples[rows], steps]), 320, 360, entities=30, relations=2)
    # The forecaster knows little, so the triple's own past must carry it.
    chances = chances_of(popularity(data), data.facts)
    # Real tables drift, so the network discounts what is hundreds of windows old. That costs most at 1 step.
    for within, most in ((1, 1 / 3), (10, 1 / 5)):
        origin, true = chances.origin(400, within), 1 - (1 - daily) ** within
        estimates = origin.estimates(triples)
        assert np.abs(origin.chance(estimates, within) - true).mean() < most * true.mean()
        assert origin.expected(estimates, within).sum() == pytest.approx(within * daily.sum(), rel=0.1)
    queries, rows = np.unique(triples[:, :2], axis=0, return_inverse=True)
    rates = at_window(origin.rates(queries), origin.edges, 10)
    assert rates.sum() == pytest.approx(true.sum(), rel=0.1)
    # Distinct answers are not in proportion to facts, so even the true rate of facts falls short of 1.
    ours, of_facts = np.corrcoef([np.bincount(rows.ravel(), true), rates, np.bincount(rows.ravel(), daily)])[
        0, 1:
    ]
    assert ours > of_facts - 0.03
    metrics = backtest(chances, [(start, 10) for start in range(360, 400, 10)])
    assert min(own["lead"] for own in metrics["baselines"].values()) > -0.02
    assert metrics["brier"] < 1.03 * min(metrics["rules"].values())


@pytest.mark.slow
def test_a_closed_season_is_foreseen_and_a_half_done_day_is_no_fall():
    rng = np.random.default_rng(0)
    days = np.arange(4 * 365 + 200)
    steps, team = np.nonzero(rng.random((len(days), 40)) < 0.8 * (days % 365 < 200)[:, None])
    facts = np.column_stack([team, 0 * team, (team + 1) % 40, steps])
    model, triples = (
        popularity(dataset_of(facts, 1000, 1200, entities=40, relations=1)),
        np.unique(facts[:, :3], axis=0),
    )

    def mean_chance(rows, step, within):
        origin = chances_of(model, rows, DAY).origin(step, within)
        return origin.chance(origin.estimates(triples), within).mean()

    middle = 4 * 365 + 100
    assert mean_chance(facts, len(days) + 3, 30) < 0.3 < 0.9 < mean_chance(facts, middle, 30)
    half_done = facts[(steps < middle - 1) | (team < 3)]
    assert mean_chance(half_done, middle, 1) == pytest.approx(0.8, abs=0.08)


def test_the_metrics_by_hand():
    assert average_precision(np.array([True, False, True]), 4) == pytest.approx((1 + 2 / 3) / 4)
    assert reliability(np.array([0.005, 0.6, 0.8]), np.array([True, True, False])) == [
        {"from": 0.5, "to": 1, "events": 2, "chance": pytest.approx(0.7), "happened": 0.5}
    ]
    assert [window_starts(10, 20, within) for within in (3, 10, 11)] == [[10, 13, 17], [10], []]


def test_the_baselines_by_hand():
    old, new, other = [0, 0, 1], [0, 0, 2], [3, 0, 2]
    facts = [[*old, 0], [*old, 1], [*old, 2], [*new, 9], [*other, 7], [*other, 10]]
    known, rules = Occurrences(History.of(np.array(facts), 4, 1)), rankings_by_rules(2)
    assert rules["exponential"][0](known, 10).tolist() == [new, other, old]
    assert rules["exponential"][-1](known, 10).tolist() == [old, new, other]
    assert rules["last-window"][0](known, 10).tolist() == [new]
    assert rules["popular"][-1](known, 10).tolist() == [old, new, [3, 0, 1], other]
    # Counted back from step 10 in twos, `old` has one row in the fourth window and two in the fifth.
    chances = chances_by_rules(known, np.array([old, new, [1, 0, 1]]), 10, 2)
    assert chances["recent"].tolist() == [[2 / 5, 1 / 5, 0]]
    assert chances["share"][1] == pytest.approx(np.array([1 / 8 + 1 / 16, 1, 0]) / (31 / 16))
    assert chances["share"][-1] == pytest.approx([2 / 5, 1, 0], abs=1e-4)
    assert chances["poisson"][7] == pytest.approx(-np.expm1([-3 / 5, -1 / 5, 0]), abs=1e-4)


def test_the_backtest_against_a_loop(skewed):
    data, chances, model = skewed
    metrics, precisions, errors, events = backtest(chances, [(50, 5), (55, 5)]), [], 0, 0
    triples = all_triples(data)
    for start in (50, 55):
        origin = chances_of(model, data.facts[data.facts[:, 3] < start]).origin(start, 5)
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


def test_the_scorecard_is_of_the_outlooks_that_were_made_then(skewed):
    data, chances, model = skewed
    windows = scorecard(chances, 58, 3, data.timeline)["windows"]
    starts = [window["time"] for window in windows]
    assert min(np.diff([*starts, 58])) >= 3
    for start, window in zip(starts[-3:], windows[-3:], strict=True):
        listed = likeliest(
            chances_of(model, data.facts[data.facts[:, 3] < start]).origin(start, 3), 3, 10, EventFilter()
        )
        true = {tuple(fact[:3]) for fact in data.facts.tolist() if start <= fact[3] < start + 3}
        assert window["foreseen"] == pytest.approx(listed.chance.sum(), rel=1e-3)
        assert window["happened"] == len(true & set(map(tuple, listed.triples.tolist())))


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
