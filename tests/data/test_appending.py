"""A history with facts appended, against one that is built from all of them."""

import inspect
import warnings

import numpy as np
import pytest
from support.graphs import random_facts, rows_of

import tkgrl
from tkgrl._kernels import scans
from tkgrl._kernels.traces import COUNTS
from tkgrl.agents.pathsum.actions import SUBJECT_ROUTES
from tkgrl.agents.pathsum.inputs import ENTITY_KEYS, QUERY_KEYS, trace_rows
from tkgrl.agents.pathsum.traces.reading import traces_of
from tkgrl.agents.pathsum.traces.tables import Scheme
from tkgrl.data.attributes import Attributes
from tkgrl.data.dataset import in_time_order
from tkgrl.data.graph import splits
from tkgrl.data.graph.appended import AppendedHistory, continued
from tkgrl.data.graph.background import Background
from tkgrl.data.graph.history import History

ENTITIES = 14  # The base has 12.


def both(seed):
    """Twice appended to, first in place of its last two steps, and then with new entities."""
    old, rng = random_facts(seed, 400), np.random.default_rng(seed)
    first, second = (rng.integers([0, 0, 0, t], [n, 3, n, 24], (40, 4)) for n, t in ((12, 18), (14, 22)))
    second = np.concatenate([second, second[:5], old[:10] * [1, 1, 1, 0] + [0, 0, 0, 23]])
    appended = continued(continued(History.of(old, 12, 3), 18, first, 12, 3), 22, second, ENTITIES, 3)
    assert isinstance(appended, AppendedHistory)
    whole = np.concatenate([old[old[:, 3] < 18], first[first[:, 3] < 22], second])
    return appended, History.of(whole, ENTITIES, 3)


def readings(history, seed):
    rng = np.random.default_rng(seed)
    s, r, o, now, limit, gap, flag, spare = rng.integers(
        [0, 0, 0, 14, 1, 0, 0, 0], [ENTITIES, 6, ENTITIES, 27, 25, 5, 2, 3], (200, 8)
    ).T
    spared = rows_of(history.latest_edges(s, now, limit, gap, flag > 0, spare))
    return {
        "facts": history.facts(),
        "all_facts": history.all_facts(),
        "with_background": history.with_background(None).all_facts(),
        "background_edges": history.background_edges(s, now, limit),
        "has_facts": history.has_facts(s, now - 14),
        "all_edges_into": [history.all_edges_into(entity) for entity in range(ENTITIES)],
        "snapshots": history.snapshots(7),
        "steps": history.steps(),
        "until": history.until(19).facts(),
        "degree": [history.degree(s), history.degree(s, now)],
        "degrees_before": history.degrees_before(np.arange(ENTITIES), np.unique(now)),
        "count_before": history.count_before(now),
        "edges_into": [history.edges_into(entity) for entity in range(ENTITIES)],
        "latest_edges": [
            history.latest_edges(s, 30, 9),
            history.latest_edges(s, now, limit, gap, True, max_gap=gap + 6),
            [row[skipped:] for row, skipped in zip(spared, spare, strict=True)],
        ],
        "recent_edges": history.recent_edges(s, now, 4),
        "latest_facts": history.latest_facts(r),
        "are_partners": history.are_partners(s, now, history.latest_edges(o, now, 5)),
        "present": history.present(now),
        "strongest_partners": history.strongest_partners(s, r, now, 4, 2.0),
        "past_answers": history.past_answers(s, r),
        "past_links": history.past_links(s, o),
        "answer_counts": history.answer_counts(s, r),
        "relation_counts": history.relation_counts(s, o),
        "pair_counts": history.pair_counts(s, r, o),
        "repeat_gaps": [history.repeat_gaps(np.column_stack([s, r, now]), count) for count in (1, 3, 9)],
        "object_counts": history.object_counts(np.arange(6), 1.0),
        "object_counts_before": history.object_counts_before(*np.unique([r, now], axis=1)),
    }


@pytest.mark.parametrize("cutoff", [17, 18, 19, 23, 99])
@pytest.mark.parametrize("seed", range(3))
def test_every_reading_equals_that_of_a_rebuild(seed, cutoff):
    background = Background(np.array([[0, 1, 2, -1], [2, 0, 5, -1]]), ENTITIES, 3) if seed else None
    ours, expected = (readings(view.with_background(background).until(cutoff), seed) for view in both(seed))
    methods = {name for name, _ in inspect.getmembers(History, inspect.isfunction) if name[0] != "_"}
    assert ours.keys() == methods
    np.testing.assert_equal(ours, expected)


def test_a_hub_is_weighed_as_in_a_rebuild():
    facts = random_facts(0, 70_000, steps=500)
    earlier, later = facts[facts[:, 3] < 450], facts[facts[:, 3] >= 450]
    appended, rebuilt = continued(History.of(earlier, 12, 3), 450, later, 12, 3), History.of(facts, 12, 3)
    asked = np.arange(12), np.arange(12) % 6, np.arange(12) * 5 + 440, 5, 5000.0
    assert rebuilt.degree(np.arange(12), 440).min() > scans.EDGES_WEIGHED
    np.testing.assert_equal(appended.strongest_partners(*asked), rebuilt.strongest_partners(*asked))


@pytest.mark.parametrize(("cutoff", "counts_rows"), [(17, False), (20, True), (99, False), (99, True)])
def test_traces_equal_those_of_a_rebuild(cutoff, counts_rows):
    attributes = Attributes(np.arange(ENTITIES) // 4, np.arange(ENTITIES) % 3)
    scheme = Scheme((2.0, 3.0, 5.0, 9.0, 40.0), 3, attributes, counts_rows)
    rows = np.random.default_rng(0).integers([0, 0, 0, 14], [ENTITIES, 6, ENTITIES, 27], (400, 4))

    def read(history):
        traces, keys = traces_of(history.until(cutoff), scheme), [*QUERY_KEYS, *ENTITY_KEYS]
        probes = traces.probes(*rows.T)
        yield trace_rows(traces, keys, probes, probes.before + 2, [], 8 * len(keys))
        for key, field in [("s e", "q"), *((key, "e") for key in SUBJECT_ROUTES)]:
            parts = traces.split(key, field, probes)
            steps = traces.last_step(parts.found)
            yield from (parts.offsets, parts.value, steps, traces.counts(parts.found, steps + 1)[:, :COUNTS])

    for ours, expected in zip(*map(read, both(1)), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("count", "entities", "relations"), [(200, 12, 3), (5, 12, 4), (5, 25, 3)])
def test_a_long_tail_or_many_new_names_give_a_new_base(count, entities, relations):
    old, new = random_facts(0), random_facts(1, count, entities, relations, 3) + np.array([0, 0, 0, 20])
    history = continued(History.of(old, 12, 3), 20, new, entities, relations)
    expected = History.of(np.concatenate([old, new]), entities, relations)
    assert type(history) is History
    np.testing.assert_equal(*(own.latest_edges(np.arange(entities), 30, 99) for own in (history, expected)))


def events(run, seed, days, newcomer=None):
    data, rng = run.dataset, np.random.default_rng(seed)
    rows = [
        (data.entities[s], data.relations[r], data.entities[o], data.timeline.label(data.num_steps + day))
        for (s, r, o, _), day in zip(
            rng.choice(data.facts[-500:], 40), rng.choice(days, 40).tolist(), strict=True
        )
    ]
    return [(newcomer or rows[0][0], *rows[0][1:]), *rows[1:]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")
@pytest.mark.parametrize("agent", ["pathsum", "titer"])
def test_a_run_answers_from_appended_events_as_from_a_rebuild(agent, trained):
    newer = trained(agent)
    for batch in (events(newer, 0, [-2, 0]), events(newer, 1, [0, 1], "Newport (Alderbay)")):
        newer.predict("Alderbay", "Invite")
        newer = newer.with_events(batch)
    data = newer.dataset
    queries = np.concatenate([data.train[-60:, [0, 1, 3]], data.train[-60:, [0, 1, 3]] + [0, 0, 2]])
    np.testing.assert_allclose(newer.score(queries), newer.score(queries, history=data.facts), atol=1e-4)
    assert isinstance(newer._known.history, AppendedHistory)
    assert np.array_equal(data.train, in_time_order(data.train))


@pytest.mark.slow
def test_an_append_that_fails_leaves_the_history_as_it_was(trained, monkeypatch):
    run = trained("pathsum")
    good, before = events(run, 0, [0]), run.explain("Alderbay", "Invite")
    with pytest.raises(tkgrl.UserError, match="never"):
        run.with_events([*good, (*good[0][:3], "never")])
    newer = run.with_events(good)

    def out_of_memory(*_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr("tkgrl.agents.pathsum.traces.tables.accumulate", out_of_memory)
        newer.predict("Alderbay", "Invite")
    with warnings.catch_warnings(action="ignore"):
        assert run.explain("Alderbay", "Invite") == before
        assert newer.predict("Alderbay", "Invite") == run.with_events(good).predict("Alderbay", "Invite")


@pytest.mark.slow
@pytest.mark.parametrize("history", ["single-step", "multi-step"])
def test_the_splits_of_a_large_dataset_share_a_base_and_rank_the_same(history, trained, monkeypatch):
    run = trained("pathsum")
    expected = run.evaluate(history=history)["test"]
    monkeypatch.setattr(splits, "_MANY_FACTS", 1)
    train, valid, test = (splits.split_history(run.dataset, split) for split in ("train", "valid", "test"))
    assert train._index is valid._index.base is test._index.base
    assert len(valid.facts()) == len(run.dataset.train) + len(run.dataset.valid)
    assert run.evaluate(history=history)["test"]["mrr"] == pytest.approx(expected["mrr"], abs=1e-4)
