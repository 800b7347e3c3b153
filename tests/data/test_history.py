"""History views against loops over a list of facts."""

from collections import Counter

import numpy as np
import pytest
from support.graphs import edges_of, random_facts, rows_of

from tkgrl._utils.arrays import sorting_order
from tkgrl.data.graph.history import History, Surroundings

pytestmark = pytest.mark.parametrize("seed", range(4))


@pytest.mark.parametrize("distinct", [False, True])
def test_latest_edges(seed, distinct):
    facts, rng = random_facts(seed), np.random.default_rng(seed)
    entities, now, limit, min_gap = rng.integers([0, 0, 1, 0], [12, 25, 40, 5], (60, 4)).T
    windows = History.of(facts, 12, 3).until(16).latest_edges(entities, now, limit, min_gap, distinct)
    for row, found in enumerate(rows_of(windows)):
        newest = min(15, now[row] - max(min_gap[row], 1))
        legal = {(r, o, now[row] - t) for s, r, o, t in edges_of(facts) if s == entities[row] and t <= newest}
        if distinct:
            legal = {edge for edge in legal if edge == min(other for other in legal if other[:2] == edge[:2])}
        assert set(found) <= legal
        assert len(set(found)) == len(found)
        assert [gap for *_, gap in found] == sorted(gap for *_, gap in legal)[: limit[row]]


def test_a_cap_inside_a_step_depends_on_neither_row_order_nor_later_facts(seed):
    facts = random_facts(seed, steps=3)
    earlier = np.random.default_rng(seed).permutation(facts[facts[:, 3] < 2])
    whole, part = (
        rows_of(History.of(rows, 12, 3).latest_edges(np.arange(12), 2, 4)) for rows in (facts, earlier)
    )
    assert whole == part


def test_degrees_and_partners_of_rows_that_repeat_an_entity_at_other_times(seed):
    facts, rng = random_facts(seed, count=40), np.random.default_rng(seed)
    history, edges = History.of(facts, 14, 3), set(edges_of(facts))  # Two entities have no facts.
    entities, now = rng.integers([14, 25], size=(100, 2)).T
    seen = [
        [o for s, _, o, t in edges if s == own and t < step] for own, step in zip(entities, now, strict=True)
    ]
    assert history.degree(entities, now).tolist() == list(map(len, seen))
    others = history.latest_edges(rng.integers(12, size=100), 99, 20)
    expected = [o in own for own, row in zip(seen, rows_of(others), strict=True) for _, o, _ in row]
    assert history.are_partners(entities, now, others).tolist() == expected


def test_the_steps_are_those_of_the_visible_facts(seed):
    facts = random_facts(seed, count=15)
    for cutoff in (0, 7, 11, 99):
        expected = sorted({step for step in facts[:, 3].tolist() if step < cutoff})
        assert History.of(facts, 12, 3).until(cutoff).steps().tolist() == expected


def test_past_answers_counts_and_partners(seed):
    facts = random_facts(seed)
    history, edges = History.of(facts, 12, 3).until(11), [edge for edge in edges_of(facts) if edge[3] < 11]
    subjects, relations = np.divmod(np.arange(72), 6)
    for subject, relation, found in zip(
        subjects, relations, rows_of(history.past_answers(subjects, relations)), strict=True
    ):
        expected = {(*edge[2:], edges.count(edge)) for edge in edges if edge[:2] == (subject, relation)}
        assert sorted(found) == sorted(expected)

    counts = np.zeros((6, 12))
    for _, relation, object_, step in edges:
        counts[relation, object_] += 1 / (1 + max(edge[3] for edge in edges if edge[1] == relation) - step)
    np.testing.assert_allclose(history.object_counts(np.arange(6), decay=1), counts)

    others = history.latest_edges(np.arange(12)[::-1], 11, 20)
    partners = {(s, o) for s, _, o, t in edges if t < 4}
    expected = [(row, edge[1]) in partners for row, found in enumerate(rows_of(others)) for edge in found]
    assert history.are_partners(np.arange(12), 4, others).tolist() == expected


def test_a_view_only_narrows_and_is_read_only(seed):
    history = History.of(random_facts(seed), 12, 3)
    assert history.until(5).until(9) == history.until(5) != history.until(9)
    assert len({history.until(5), history.until(5)}) == 1
    assert history.until(5).facts()[:, 3].max() == 4
    with pytest.raises(ValueError, match="read-only"):
        history.facts()[0, 0] = 1
    with pytest.raises(IndexError):
        history.degree(np.array([seed + 12]))


def test_links_counts_and_latest_facts(seed):
    facts = random_facts(seed, count=150, entities=6)
    history, edges = History.of(facts, 12, 4).until(11), {edge for edge in edges_of(facts, 4) if edge[3] < 11}
    firsts, seconds = np.divmod(np.arange(64), 8)
    for s, o, found in zip(firsts, seconds, rows_of(history.past_links(firsts, seconds)), strict=True):
        assert sorted(found) == sorted((r, t) for a, r, b, t in edges if (a, b) == (s, o))
        assert [t for _, t in found] == sorted((t for _, t in found), reverse=True)
    by_relation, by_object = (
        Counter((8 * s + r, o) for s, r, o, _ in edges),
        Counter((8 * s + o, r) for s, r, o, _ in edges),
    )
    for counts, expected in ((history.answer_counts, by_relation), (history.relation_counts, by_object)):
        assert {(row, id_): n for row, id_, n in zip(*counts(firsts, seconds), strict=True)} == expected
    for relation, (s, o, t) in enumerate(history.latest_facts(np.arange(8))):
        assert t == max((edge[3] for edge in edges if edge[1] == relation), default=-1)
        assert (s, relation, o, t) in edges or (s, o, t) == (-1, -1, -1)


def test_recent_edges_count_snapshots(seed):
    facts, (entities, now) = random_facts(seed, steps=8) * [1, 1, 1, 3], np.divmod(np.arange(300), 25)
    found = rows_of(History.of(facts, 12, 3).until(17).recent_edges(entities, now, 2))
    for entity, step, own in zip(entities, now, found, strict=True):
        window = sorted({t for t in facts[:, 3] if t < min(step, 17)}, reverse=True)[:2]
        assert set(own) == {
            (r, o, 1 + window.index(t)) for s, r, o, t in edges_of(facts) if s == entity and t in window
        }


def test_surroundings_reach_both_ways(seed):
    facts, (entities, now) = random_facts(seed), np.divmod(np.arange(300), 25)
    found = rows_of(Surroundings.of(facts, 12, 3).nearest_edges(entities, now, 7))
    for entity, step, own in zip(entities, now, found, strict=True):
        edges = {(r, o, step - t) for s, r, o, t in edges_of(facts) if s == entity}
        gaps = sorted(gap for *_, gap in edges)
        assert set(own) <= edges
        assert [gap for *_, gap in own] == [g for g in gaps if g <= 0][-7:] + [g for g in gaps if g > 0][:7]


@pytest.mark.parametrize("count", [0, 5, 2047, 2048, 9000])
def test_the_sorting_order_is_that_of_lexsort(seed, count):
    rng = np.random.default_rng(seed)
    wide = rng.integers(2**64, size=40, dtype=np.uint64)[rng.integers(40, size=count)]
    signed = rng.choice(np.array([-(2**31), -1, 0, 2**31 - 1], dtype=np.int32), count)
    few, same = rng.integers(3, size=count), np.full(count, -7)
    close = wide[:1] ^ few.astype(np.uint64)  # These tie on all but their last bits.
    for keys in (
        [same],
        [few],
        [wide],
        [wide, close],
        [few, wide, same, signed],
        [wide, signed, wide.view(np.int64), few],
    ):
        assert np.array_equal(sorting_order(*keys), np.lexsort(keys))
