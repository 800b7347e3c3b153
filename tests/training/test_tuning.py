"""Tuning: on validation alone, resumable, and shared among workers."""

import errno
import json
import multiprocessing
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.graphs import TwoPhase, dataset_of, random_facts
from support.sheets import HEADER, ROWS, saved

import tkgrl
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.training import tuning
from tkgrl.training.config_file import data_keys
from tkgrl.training.tuning import threads_of_worker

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


@pytest.mark.slow
def test_the_best_config_trains_to_the_best_figure_and_test_facts_choose_nothing(tmp_path):
    result = tune(tmp_path / "study", 5)
    run = tkgrl.fit(config=result["config"], dataset=DATA, out=tmp_path / "run", progress=False)
    assert run.metrics["valid"]["mrr"] == pytest.approx(result["valid"]["mrr"])
    assert result["trials"] == 5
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
    assert tune(tmp_path, 4)["trials"] == 4
    assert len(calls) == 5
    for change in ({"data": dataset_of(random_facts(1))}, {"seed": 1}):
        with pytest.raises(tkgrl.UserError, match="Choose another --out"):
            tune(tmp_path, 5, **change)


def test_the_defaults_are_scored_though_their_trial_was_stopped(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    for stopped in ("_validation_mrr", "_judge"):  # The second, like a kill, leaves it marked as running.
        with monkeypatch.context() as patch:
            patch.setattr(tuning, stopped, stop)
            with pytest.raises(KeyboardInterrupt):
                tune(tmp_path, 1)
    result = tune(tmp_path, 1)
    assert result["settings"] == {"rate": 0.3, "epochs": 3}
    assert result["trials"] == 1


def test_a_full_disk_stops_the_study_and_costs_it_no_trial(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("tkgrl.runs.storage.write_atomically", full)
        with pytest.raises(tkgrl.UserError, match=r"Make room there.*same command again"):
            tune(tmp_path, 2)
    assert tune(tmp_path, 1)["settings"] == {"rate": 0.3, "epochs": 3}
    assert tune(tmp_path, 2)["trials"] == 2


def test_a_study_that_cannot_fit_is_refused_before_it_spends_a_trial(tmp_path, monkeypatch):
    monkeypatch.setenv("TKGRL_MEMORY_GB", "0.01")
    with pytest.raises(tkgrl.UserError, match="TKGRL_MEMORY_GB"):
        tune(tmp_path / "study", 2)
    assert not (tmp_path / "study").exists()


def test_a_study_whose_trials_all_fail_gives_their_cause(tmp_path, monkeypatch):
    def diverge(*_):
        raise tkgrl.UserError("Training diverged.")

    monkeypatch.setattr(tuning, "_validation_mrr", diverge)
    with pytest.raises(tkgrl.UserError, match=r"Every trial.*Training diverged"):
        tune(tmp_path, 2)


@pytest.mark.parametrize("tables", [["early.csv"], ["early.csv", "late.csv"], ["*y.csv"]])
def test_the_best_config_reads_its_data_as_the_study_did_from_any_folder(tables, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "early.csv", [HEADER, *ROWS[:30]])
    saved(tmp_path / "late.csv", [HEADER, *ROWS[30:]])
    reading = {"columns": "object,relation,subject,time", "split": "2024-03-08,2024-03-12"}
    expected = tkgrl.load_dataset(tables, **reading).fingerprint
    flags = [f"--{option}={value}" for option, value in reading.items()]
    fixed = ("--agent=recurrency", "--epochs=0", "--trials=1")
    assert cli("tune", *fixed, "--out=study", *flags, "--dataset", *tables)[0] == 0
    monkeypatch.chdir(tmp_path / "study")
    assert cli("train", "--config=best.toml", "--out=run", "--no-baselines")[0] == 0
    assert tkgrl.load_run("run").dataset.fingerprint == expected


def test_a_config_keeps_the_names_of_datasets_and_the_places_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("demo", "here", "root/there"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("TKGRL_DATA", str(tmp_path / "root"))
    named = [data_keys(source, {})["dataset"] for source in ("demo", "./demo", "here", "there")]
    assert named == ["demo", str(tmp_path / "demo"), str(tmp_path / "here"), "there"]
    assert data_keys("demo", {"entities": "list.csv"})["entities"] == str(tmp_path / "list.csv")


def test_a_config_that_cannot_name_its_data_asks_for_it(tmp_path):
    with pytest.raises(tkgrl.UserError, match="Give that data again"):
        tkgrl.fit(config=tune(tmp_path, 1)["config"], out=tmp_path / "run")


@pytest.mark.slow
@pytest.mark.thorough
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
    assert status == 0
    assert result["trials"] in (8, 9)
    assert set(result["settings"]) == {"decay", "strict_share"}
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
from tkgrl.training.study import JournalLock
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


@pytest.mark.slow
def test_the_other_workers_take_on_the_trials_of_one_that_died(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    table = saved(tmp_path / "events.csv", [HEADER, *ROWS])
    given = ("--agent=test_tuning:DiesOnce", "--dataset", table, "--out=study", "--trials=3", "--workers=2")
    status, output, _ = cli("tune", *given, "--json")
    assert status == 0
    assert json.loads(output)["trials"] >= 3
    assert Path("died").exists()
