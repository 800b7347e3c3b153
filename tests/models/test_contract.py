"""What holds for every registered forecaster."""

import json
import shutil

import numpy as np
import pytest
import torch
from support.graphs import dataset_of, random_facts

import tkgrl
from tkgrl.data.dataset import with_inverses
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.registry import FORECASTERS
from tkgrl.training.contract import CHECKS

pytestmark = pytest.mark.parametrize("agent", FORECASTERS)


@pytest.fixture
def run(agent, trained):
    return trained(agent)


@pytest.fixture(scope="module")
def queries(demo):
    """Test queries in both directions, and some for newcomers, the first step and the far future."""
    asked = with_inverses(demo.test, demo.num_relations)[::37, [0, 1, 3]]
    return np.concatenate([asked, [[119, 0, 100], [118, 12, 175], [0, 1, 0], [0, 1, 1], [3, 2, 5000]]])


def assert_same_scores(ours, expected):
    assert np.array_equal(np.isneginf(ours), np.isneginf(expected))
    np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.slow
def test_it_passes_the_public_checks(run):
    assert {name: check(run) for name, check in CHECKS.items()} == dict.fromkeys(CHECKS)


@pytest.mark.slow
def test_scores_are_log_probabilities(run, queries):
    scores = run.score(queries)
    assert scores.shape == (len(queries), run.dataset.num_entities)
    np.testing.assert_allclose(np.exp(scores).sum(axis=1), 1, atol=1e-4)


@pytest.mark.slow
def test_deleting_the_present_and_future_changes_no_score(run, queries):
    facts = run.dataset.facts
    for query, expected in list(zip(queries, run.score(queries), strict=True))[::-3]:
        assert_same_scores(run.score([query], history=facts[facts[:, 3] < query[2]])[0], expected)


@pytest.mark.slow
def test_a_fact_counts_from_the_step_after_its_own(run):
    queries, facts = [[0, 4, 190], [0, 4, 191]], run.dataset.facts
    before, after = run.score(queries), run.score(queries, history=[*facts, [0, 4, 77, 190]])
    assert_same_scores(after[0], before[0])
    assert after[1, 77] > before[1, 77] + 0.01


@pytest.mark.slow
def test_other_queries_and_row_order_change_no_score(run, queries):
    rng = np.random.default_rng(0)
    crowd = np.concatenate([queries, [[s, s % 18, step] for s in range(120) for step in queries[:2, 2]]])
    order = rng.permutation(len(crowd))
    together = run.score(crowd[order], history=rng.permutation(run.dataset.facts))[np.argsort(order)]
    assert_same_scores(together[: len(queries)], np.concatenate([run.score([query]) for query in queries]))


@pytest.mark.slow
def test_batch_size_changes_no_metric(run):
    evaluator = Evaluator(run.dataset, "test")
    small, large = (evaluator.ranks(run.model.log_probabilities, size).mean for size in (7, 512))
    assert np.mean(1 / small) == pytest.approx(np.mean(1 / large), abs=1e-4)


@pytest.mark.slow
def test_a_moved_run_scores_and_evaluates_the_same(run, queries, tmp_path):
    moved = tkgrl.load_run(shutil.copytree(run.path, tmp_path / "moved"))
    assert np.array_equal(moved.score(queries), run.score(queries))
    for split in ("valid", "test"):
        assert moved.evaluate(split)[split] == run.metrics[split]


@pytest.mark.slow
def test_the_seed_fixes_the_run_and_test_facts_change_nothing(agent, tmp_path):
    facts = random_facts(0)
    others = facts.copy()
    others[facts[:, 3] >= 17, 2] = 0
    first, second = (
        tkgrl.fit(
            agent, dataset_of(rows), out=tmp_path / name, epochs=2, seed=5, device="cpu", progress=False
        )
        for name, rows in (("first", facts), ("second", others))
    )
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    assert first.metrics["valid"] == second.metrics["valid"]
    assert first.metrics["test"] != second.metrics["test"]


def test_it_trains_on_the_least_data(agent, tmp_path):
    data = dataset_of([[0, 0, 1, 0], [0, 0, 1, 14], [1, 1, 2, 17]], entities=4, relations=2)
    run = tkgrl.fit(agent, data, out=tmp_path, progress=False)
    np.testing.assert_allclose(np.exp(run.score([[0, 0, 18], [3, 3, 18]])).sum(axis=1), 1, atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")
def test_evidence_adds_up_and_holds_only_real_earlier_facts(run, queries):
    if not isinstance(run.model, GivesPaths):
        pytest.skip("it gives no evidence")
    data, crossed = run.dataset, 0
    known = {
        (data.entities[s], data.relations[r], data.entities[o], data.timeline.label(t))
        for s, r, o, t in data.facts
    }
    for query, scores in zip(queries, run.score(queries), strict=True):
        side = "subject" if query[1] < data.num_relations else "object"
        start, time = data.entities[query[0]], data.timeline.label(query[2])
        forecast = run.explain(
            **{side: start}, relation=data.relations[query[1] % data.num_relations], time=time
        )
        printed = json.loads(json.dumps(forecast.to_dict(), allow_nan=False))
        assert printed["answers"][0]["probability"] == pytest.approx(np.exp(scores.max()), rel=1e-3)
        for answer in printed["answers"]:
            shown = [path["probability"] for path in answer["paths"]]
            assert shown == sorted(shown, reverse=True)
            assert len(shown) <= 3
            assert sum(shown) + answer["remainder"] == pytest.approx(answer["probability"], rel=1e-4)
            for path in answer["paths"]:
                here = start
                for step in path["steps"]:
                    assert step["facts"] or step["kind"] != "fact"
                    for fact in step["facts"]:
                        assert tuple(fact.values()) in known
                        assert fact["time"] < time
                        if step["kind"] == "fact":
                            assert {fact["subject"], fact["object"]} == {here, step["to"]}
                            crossed += 1
                    here = step["to"]
                assert here == answer["entity"]
    assert crossed > len(queries)


@pytest.mark.slow
def test_all_paths_together_leave_no_remainder(run):
    if not isinstance(run.model, GivesPaths):
        pytest.skip("it gives no evidence")
    for answer in run.explain("Alderbay", "Invite", top=20, paths=1000).answers:
        assert answer.remainder <= 1e-4 * answer.probability
