"""A stray date moves no default time, and every report says what is wrong with its data. All synthetic."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from support.serving import call, serving
from support.sheets import HEADER, ROWS, saved

import tkgrl

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

SOUND = [(f"port {n % 4}", "calls", f"port {(n + 1 + n % 3) % 4}", row[3]) for n, row in enumerate(ROWS)]
STRAY = ("port 0", "calls", "port 1", "2025-03-09")
NEXT_DAY, LEFT_OUT = "2024-03-21", "7 rows were left out."
ASKED = ("--subject", "port 0")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = replace(tkgrl.load_dataset([*SOUND, STRAY], split="2024-03-13,2024-03-17"), left_out=(LEFT_OUT,))
    return tkgrl.fit("recurrency", data, out=tmp_path_factory.mktemp("stray"), progress=False, refit=True)


def test_a_table_answers_as_if_it_lacked_the_stray_row():
    forecast, expected = (tkgrl.without_training(rows).explain("port 0") for rows in ([*SOUND, STRAY], SOUND))
    assert forecast.query.time == NEXT_DAY
    assert forecast.answers == expected.answers
    assert sum("2025-03-09" in caution for caution in forecast.cautions) == 1


@pytest.mark.slow
def test_every_default_time_is_before_the_stray_row(run):
    changed = run.what_if(without=SOUND[-2:])
    assert run.predict("port 0").query.time == NEXT_DAY
    assert next(run.watch([("port 0", "calls", "?", "?")])).query.time == NEXT_DAY
    for predictor in (run, changed):
        assert predictor.explain("port 0").query.time == NEXT_DAY
        assert predictor.when("port 0", object="port 1").query.time == NEXT_DAY
        assert predictor.outlook(2).time == NEXT_DAY


@pytest.mark.slow
def test_the_time_before_a_stray_row_is_not_taken_for_a_silence():
    """A later window has chances of its own, since it falls on other days of the week."""
    with_stray, sound = map(tkgrl.without_training, ([*SOUND, STRAY], SOUND))
    later = with_stray.outlook(2, "2024-03-28").events
    assert later == sound.outlook(2, "2024-03-28").events
    in_all = [sum(event.chance for event in events) for events in (later, sound.outlook(2).events)]
    assert in_all[0] == pytest.approx(in_all[1], rel=0.1)


@pytest.mark.slow
def test_a_stray_row_does_not_stretch_the_period_that_is_measured(run, tmp_path):
    data = tkgrl.load_dataset(SOUND, split="2024-03-13,2024-03-17")
    sound = tkgrl.fit("recurrency", data, out=tmp_path, progress=False)
    assert run.backtest_outlook(2)["test"] == sound.backtest_outlook(2)["test"]
    dates, expected = (own.evaluate(task="time")["test"] for own in (run, sound))
    assert dates["time"] == expected["time"]
    assert dates["slices"][:3] == expected["slices"][:3]
    horizons = run.evaluate(by="horizon")["test"]["by"]["horizon"]
    assert [part["part"] for part in horizons] == ["1", "2", "3", "4", "358"]


def test_a_supposed_fact_is_no_stray():
    forecast = tkgrl.without_training(SOUND).what_if([STRAY]).predict("port 0")
    assert (forecast.known_until, forecast.query.time) == ("2025-03-09", "2025-03-10")
    assert "far past" not in " ".join(forecast.cautions)


def test_the_readers_warning_is_not_repeated(tmp_path, cli):
    _, output, errors = cli("predict", saved(tmp_path / "events.csv", [HEADER, *SOUND, STRAY]), *ASKED)
    assert output.startswith(NEXT_DAY)
    assert (output + errors).count("far past") == 1


@pytest.mark.slow
def test_a_refit_never_answers_for_a_time_that_it_has_seen(run):
    assert run._model_at(run.dataset.forecast_step) is run.model
    assert "The refit has seen later facts" in run.predict("port 0").cautions[0]
    assert run._model_at(run.dataset.num_steps) is not run.model
    assert "refit" not in " ".join(run.predict("port 0", time="2025-03-10").cautions)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ("predict", *ASKED),
        ("predict", *ASKED, "--json"),
        ("predict", *ASKED, "--object", "port 1", "--when"),
        ("predict", "--queries", "WATCHLIST"),
        ("explain", "--queries", "WATCHLIST", "--format", "html"),
        ("explain", "--queries", "WATCHLIST", "--format", "graphml"),
        ("predict", "--queries", "WATCHLIST", "--format", "csv"),
        ("outlook", "--within", 2),
        ("outlook", "--within", 2, "--json"),
        ("outlook", "--within", 2, "--format", "html"),
        ("outlook", "--within", 2, "--format", "csv"),
        ("outlook", "--check", "SAVED"),
        ("evaluate",),
        ("evaluate", "--json"),
        ("evaluate", "--task", "outlook", "--within", 2),
        ("compare",),
    ],
    ids=lambda command: " ".join(map(str, command)),
)
def test_each_report_has_the_cautions_once(command, run, cli, tmp_path):
    files = {
        "WATCHLIST": saved(tmp_path / "list.csv", "subject,relation\nport 0,calls\nport 1,calls\n"),
        "SAVED": saved(tmp_path / "outlook.json", json.dumps(run.outlook(2, "2024-03-18").to_dict())),
    }
    status, output, errors = cli(command[0], run.path, *(files.get(part, part) for part in command[1:]))
    assert status == 0
    is_text = not {"--json", "--format"} & set(command)
    shown = errors if "csv" in command else output + errors if is_text else output
    assert shown.count(LEFT_OUT) == 1
    assert shown.count("far past") == 1


@pytest.mark.slow
def test_an_outside_policys_result_has_the_cautions(run):
    env = gymnasium.make("tkgrl/TemporalWalk-v0", dataset=run.dataset, hops=1)
    result = tkgrl.evaluate_policy(lambda seen: np.zeros(seen["mask"].shape), env, beam=2)
    assert result["cautions"] == list(run.dataset.cautions)


def test_training_ends_with_the_cautions(tmp_path, cli):
    table = saved(tmp_path / "events.csv", [HEADER, *SOUND, STRAY])
    _, output, _ = cli("train", "--agent=recurrency", "--dataset", table, "--out", tmp_path / "run")
    assert output.count("far past") == 1
    [caution] = tkgrl.load_run(tmp_path / "run").metrics["cautions"]
    assert "far past" in caution


@pytest.mark.slow
def test_the_explorer_has_the_cautions_once_on_each_page(run):
    views = [
        ("/", {}),
        ("/", {"subject": "port 0"}),
        ("/", {"subject": "port 0", "beside": "twin"}),
        ("/history", {"entity": "port 0"}),
        ("/outlook", {"within": 2}),
        ("/api/history", {"entity": "port 0"}),
    ]
    with serving({"run": run, "twin": run}) as port:
        pages = [str(call(port, route, **asked)[1]) for route, asked in views]
        [listed, _] = call(port, "/api/runs")[1]
    assert [page.count(LEFT_OUT) for page in pages] == [1] * len(views)
    assert all(f'placeholder="{NEXT_DAY}"' in page for page in pages[:-1])
    assert "What then happened" not in pages[1]
    assert (listed["until"], listed["cautions"][0]) == ("2024-03-20", LEFT_OUT)
