"""Learning as events arrive: `update`, and the protocol that measures it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.folders import STORED
from support.graphs import dataset_of

import tkgrl
from tkgrl.agents.pathsum import phases
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.runs.learning_on import LearningOn

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")]


def world(steps, turn):
    """Each entity meets a random other by r0, or by r1. Whom it pays next is that of r0, until the `turn`."""
    rng, facts = np.random.default_rng(0), []
    for step in range(0, steps, 2):
        for subject in rng.permutation(40)[:8]:
            met = rng.permutation(np.delete(np.arange(40), subject))[:2]
            facts += [[subject, 0, met[0], step], [subject, 1, met[1], step]]
            facts.append([subject, 2, met[int(step >= turn)], step + 1])
    return np.array(facts)


FACTS = world(100, turn=40)


def rows(first, end):
    return [(f"e{s}", f"r{r}", f"e{o}", t) for s, r, o, t in FACTS.tolist() if first <= t < end]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = dataset_of(FACTS[FACTS[:, 3] < 60], 34, 40, entities=40)
    out = tmp_path_factory.mktemp("learning") / "run"
    return tkgrl.fit(dataset=data, out=out, epochs=1, hops=2, baselines=False, progress=False)


@pytest.fixture
def quickly(monkeypatch):
    """So that a few steps undo what this small run has learned."""
    monkeypatch.setattr(phases, "_UPDATING_RATE", 0.01)


def test_it_learns_what_has_changed_and_the_old_folder_stays_as_it_was(run, tmp_path, cli, quickly):
    before, file = contents(run.path), tmp_path / "newer.csv"
    file.write_text(
        "\n".join(["subject,relation,object,time", *(",".join(map(str, row)) for row in rows(60, 99))])
    )
    status, printed, errors = cli("update", run.path, "--events", file, "--out", tmp_path / "new", "--json")
    assert (status, json.loads(printed)["known_until"]) == (0, 98)
    assert f"Learned from {len(rows(34, 99)):,} fact(s)" in errors
    assert contents(run.path) == before

    last = FACTS[FACTS[:, 3] == 99]
    updated, appended = tkgrl.load_run(tmp_path / "new"), run.with_events(file)
    chances = [
        np.exp(each.score(last[:, [0, 1, 3]])[np.arange(8), last[:, 2]]).mean()
        for each in (updated, appended)
    ]
    assert chances[0] > chances[1] + 0.1
    # Any earlier time is answered by weights that never saw it.
    assert np.array_equal(updated.score([[3, 2, 98], [3, 2, 50]]), appended.score([[3, 2, 98], [3, 2, 50]]))
    assert any("update has seen later facts" in c for c in updated.predict("e3", "r2", time=98).cautions)
    assert updated.evaluate()["test"] == run.metrics["test"] == updated.metrics["test"]


def test_updates_chain_take_new_names_and_ignore_later_events(run, tmp_path, capsys):
    first = tkgrl.update_run(run.path, [*rows(60, 70), ("Newcomer", "r9", "e1", 69)], tmp_path / "first")
    second = tkgrl.update_run(first.path, rows(70, 80), tmp_path / "second")
    assert f"Learned from {len(rows(70, 80))} fact(s)" in capsys.readouterr().err
    assert second.explain("Newcomer", "r9").answers[0].paths
    assert "Newcomer" not in {answer.entity for answer in second.predict("e1", "r0", time=65, top=99).answers}
    later = second.with_events([*rows(80, 90), ("Latecomer", "r0", "e2", 85)])
    expected, found = (each.predict("e3", "r2", time=80).answers for each in (second, later))
    assert [answer.probability for answer in found] == pytest.approx(
        [answer.probability for answer in expected]
    )


def test_the_protocol_is_an_update_after_every_so_many_facts(run, tmp_path, quickly):
    data, weights = run.dataset, {name: tensor.clone() for name, tensor in run.model.state_dict().items()}
    result = run.evaluate(learn_every=48)
    assert result["protocol"]["history"] == "online learning after every 48 event(s)"
    assert result["test"]["mrr"] > run.metrics["test"]["mrr"] + 0.01
    torch.testing.assert_close(run.model.state_dict(), weights, rtol=0, atol=0)

    # No rank depends on the facts of its own step or a later one.
    other = data.test.copy()
    other[other[:, 3] >= 52, 2] = 0
    ranks = [
        Evaluator(each, "test").ranks(LearningOn(run.model, each, "test", 48).log_probabilities)
        for each in (data, replace(data, test=other))
    ]
    earlier = ranks[0].asked[:, 3] < 52
    assert np.array_equal(ranks[0].mean[earlier], ranks[1].mean[earlier])


def test_a_failure_leaves_nothing_and_a_damaged_update_is_refused(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "tkgrl.runs.saved_update.write_tensors", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        tkgrl.update_run(run.path, rows(60, 62), tmp_path / "new")
    assert not list(tmp_path.iterdir())
    one, other = (tkgrl.update_run(run.path, rows(60, end), tmp_path / str(end)).path for end in (62, 64))
    shutil.copy(other / "update" / "weights.safetensors", one / "update")
    with pytest.raises(tkgrl.UserError, match="damaged"):
        tkgrl.load_run(one)


def test_what_cannot_be_updated_is_refused(run, tmp_path, trained):
    for source, events, out, cause in (
        (run.path, rows(50, 60), tmp_path, "already has all of those events"),
        (run.path, rows(60, 62), run.path, "is in use"),
        (run.path, rows(60, 62), run.path / "inner", "is inside the run"),
        (trained("recurrency").path, rows(60, 62), tmp_path, "recurrency cannot learn on"),
    ):
        with pytest.raises(tkgrl.UserError, match=cause):
            tkgrl.update_run(source, events, out)


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_run_can_be_updated(version, tmp_path):
    old = tkgrl.load_run(STORED / f"format-{version}" / "pathsum")
    data = old.dataset
    event = (data.entities[0], data.relations[0], data.entities[1], data.timeline.label(data.num_steps))
    updated = tkgrl.update_run(old.path, [event], tmp_path / "new", progress=False)
    assert updated.dataset.num_facts == data.num_facts + 1
    assert np.array_equal(updated.score([[0, 0, data.num_steps]]), old.score([[0, 0, data.num_steps]]))
