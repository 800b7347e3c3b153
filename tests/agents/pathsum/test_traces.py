"""Traces and the choice of partners, against counting the facts one by one."""

import numpy as np
import pytest
from support.graphs import edges_of, random_facts

from tkgrl._kernels.traces import COUNTS, LANES, LAST_GAP, RECENCY
from tkgrl.agents.pathsum.traces.objects import close_in_time, object_lists
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.agents.pathsum.traces.tables import Scheme
from tkgrl.data.attributes import Attributes
from tkgrl.data.graph.history import History

ATTRIBUTES = Attributes(np.arange(12) // 4, np.arange(12) % 3)
SCHEME = Scheme((2.0, 3.0, 5.0, 9.0, 40.0), 4, ATTRIBUTES)
RATES = np.append(1 / np.array(SCHEME.constants), 0)


def fields(s, q, e):
    group, role = ATTRIBUTES.group, ATTRIBUTES.role
    named = {"s": s, "q": q, "e": e, "Gs": group[s], "Ge": group[e], "Rs": role[s], "Re": role[e]}
    return named | {"same": group[s] == group[e]}


def matching(edges, key, probe, before):
    s, q, e = probe
    words, wanted = key.replace("~q", "q").split(), fields(s, (q + 3) % 6 if "~q" in key else q, e)

    def is_new(s, e, t):
        return not any((s, e) == (a, b) and 0 < t - u <= SCHEME.silence for a, _, b, u in edges)

    return [
        (s, r, e, t)
        for s, r, e, t in edges
        if t < before
        and all(is_new(s, e, t) if w == "new" else fields(s, r, e)[w] == wanted[w] for w in words)
    ]


def decayed(facts, at):
    return sum((np.exp(-(at - t) * RATES) for *_, t in facts), np.zeros(COUNTS))


@pytest.fixture(scope="module")
def setting():
    facts, rng = random_facts(0, count=150, steps=40), np.random.default_rng(1)
    traces = Traces(History.of(np.concatenate([facts, facts[:20]]), 12, 3).until(33), SCHEME)
    rows = rng.integers(0, [12, 6, 12, 45], (300, 4))
    return set(edges_of(facts)), traces, rows, traces.probes(*rows.T)


@pytest.mark.parametrize("key", ["s q e", "e", "~q e", "s ~q", "new q e", "Gs Ge", "Rs q Re same", "new s"])
def test_counts_are_those_of_the_visible_matching_facts(key, setting):
    edges, traces, rows, probes = setting
    found = traces.find(key, probes)
    for row, last, counts in zip(
        rows, traces.last_step(found), traces.counts(found, rows[:, 3]), strict=True
    ):
        facts = matching(edges, key, row[:3], min(row[3], 33))
        assert last == max((t for *_, t in facts), default=-1)
        np.testing.assert_allclose(counts[:COUNTS], decayed(facts, row[3]), rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(("key", "field"), [("s e", "q"), ("s q", "e"), ("q Ge", "e"), ("new q", "e")])
def test_a_split_has_one_part_for_each_value(key, field, setting):
    edges, traces, rows, probes = setting
    parts = traces.split(key, field, probes)
    counts = traces.counts(parts.found, np.repeat(rows[:, 3], np.diff(parts.offsets)))[:, COUNTS - 1]
    for row, start, end in zip(rows, parts.offsets, parts.offsets[1:], strict=False):
        values = [fields(*fact[:3])[field] for fact in matching(edges, key, row[:3], min(row[3], 33))]
        ours = sorted(zip(parts.value[start:end], counts[start:end], strict=True))
        assert ours == [(value, values.count(value)) for value in sorted(set(values))]


@pytest.mark.parametrize("key", ["s", "s q", "q Ge", "new q", "Gs q"])
def test_shared_lists_give_each_probe_each_of_its_objects_once(key, setting):
    edges, traces, rows, probes = setting
    parts = object_lists(traces, key, probes)
    assert len(parts[0].probes.before) < len(rows) / 3
    for number, row in enumerate(rows[:60]):
        ours = []
        for objects, _, lists in parts:
            items = slice(*objects.offsets[lists[number] :][:2])
            counts = traces.counts(objects.found, np.zeros(len(objects.value), int))[items, COUNTS - 1]
            ours += zip(objects.value[items], counts, strict=True)
        values = [fact[2] for fact in matching(edges, key, row[:3], min(row[3], 33))]
        assert sorted(ours) == [(value, values.count(value)) for value in sorted(set(values))]


def test_queries_go_together_while_few_facts_lie_between_them(monkeypatch):
    monkeypatch.setattr("tkgrl.agents.pathsum.traces.objects._FACTS_SPANNED", 10)
    history = History.of(np.array([[0, 0, 1, step] for step in range(100)]), 12, 3)
    steps = np.array([90, 0, 1, 2, 3, 4, 5, 30, 50, 70, 91, 92, 92])
    parts = [steps[rows].tolist() for rows in close_in_time(history, steps, 5)]
    assert parts == [[0, 1, 2], [3, 4, 5], [30, 50, 70, 90], [91, 92, 92]]


def test_a_long_history_is_searched_to_the_very_step():
    steps = np.random.default_rng(0).permutation(3000)[:700]
    traces, before = (
        Traces(History.of(np.insert(np.zeros((700, 3), int), 3, steps, 1), 12, 3), SCHEME),
        np.arange(3002),
    )
    found = traces.find("s q e", traces.probes(0 * before, 0 * before, 0 * before, before))
    assert traces.last_step(found).tolist() == [steps[steps < step].max(initial=-1) for step in before]


def test_a_trace_worked_by_hand():
    facts = np.array([[0, 0, 1, 2], [0, 1, 1, 2], [1, 0, 0, 9], [0, 0, 1, 10]])
    traces, out = Traces(History.of(facts, 12, 3), SCHEME), np.ones((2, LANES + 1), dtype=np.float32)
    probes = traces.probes(*np.array([[0, 0, 1, 10], [0, 0, 2, 10]]).T)
    traces.write(traces.find("s e", probes), probes.before, probes.before + 6, out, 1)
    np.testing.assert_allclose(out[0, 1 : 1 + COUNTS], np.log2(2 + 2 * np.exp(-7 * RATES)), atol=0.087)
    assert out[0, COUNTS] == 2  # The plain count is 3, and powers of two are exact.
    assert out[0, 1 + RECENCY] == pytest.approx(1 / np.sqrt(1 + 6 / 2))
    assert out[0, 1 + LAST_GAP] == pytest.approx(np.log2(1 + 4 / np.sqrt(1 + 6 / 2)), abs=0.087)
    assert out[1].tolist() == [1] + [0] * LANES


def test_the_strongest_partners_leave_out_ties():
    latest, asked, old, tied = [0, 0, 1, 9], [0, 1, 2, 8], [0, 0, 3, 0], [[0, 0, 4, 5], [5, 0, 0, 5]]
    history = History.of(np.array([latest, asked, old, *tied, [0, 0, 6, 10]]), 12, 3)
    chosen = [set(history.strongest_partners([0], [1], [10], limit, 1.0)[1]) for limit in range(1, 7)]
    assert chosen == [{2}, {1, 2}, {1, 2}, {1, 2, 4, 5}, {1, 2, 3, 4, 5}, {1, 2, 3, 4, 5}]


def test_the_present_is_the_step_after_the_latest_visible_fact():
    history = History.of(np.array([[0, 0, 1, 3], [0, 0, 1, 7], [0, 0, 1, 9]]), 2, 1).until(9)
    assert history.present(np.array([0, 3, 4, 7, 8, 100])).tolist() == [0, 0, 4, 4, 8, 8]


def test_groups_and_roles_come_from_brackets():
    names = ["Police_(Australia)", "australia", "Police (Fiji)", "Citizen (Australia)", "Ann (x) Lee"]
    attributes = Attributes.of_names(names)
    assert (attributes.group.tolist(), attributes.role.tolist()) == ([0, 0, 1, 0, 2], [1, 0, 1, 2, 0])
    assert not Attributes.of_names(["Paris", "Paris (film)", "Rome", "Oslo", "Bern"]).informative
