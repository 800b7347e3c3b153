"""The walk core on a hand-worked graph, and the rewards."""

import numpy as np
import pytest
from support.graphs import edges_of, random_facts

from tkgrl.data.graph.history import History
from tkgrl.envs.rewards import DirichletReward, _fit_histograms, fit_gap_dirichlets
from tkgrl.envs.walk import Walker, WalkRules

# One relation, so 1 is its inverse and 2 is the stay.
FACTS = np.array([[0, 0, 1, 5], [1, 0, 2, 3], [1, 0, 2, 4], [1, 0, 3, 7], [0, 0, 4, 9]])


def offered(walker, walks):
    return list(zip(*(column.tolist() for column in walker.actions(walks)[1:]), strict=True))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"time_rule": "earlier"}, [(0, 2, 5), (0, 2, 6)]),
        ({"time_rule": "not-later"}, [(1, 0, 4), (0, 2, 5), (0, 2, 6)]),
        ({"time_rule": "any"}, [(0, 3, 2), (1, 0, 4), (0, 2, 5), (0, 2, 6)]),
        ({"time_rule": "any", "distinct": True}, [(0, 3, 2), (1, 0, 4), (0, 2, 5)]),
        ({"time_rule": "any", "max_actions": 2}, [(0, 3, 2)]),
        ({"time_rule": "any", "delta": 0}, [(1, 0, 4)]),
        ({"time_rule": "any", "delta": 1}, [(1, 0, 4), (0, 2, 5)]),
        ({"time_rule": "any", "delta": 2, "reach": 5}, [(0, 3, 2), (1, 0, 4), (0, 2, 5)]),
        ({"time_rule": "any", "reach_repeats": 1}, [(0, 3, 2), (1, 0, 4)]),
    ],
)
def test_actions_under_each_rule(rules, expected):
    walker = Walker(History.of(FACTS, 6, 1), WalkRules(**rules))
    walks = walker.start(np.array([[0, 0, 9]]))
    assert offered(walker, walks) == [(0, 1, 4)]  # No stay, and not the fact of the query's own step.
    walks = walker.step(walks, walker.actions(walks), np.array([0]))
    assert offered(walker, walks) == [(2, 1, 4), *expected]


def test_a_subject_without_facts_can_only_stay():
    walker = Walker(History.of(FACTS, 6, 1), WalkRules())
    assert offered(walker, walker.start(np.array([[5, 0, 9], [0, 0, 5]]))) == [(2, 5, 0), (2, 0, 0)]


def test_the_reach_of_a_query_counts_only_earlier_repeats():
    queries = np.array([[1, 0, 9], [1, 0, 7], [1, 0, 4], [3, 0, 9]])
    walker = Walker(History.of(FACTS, 6, 1), WalkRules(reach=50, reach_repeats=2))
    assert walker.start(queries).reach.tolist() == [5, 4, 50, 50]


def test_a_subject_without_facts_in_reach_can_only_stay():
    walker = Walker(History.of(FACTS, 6, 1), WalkRules(reach=3))
    assert offered(walker, walker.start(np.array([[0, 0, 9], [0, 0, 8]]))) == [(2, 0, 0), (0, 1, 3)]


def test_a_hub_offers_no_more_than_the_cap():
    facts = np.stack(
        [np.zeros(50_000, int), np.zeros(50_000, int), *np.divmod(np.arange(50_000), 10)], axis=1
    )
    walker = Walker(History.of(facts, 5000, 1), WalkRules(max_actions=7))
    assert [gap for *_, gap in offered(walker, walker.start(np.array([[0, 0, 10]])))] == [1] * 7


def fit_dirichlet(observations):
    entries = np.stack([np.bincount(column, minlength=observations.max() + 1) for column in observations.T])
    return _fit_histograms(entries.astype(float), np.bincount(observations.sum(axis=1)).astype(float))


@pytest.mark.parametrize("alpha", [[0.2, 0.5, 1.0, 0.05], [30.0, 10.0, 5.0]])
def test_the_dirichlet_fit_recovers_a_known_alpha(alpha):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(rng.integers(0, 80, 8000), rng.dirichlet(alpha, 8000))
    np.testing.assert_allclose(fit_dirichlet(counts), alpha, rtol=0.08)


def test_gap_dirichlets_match_observations_counted_by_hand():
    facts = random_facts(0, relations=2)
    edges, alphas = edges_of(facts), fit_gap_dirichlets(facts, 3, window=5)
    for relation in (0, 1, 3, 4):
        observations = [
            [sum(other[2:] == (answer, step - gap) for other in edges) for gap in range(1, 6)]
            for _, asked, answer, step in edges
            if asked == relation
        ]
        np.testing.assert_allclose(alphas[relation], fit_dirichlet(np.array(observations)), rtol=1e-6)
    assert alphas[[2, 5]].tolist() == [[1.0] * 5] * 2  # No data.


@pytest.mark.parametrize(
    ("entity", "gap", "mean"), [(7, 1, 1.75), (7, 2, 1.25), (7, 3, 1), (7, 0, 1), (6, 1, 0)]
)
def test_shaping_pays_a_hit_the_chance_of_its_gap(entity, gap, mean):
    reward, facts = DirichletReward(np.array([[3.0, 1.0]])), np.tile([0, 0, 7, 9], (4000, 1))
    paid = reward(facts, np.full(4000, entity), np.full(4000, gap), np.random.default_rng(0))
    assert paid.mean() == pytest.approx(mean, abs=0.01)
