"""`compare`: its rows, statistics, breakdowns, formats and refusals."""

import csv
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.graphs import TwoPhase, dataset_of, edges_of, random_facts

import tkgrl
from tkgrl.comparison.comparing import lead_with_interval
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.evaluation.metrics import parts
from tkgrl.evaluation.resampling import resampled_means

AWKWARD = ["=1+1", r"a_b & $\x$ 5% #{", "[x](y) | <b>\x1b[2J\n"]
DATA = replace(dataset_of(random_facts(0)), relations=Vocabulary("relation", AWKWARD))
PLUGIN = ("--plugin", "support.graphs:TwoPhase")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three seeds of one setting, and one of another."""
    changes = [{"seed": 0}, {"seed": 1}, {"seed": 2}, {"rate": 0.01}]
    return [
        tkgrl.fit(TwoPhase, DATA, out=tmp_path_factory.mktemp("run"), progress=False, **each)
        for each in changes
    ]


@pytest.mark.slow
def test_seeds_make_one_row_with_their_mean_and_spread_beside_recurrency(runs):
    result = tkgrl.compare_runs(runs, by=["relation", "repeated", "horizon"])
    rows, mrrs = {row["model"]: row for row in result["rows"]}, [run.metrics["test"]["mrr"] for run in runs]
    assert set(rows) == {
        "support.graphs:TwoPhase (rate=0.3)",
        "support.graphs:TwoPhase (rate=0.01)",
        "recurrency",
    }
    row, baseline = (
        rows["support.graphs:TwoPhase (rate=0.3)"],
        runs[0].metrics["baselines"]["recurrency"]["mrr"],
    )
    assert (row["seeds"], rows["recurrency"]["spread"]["mrr"]) == (3, None)
    assert (row["mrr"], row["spread"]["mrr"]) == pytest.approx((np.mean(mrrs[:3]), np.std(mrrs[:3], ddof=1)))
    assert row["leads"]["recurrency"]["mrr"] == pytest.approx(np.mean(mrrs[:3]) - baseline)
    for own in result["breakdowns"].values():
        total = sum(part["queries"] * part["mrr"][row["model"]] for part in own)
        assert total / result["queries"] == pytest.approx(row["mrr"])
    other = tkgrl.compare_runs(runs[:1], split="valid", filter="raw", history="multi-step", baseline=False)
    assert [row["mrr"] for row in other["rows"]] == [
        runs[0].evaluate("valid", "raw", "multi-step")["valid"]["mrr"]
    ]


def test_the_bootstrap_pairs_models_and_draws_whole_steps():
    rng, steps = np.random.default_rng(0), np.repeat(np.arange(100), 20)
    shared, by_step = rng.random(2000), rng.normal(0, 0.1, 100)
    mrrs = resampled_means(np.stack([shared, shared + 0.01, shared + by_step[steps]]), steps)
    steady, varying = (
        lead_with_interval(lead, mrrs[:, row] - mrrs[:, 0], 100)["interval"]
        for row, lead in ((1, 0.01), (2, by_step.mean()))
    )
    assert steady == pytest.approx([0.01, 0.01])
    margin = 1.96 * by_step.std() / 10  # Drawing queries would give under a quarter of this.
    assert varying == pytest.approx(by_step.mean() + np.array([-margin, margin]), abs=0.002)


def test_the_parts_of_a_split():
    data = dataset_of(
        [[0, 0, 1, 3], [2, 1, 3, 15], [0, 0, 1, 17], [1, 0, 0, 17], [2, 1, 3, 18], [1, 0, 0, 41]]
    )
    asked = np.array(edges_of(data.test))
    assert {
        by: {k: v.tolist() for k, v in parts(by, asked, data).items()}
        for by in ("relation", "repeated", "horizon")
    } == {
        "relation": {"r0": [0, 1, 3, 4, 5, 7], "r1": [2, 6]},
        "repeated": {"repeated": [0, 2, 3, 4, 6, 7], "new": [1, 5]},
        "horizon": {"1 to 3": [0, 1, 2, 4, 5, 6], "25": [3, 7]},
    }


@pytest.mark.slow
def test_names_stay_text_in_every_format(runs, cli, tmp_path):
    def printed(form, *more):
        status, output, _ = cli(
            "compare", runs[0].path, *PLUGIN, "--by", "relation", "horizon", "--format", form, *more
        )
        assert status == 0
        assert "\x1b" not in output
        assert "time-aware" in output
        assert DATA.fingerprint in output
        return output

    assert f"{100 * runs[0].metrics['test']['mrr']:.2f}" in printed("table", "--plot", tmp_path / "plot.svg")
    assert r"$\x$" in (tmp_path / "plot.svg").read_text()
    assert r"| \[x\](y) \| &lt;b>\\x1b\[2J\\n |" in printed("markdown")
    assert r"a\_b \& \$\textbackslash{}x\$ 5\% \#\{ &" in printed("latex")
    records = list(csv.DictReader(io.StringIO(printed("csv"))))
    assert "'=1+1" in {record["part"] for record in records}
    assert runs[0].metrics["test"]["mrr"] in {float(record["mrr"]) for record in records}


@pytest.mark.slow
def test_runs_that_cannot_be_compared_are_refused(runs, refused, tmp_path):
    def fitted(name, agent="recurrency", data=DATA, **settings):
        return tkgrl.fit(agent, data, out=tmp_path / name, epochs=0, progress=False, **settings).path

    first = fitted("first")
    assert "different data" in refused("compare", first, fitted("other", data=dataset_of(random_facts(1))))
    assert "task is 'entity'" in refused(
        "compare", first, fitted("relation", "regcn", task="relation", width=4)
    )
    assert "count twice" in refused("compare", first, shutil.copytree(first, tmp_path / "copy"))
    assert "--plugin" in refused("compare", first, runs[0].path)
    assert "nothing to compare" in refused("compare")
    assert "is for --train" in refused("compare", first, "--seeds=2")
    assert "must end in" in refused("compare", first, "--plot", tmp_path / "plot.txt")
    assert "Unknown row" in refused("compare", first, "--against=titer")


def test_one_command_trains_the_seeds_and_a_second_reuses_them(cli, tmp_path):
    command = (
        "compare",
        "--train",
        "support.graphs:TwoPhase",
        "--seeds=2",
        "--epochs=1",
        "--no-baseline",
        "--out",
        tmp_path,
        "--json",
    )
    (_, first, errors), (_, second, later) = cli(*command), cli(*command)
    assert first == second
    assert errors.count("Training") == 2
    assert "Training" not in later
    assert json.loads(first)["rows"][0]["runs"] == [
        str(tmp_path / f"support.graphs-twophase-{seed}") for seed in (0, 1)
    ]
