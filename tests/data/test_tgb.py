"""TGB's datasets, through the real py-tgb, on small synthetic files in its format."""

import json
import os
import pickle
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from support.graphs import random_facts
from tgb.linkproppred.dataset import PROJ_DIR, LinkPropPredDataset
from tgb.linkproppred.evaluate import Evaluator as TGBEvaluator

import tkgrl
from tkgrl.data import tgb


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("TKGRL_DATA", str(tmp_path))
    monkeypatch.setenv("TKGRL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(LinkPropPredDataset, "download", lambda self: pytest.fail("it tried to download"))
    for name in tgb.PUBLISHED_FACTS:
        monkeypatch.setitem(tgb.PUBLISHED_FACTS, name, len(random_facts(0)))


def written(root, name, seed=0, stamp=lambda step: 1990 + 2 * step):
    """The dataset's folder, and py-tgb's own reading of it."""
    folder, prefix, rng = (
        root / name.replace("-", "_"),
        "Q" * (name == "tkgl-wikidata"),
        np.random.default_rng(0),
    )
    folder.mkdir(exist_ok=True)
    rows = sorted(random_facts(seed).tolist(), key=lambda fact: fact[3])
    lines = [f"{stamp(t)},{prefix}{s + 50},{prefix}{o + 50},{r}" for s, r, o, t in rows]
    (folder / f"{name}_edgelist.csv").write_text("\n".join(["ts,head,tail,relation_type", *lines]))
    theirs = LinkPropPredDataset(name, os.path.relpath(root, PROJ_DIR), download=False)
    for split, mask in (("val", theirs.val_mask), ("test", theirs.test_mask)):
        true = {}
        for t, s, r, o in quadruples(theirs, mask):
            true.setdefault((t, s, r), []).append(o)
        # Wikidata lists its negatives, and the others what to leave out.
        sets = {
            key: rng.permutation(np.setdiff1d(range(12), own))[:5] if prefix else np.array(own)
            for key, own in true.items()
        }
        (folder / f"{name}_{split}_ns.pkl").write_bytes(pickle.dumps(sets, pickle.HIGHEST_PROTOCOL))
    return folder, theirs


def quadruples(theirs, mask):
    return np.column_stack(
        [theirs.full_data[key][mask] for key in ("timestamps", "sources", "edge_type", "destinations")]
    )


@pytest.mark.parametrize("name", ["tkgl-polecat", "tkgl-wikidata"])
def test_a_run_is_ranked_as_tgb_s_own_evaluator_ranks_it(name, tmp_path, cli):
    folder, theirs = written(tmp_path, name)
    files = sorted(folder.iterdir())
    run = tkgrl.fit("recurrency", name, out=tmp_path / "run", epochs=0, baselines=False, progress=False)
    assert [2 * len(run.dataset.split(split)) for split in ("train", "valid", "test")] == [
        mask.sum() for mask in (theirs.train_mask, theirs.val_mask, theirs.test_mask)
    ]
    theirs.load_test_ns()
    mrrs = []
    for t, s, r, o in quadruples(theirs, theirs.test_mask):
        [scores] = run.score([[s, r, (t - 1990) // 2]])
        [rivals] = theirs.negative_sampler.query_batch(*np.array([[s], [o], [t], [r]]), "test")
        given = {"y_pred_pos": scores[[o]], "y_pred_neg": scores[rivals], "eval_metric": ["mrr"]}
        mrrs.append(TGBEvaluator(name).eval(given)["mrr"])
    result = json.loads(cli("evaluate", run.path, "--filter=tgb", "--json")[1])
    assert result["test"]["mrr"] == pytest.approx(np.mean(mrrs), abs=1e-6)
    assert result["protocol"]["candidates"] == "TGB's negative sets"
    assert sorted(folder.iterdir()) == files
    assert (result["test"]["mrr"] == run.metrics["test"]["mrr"]) == (name == "tkgl-polecat")


def test_local_midnights_are_daily_steps_and_still_find_their_negative_sets(tmp_path):
    def midnight(step):  # Daylight saving starts on the tenth day.
        return int(datetime(2021, 3, 5 + step, tzinfo=ZoneInfo("America/New_York")).timestamp())

    written(tmp_path, "tkgl-polecat", stamp=midnight)
    run = tkgrl.fit(
        "recurrency", "tkgl-polecat", out=tmp_path / "run", epochs=0, baselines=False, progress=False
    )
    assert sorted(run.dataset.facts[:, 3]) == sorted(random_facts(0)[:, 3])
    assert run.dataset.timeline.label(10) == "2021-03-15"
    assert run.evaluate(filter="tgb")["test"]["mrr"] == run.metrics["test"]["mrr"]


def test_a_file_that_is_cut_short_does_not_pass_as_the_benchmark(tmp_path, refused):
    folder, _ = written(tmp_path, "tkgl-polecat")
    file, facts = folder / "tkgl-polecat_edgelist.csv", len(random_facts(0))
    file.write_text("\n".join(file.read_text().splitlines()[:-1]))
    assert f"{facts - 1} facts where tkgl-polecat has {facts}" in refused("describe", "tkgl-polecat")


def test_the_data_may_be_on_another_drive_than_py_tgb(tmp_path, monkeypatch):
    def no_relative_path(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    written(tmp_path, "tkgl-polecat")
    monkeypatch.setattr(os.path, "relpath", no_relative_path)
    assert tkgrl.load_dataset("tkgl-polecat").num_facts == len(random_facts(0))


class Greeting:
    def __reduce__(self):
        return print, ("code ran",)


@pytest.mark.slow
def test_negative_sets_that_are_code_or_of_other_data_are_refused(tmp_path, refused, trained):
    folder, _ = written(tmp_path, "tkgl-yago")
    run = tkgrl.fit(
        "recurrency", "tkgl-yago", out=tmp_path / "run", epochs=0, baselines=False, progress=False
    )
    for content, cause in ((Greeting(), "builtins.print"), ({}, "lack one of its facts")):
        (folder / "tkgl-yago_test_ns.pkl").write_bytes(pickle.dumps(content))
        assert cause in refused("evaluate", run.path, "--filter=tgb")
    written(tmp_path, "tkgl-yago", seed=1)  # py-tgb's own cache is now stale.
    assert "not those that this run was trained on" in refused("evaluate", run.path, "--filter=tgb")
    assert "tkgl datasets" in refused("evaluate", trained("recurrency").path, "--filter=tgb")
