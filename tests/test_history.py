"""History views against loops over a list of facts."""

import numpy as np
import pytest
from graphs import edges_of, random_facts

from tkgrl.graph.history import History

pytestmark = pytest.mark.parametrize("seed", range(4))


def rows_of(ragged):
    items = list(zip(*(column.tolist() for column in ragged[1:]), strict=True))
    return [items[start:end] for start, end in zip(ragged.offsets[:-1], ragged.offsets[1:], strict=True)]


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
        assert set(found) <= legal and len(set(found)) == len(found)
        assert [gap for *_, gap in found] == sorted(gap for *_, gap in legal)[: limit[row]]


def test_a_cap_inside_a_step_depends_on_neither_row_order_nor_later_facts(seed):
    facts = random_facts(seed, steps=3)
    earlier = np.random.default_rng(seed).permutation(facts[facts[:, 3] < 2])
    whole, part = (
        rows_of(History.of(rows, 12, 3).latest_edges(np.arange(12), 2, 4)) for rows in (facts, earlier)
    )
    assert whole == part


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
