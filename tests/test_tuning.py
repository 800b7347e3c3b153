"""Tuning: on validation alone, resumable, and shared among workers."""

import json
from dataclasses import replace

import pytest
from graphs import TwoPhase, dataset_of, random_facts
from sheets import HEADER, ROWS, saved

import tkgrl
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs import tuning
from tkgrl.runs.search_spaces import SPACES

DATA, SPACE = dataset_of(random_facts(0)), {"rate": (0.001, 1), "epochs": [1, 3]}


def tune(out, trials, data=DATA, **settings):
    return tkgrl.tune_settings(
        TwoPhase, data, out=out, trials=trials, space=SPACE, progress=False, **settings
    )


@pytest.mark.parametrize("agent", FORECASTERS)
def test_each_model_has_a_valid_space_that_holds_its_defaults(agent):
    config = forecaster_class(agent).config_class()
    assert len(SPACES[agent]) >= 3
    for key, values in SPACES[agent].items():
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
