"""Batches that span steps, one side alone, and a history that is updated only now and then."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.graphs import Popularity, dataset_of, names, random_facts, shaken

import tkgrl
from tkgrl._utils.distributed import ProcessGroup
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.data.graph.appended import continued
from tkgrl.data.graph.history import History
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import Protocol
from tkgrl.interfaces.spanning import across_steps, spans_steps
from tkgrl.models import simple
from tkgrl.models.recurrency import Recurrency

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

THIN = random_facts(0, count=300, steps=200)
THIN = THIN[THIN[:, 3].argsort()]
QUERIES = np.random.default_rng(1).integers(0, [12, 6, 210], (40, 3))
QUERIES = QUERIES[QUERIES[:, 2].argsort()]


def model_of(kind, typed=False):
    named = names()
    if typed:
        entities = Vocabulary("entity", named.entities, types=[f"t{n // 2}" for n in range(12)])
        named = replace(named, entities=entities)
    torch.manual_seed(0)
    model = shaken(kind(kind.config_class(), named), 0.05).eval()
    if isinstance(model, PathSum):
        model.time_scales.fit(THIN)
        model.review.trained.fill_(True)
    return model


@pytest.mark.parametrize("appended", [False, True])
@pytest.mark.parametrize(
    ("kind", "typed"), [(PathSum, False), (Recurrency, False), (Recurrency, True), (simple.Popularity, False)]
)
def test_in_a_batch_of_many_steps_no_query_sees_its_own_or_a_later_one(kind, typed, appended):
    model, history = model_of(kind, typed), History.of(THIN, 12, 3)
    if appended:
        history = continued(history, 160, THIN[THIN[:, 3] >= 160], 12, 3)
    [(rows, together)] = scored_batches(model.log_probabilities, history, QUERIES)
    assert rows == slice(0, len(QUERIES))
    for query, scores in list(zip(QUERIES, together, strict=True))[::2]:
        alone = model.log_probabilities(History.of(THIN[THIN[:, 3] < query[2]], 12, 3), query[None])
        np.testing.assert_allclose(scores, alone[0], atol=1e-4)


def test_threads_that_share_a_batch_change_no_score():
    model, history, threads = model_of(PathSum), History.of(THIN, 12, 3), torch.get_num_threads()
    queries, scores = np.repeat(QUERIES, 2, axis=0), []
    for count in (1, 2):
        torch.set_num_threads(count)
        scores.append(model.log_probabilities(history, queries))
    torch.set_num_threads(threads)
    np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize("method", ["score", "log_probabilities"])
def test_a_subclass_that_scores_in_its_own_way_gets_one_step_at_a_time(method):
    own = type("Own", (Recurrency,), {method: lambda self, *given: getattr(Recurrency, method)(self, *given)})
    assert spans_steps(model_of(type("Same", (Recurrency,), {})).log_probabilities_on_device)
    assert not spans_steps(model_of(own).log_probabilities_on_device)


def test_whole_steps_are_packed_and_each_view_ends_before_its_last_query():
    queries = np.insert(np.zeros((9, 2), int), 2, [3, 3, 5, 6, 6, 6, 6, 8, 9], axis=1)

    def seen(scorer, **keywords):
        batches = scored_batches(scorer, History.of(THIN, 12, 3), queries, 3, **keywords)
        return [(rows.start, cutoff) for rows, cutoff in batches]

    assert seen(lambda view, _: view.cutoff) == [(0, 3), (2, 5), (3, 6), (6, 6), (7, 8), (8, 9)]
    spanning = across_steps(lambda view, _: view.cutoff)
    assert seen(spanning) == [(0, 5), (3, 6), (6, 6), (7, 9)]
    assert seen(spanning, updates=np.array([3, 8])) == [(0, 3), (3, 3), (6, 3), (7, 8)]


def test_processes_get_as_many_queries_where_long_and_short_batches_take_turns():
    queries = np.insert(np.zeros((16, 2), int), 2, np.repeat([3, 5, 6, 8], 4), axis=1)

    def starts(rank):
        batches = scored_batches(lambda *_: None, History.of(THIN, 12, 3), queries, 3, ProcessGroup(rank, 2))
        return [rows.start for rows, _ in batches]

    assert (starts(0), starts(1)) == ([0, 7, 8, 15], [3, 4, 11, 12])


def test_a_history_that_is_updated_every_few_facts_by_hand():
    """Entity 1 is busiest by one fact until the test, whose facts make 2 overtake it."""
    test = [[2, 0, 3, 17], [2, 0, 4, 18], [0, 0, 2, 19], [5, 0, 2, 20]]
    data, model = dataset_of([[1, 0, 2, 0], [6, 0, 1, 14], *test]), model_of(Popularity)
    ranks = {
        every: Evaluator(data, "test", Protocol(sides="object", history_every=every)).ranks(
            model.checked_score
        )
        for every in (None, 1, 2, 3, 4)
    }
    assert {every: own.mean[2:].tolist() for every, own in ranks.items()} == {
        None: [1, 1],
        1: [1, 1],
        2: [1, 1],
        3: [2.5, 1],  # Behind 1, and level with 6.
        4: [2.5, 2.5],
    }


def test_each_side_alone_has_the_figures_of_its_half(tmp_path, cli):
    run = tkgrl.fit("recurrency", dataset_of(random_facts(0)), out=tmp_path / "run", epochs=0, progress=False)
    for side in ("object", "subject"):
        status, printed, _ = cli(
            "evaluate", run.path, "--sides", side, "--json", "--per-query", tmp_path / "q.csv"
        )
        result = json.loads(printed)
        assert (status, result["protocol"]["directions"]) == (0, side)
        assert run.metrics["test"][side].items() <= result["test"].items()
        assert {row["side"] for row in csv.DictReader((tmp_path / "q.csv").read_text().splitlines())} == {
            side
        }
    assert (
        "history updated every 5 event(s), subjects only"
        in cli("evaluate", run.path, "--sides=subject", "--history-every=5")[1]
    )


def test_a_table_that_is_never_updated_is_ranked_as_one_that_ends_before_its_test():
    data = dataset_of(THIN, 150, 175)
    before = tkgrl.without_training(replace(data, test=data.test[:0]))
    ranks = Evaluator(data, "test").ranks(lambda _, queries: before.score(queries)).mean
    result = tkgrl.without_training(data).evaluate(history_every=10**6)
    assert result["test"]["mrr"] == pytest.approx(np.mean(1 / ranks), abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--history-every=0", "--history-every"),
        ("--history-every=5 --history=multi-step", "protocols of their own"),
        ("--history-every=5 --learn-every=5", "protocols of their own"),
        ("--history-every=5 --misses", "Run them apart"),
        ("--sides=object --patterns", "Run them apart"),
        ("--sides=object --task=time", "for the entity task"),
        ("--sides=object --task=outlook", "has no filter, history, sides"),
        ("--learn-every=5", "cannot learn on"),
    ],
)
def test_what_does_not_go_together_is_refused(flags, cause, tmp_path, refused):
    run = tkgrl.fit(
        "recurrency", dataset_of(random_facts(0)), out=tmp_path, epochs=0, baselines=False, progress=False
    )
    assert cause in refused("evaluate", run.path, *flags.split())
