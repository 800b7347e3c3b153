"""TGB's datasets, through the real py-tgb, on small synthetic files in its format."""

import json
import os
import pickle
from datetime import datetime
from functools import partial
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
    assert "its own datasets" in refused("evaluate", trained("recurrency").path, "--filter=tgb")


def written_edges(root, name):
    """As `written`, for a dataset without inverses. Users are 0 to 11, and in `tgbl-wiki` so are pages."""
    folder, rng, version = (
        root / name.replace("-", "_"),
        np.random.default_rng(0),
        "_v2" * (name == "tgbl-wiki"),
    )
    folder.mkdir()
    rows = sorted(random_facts(0).tolist(), key=lambda fact: fact[3])
    lines = [f"{s},{o},{7.0 * t},0,0.5" if version else f"{7 * t},{s},{o},{2 * r}" for s, r, o, t in rows]
    (folder / f"{name}_edgelist{version}.csv").write_text("\n".join(["header", *lines]))
    (folder / f"{name}_nodetype.csv").write_text("\n".join(["id,type", *(f"{n},{n % 2}" for n in range(12))]))
    theirs = LinkPropPredDataset(name, os.path.relpath(root, PROJ_DIR), download=False)
    theirs.full_data.setdefault("edge_type", 0 * theirs.full_data["sources"])
    objects = np.unique(theirs.full_data["destinations"])
    for split, mask in (("val", theirs.val_mask), ("test", theirs.test_mask)):
        edges = quadruples(theirs, mask)
        sets = {
            (s, o, t) if version else (t, s, r): rng.permutation(
                np.setdiff1d(objects, edges[(edges[:, :2] == [t, s]).all(axis=1), 3])
            )[:5]
            for t, s, r, o in edges
        }
        (folder / f"{name}_{split}_ns{version}.pkl").write_bytes(pickle.dumps(sets))
    return folder, theirs


@pytest.mark.parametrize("name", ["tgbl-wiki", "thgl-software"])
def test_the_leaderboards_row_is_what_tgb_s_own_evaluator_gives(name, tmp_path, cli, refused):
    folder, theirs = written_edges(tmp_path, name)
    files, settings = sorted(folder.iterdir()), {"epochs": 0, "baselines": False, "progress": False}
    runs = [tkgrl.fit("recurrency", name, out=tmp_path / str(seed), seed=seed, **settings) for seed in (0, 1)]
    entities = runs[0].dataset.entities
    assert (entities.sides, len(set(entities.types or ()))) == (
        (("subject",) * 12 + ("object",) * 12, 0) if name == "tgbl-wiki" else (None, 2)
    )
    theirs.load_val_ns()
    theirs.load_test_ns()
    means = []
    for split, mask in (("test", theirs.test_mask), ("val", theirs.val_mask)):
        mrrs = []
        for t, s, r, o in quadruples(theirs, mask):
            [scores] = runs[0].score([[s, r, t // 7]])
            [rivals] = theirs.negative_sampler.query_batch(
                *np.array([[s], [o], [t], [r]])[: 3 if name == "tgbl-wiki" else 4], split_mode=split
            )
            given = {"y_pred_pos": scores[[o]], "y_pred_neg": scores[rivals], "eval_metric": ["mrr"]}
            mrrs.append(TGBEvaluator(name).eval(given)["mrr"])
        means.append(np.mean(mrrs))
    printed = cli("leaderboard", *(run.path for run in runs))[1]
    assert f"| recurrency | {means[0]:.3f} ± 0.000 | {means[1]:.3f} ± 0.000 |" in printed
    assert "objects only, TGB's negative sets" in printed
    assert "asks for 5 runs, and this has 2" in printed
    assert sorted(folder.iterdir()) == files
    assert "Add --sides object" in refused("evaluate", runs[0].path, "--filter=tgb")


def test_an_entry_is_of_the_distinct_seeds_of_one_model_on_a_tgb_dataset(tmp_path, refused):
    written(tmp_path, "tkgl-polecat")
    fit = partial(tkgrl.fit, "recurrency", epochs=0, baselines=False, progress=False)
    one = fit("tkgl-polecat", out=tmp_path / "one").path
    other = fit("tkgl-polecat", out=tmp_path / "other", seed=1, decay=0.1).path
    resplit = fit("tkgl-polecat", out=tmp_path / "resplit", split="50,25,25").path
    assert "the same seed" in refused("leaderboard", one, one)
    assert "more than their seed" in refused("leaderboard", one, other)
    assert "the whole of a TGB dataset" in refused("leaderboard", resplit)
    entry = tkgrl.leaderboard_entry([one])
    assert (entry["protocol"]["directions"], entry["test"]["deviation"]) == ("both", None)


def test_a_dataset_past_the_limits_is_refused_before_it_is_downloaded(refused, monkeypatch):
    monkeypatch.setitem(tgb.PUBLISHED_FACTS, "tgbl-flight", 67_169_570)
    assert "67,169,570 facts, and the limit is" in refused("describe", "tgbl-flight")
    assert "5,856,765 entities" in refused("describe", "thgl-github")
