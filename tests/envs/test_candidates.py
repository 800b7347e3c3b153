"""Which facts a state is offered, with and without a background."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from support.graphs import dataset_of, random_facts, rows_of

from tkgrl.data.graph.appended import continued
from tkgrl.data.graph.background import Background
from tkgrl.data.graph.history import History
from tkgrl.envs.candidates import States, by_relation, latest
from tkgrl.envs.walk import Walker, WalkRules


def random_states(seed, count=60):
    bounds = [0, 5, 1, 1, 0, 0], [12, 22, 30, 5, 2, 2]
    entity, now, limit, gap, distinct, spare = np.random.default_rng(seed).integers(*bounds, (count, 6)).T
    return States(entity, now, limit, gap, gap + 12, distinct > 0, spare > 0)


def legal(history, states):
    entity, now, _, min_gap, max_gap, distinct, _ = states
    undated = rows_of(history.background_edges(entity, now, 999))
    return undated, rows_of(history.latest_edges(entity, now, 999, min_gap, distinct, 0, max_gap))


def offered(rule, history, states):
    return [
        row[int(spare) :] for row, spare in zip(rows_of(rule(history, states)), states.spare, strict=True)
    ]


def with_background(history, seed):
    return history.with_background(
        Background(random_facts(seed + 9, 60) * [1, 1, 1, 0] - [0, 0, 0, 1], 12, 3)
    )


@pytest.mark.parametrize("appended", [False, True])
@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_by_relation_takes_the_latest_of_each_relation_in_turn(seed, has_background, appended):
    facts, states = random_facts(seed), random_states(seed)
    history = History.of(facts, 12, 3)
    if appended:
        history = continued(history, 17, facts[facts[:, 3] >= 17], 12, 3)
    history = with_background(history, seed) if has_background else history
    expected = []
    for undated, dated, limit in zip(*legal(history, states), states.limit, strict=True):
        edges = undated[:limit] + dated
        turns = [sum(other[0] == edge[0] for other in edges[:n]) for n, edge in enumerate(edges)]
        expected.append([edges[n] for n in sorted(sorted(range(len(edges)), key=turns.__getitem__)[:limit])])
    assert offered(by_relation, history, states) == expected


@pytest.mark.parametrize("seed", range(3))
def test_among_the_latest_neither_dated_nor_background_facts_crowd_out_the_others(seed):
    history, states = with_background(History.of(random_facts(seed), 12, 3), seed), random_states(seed)
    for row, undated, dated, limit in zip(
        offered(latest, history, states), *legal(history, states), states.limit, strict=True
    ):
        count = Counter(gap == 0 for _, _, gap in row)
        assert row == undated[: count[True]] + dated[: count[False]]
        assert len(row) == min(limit, len(undated) + len(dated))
        assert count[True] >= min(len(undated), limit // 2)
        assert count[False] >= min(len(dated), limit // 2)


def test_a_background_fact_is_always_legal_and_the_time_rule_holds_across_it():
    history = History.of(np.array([[0, 0, 1, 5], [2, 0, 3, 4], [2, 0, 4, 6]]), 5, 2)
    history = history.with_background(Background(np.array([[1, 1, 2, -1]]), 5, 2))
    walker = Walker(history, WalkRules(time_rule="earlier"))
    walks = walker.start(np.array([[0, 0, 9]]))
    for _ in range(2):
        actions = walker.actions(walks)
        walks = walker.step(walks, actions, actions.offsets[1:] - 1)
    assert (walks.entity.tolist(), walks.gap.tolist()) == ([2], [0])
    assert rows_of(walker.actions(walks)) == [[(4, 2, 0), (3, 1, 0), (0, 3, 5)]]
    # A subject that has only background facts has no need to stay.
    assert rows_of(walker.actions(walker.start(np.array([[1, 0, 2]])))) == [[(1, 2, 0)]]


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("version", "keywords", "is_reached"),
    [
        ("v0", {}, False),
        ("v0", {"time_rule": "any"}, False),
        ("v1", {"time_rule": "not-later"}, False),
        ("v1", {}, True),
    ],
)
def test_version_1_reaches_a_rule_in_chronological_order_through_a_hub(version, keywords, is_reached):
    newer = [[1, 2, 3 + n, 4 + n % 5] for n in range(300)]
    data = dataset_of(
        np.array([[0, 0, 1, 1], [1, 1, 2, 2], *newer, [3, 0, 4, 14], [0, 2, 2, 17]]), entities=303
    )
    env = gymnasium.make(f"tkgrl/TemporalWalk-{version}", dataset=data, split="test", hops=2, **keywords)
    env.reset(options={"index": 0})
    observation, *_ = env.step(0)
    assert (2 in observation["actions"][observation["mask"] > 0, 1]) == is_reached
