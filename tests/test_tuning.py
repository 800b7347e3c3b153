"""Tuning: on validation alone, resumable, and shared among workers."""

import json
import multiprocessing
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from graphs import TwoPhase, dataset_of, random_facts
from sheets import HEADER, ROWS, saved

import tkgrl
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.tuning import search as tuning
from tkgrl.tuning.workers import threads_of_worker

DATA, SPACE = dataset_of(random_facts(0)), {"rate": (0.001, 1), "epochs": [1, 3]}


def tune(out, trials, data=DATA, **settings):
    return tkgrl.tune_settings(
        TwoPhase, data, out=out, trials=trials, space=SPACE, progress=False, **settings
    )


@pytest.mark.parametrize("agent", FORECASTERS)
def test_each_model_has_a_valid_space_that_holds_its_defaults(agent):
    config = forecaster_class(agent).config_class()
    assert len(forecaster_class(agent).search_space) >= 3
    for key, values in forecaster_class(agent).search_space.items():
        default = getattr(config, key)
        assert default in values if isinstance(values, list) else values[0] <= default <= values[1]
        assert all(getattr(replace(config, **{key: value}), key) == value for value in values)


def test_the_best_config_trains_to_the_best_figure_and_test_facts_choose_nothing(tmp_path):
    result = tune(tmp_path / "study", 5)
    run = tkgrl.fit(config=result["config"], dataset=DATA, out=tmp_path / "run", progress=False)
    assert run.metrics["valid"]["mrr"] == pytest.approx(result["valid"]["mrr"]) and result["trials"] == 5
    assert tune(tmp_path / "defaults", 1)["settings"] == {"rate": 0.3, "epochs": 3}
    other = tune(tmp_path / "other", 5, replace(DATA, test=DATA.test * [1, 1, 0, 1]))
    assert (other["settings"], other["valid"]) == (result["settings"], result["valid"])


def test_an_interrupted_study_goes_on_but_only_as_itself(tmp_path, monkeypatch):
    measure, calls = tuning._validation_mrr, []

    def interrupted_once(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(tuning, "_validation_mrr", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        tune(tmp_path, 4)
    assert tune(tmp_path, 4)["trials"] == 4 and len(calls) == 5
    for change in ({"data": dataset_of(random_facts(1))}, {"seed": 1}):
        with pytest.raises(tkgrl.UserError, match="Choose another --out"):
            tune(tmp_path, 5, **change)


def test_two_workers_share_one_study(tmp_path, cli):
    table = saved(tmp_path / "events.csv", [HEADER, *ROWS])
    status, output, _ = cli(
        "tune",
        "--agent=recurrency",
        "--epochs=0",
        "--dataset",
        table,
        "--out",
        tmp_path,
        "--trials=8",
        "--workers=2",
        "--json",
    )
    result = json.loads(output)
    assert status == 0 and result["trials"] in (8, 9) and set(result["settings"]) == {"decay", "strict_share"}
    assert "epochs = 0" in (tmp_path / "best.toml").read_text()


def test_choices_need_not_hold_the_default(tmp_path):
    result = tkgrl.tune_settings(
        TwoPhase, DATA, out=tmp_path, trials=1, space={"rate": [0.1]}, progress=False
    )
    assert result["settings"] == {"rate": 0.1}


@pytest.mark.parametrize(("variable", "threads"), [(None, 2), ("8", 8)])
def test_workers_share_the_threads_unless_the_user_set_them(variable, threads, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable or "")
    assert threads_of_worker(3) == threads


DIES_WRITING = """
import os, sys, pathlib
from tkgrl.tuning.study import JournalLock
lock = JournalLock(journal := pathlib.Path(sys.argv[1]))
lock.acquire()
with journal.open("ab", buffering=0) as file:
    file.write(b'{"op_code": 4, "work')
    os._exit(9)
"""


def test_a_worker_that_dies_holding_the_journal_does_not_stop_the_study(tmp_path):
    tune(tmp_path, 1)
    assert subprocess.run([sys.executable, "-c", DIES_WRITING, tmp_path / "study.jsonl"]).returncode == 9
    assert tune(tmp_path, 3)["trials"] == 3


class DiesOnce(TwoPhase):
    search_space = SPACE

    def phases(self, context):
        if multiprocessing.parent_process() and not Path("died").exists():
            Path("died").touch()
            os._exit(9)
        return super().phases(context)


def test_the_other_workers_take_on_the_trials_of_one_that_died(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    table = saved(tmp_path / "events.csv", [HEADER, *ROWS])
    given = ("--agent=test_tuning:DiesOnce", "--dataset", table, "--out=study", "--trials=3", "--workers=2")
    status, output, _ = cli("tune", *given, "--json")
    assert status == 0 and json.loads(output)["trials"] >= 3 and Path("died").exists()
