"""A table, or a run with newer events, answers as if it had no row from the asked time on. All synthetic."""

import json
import pickle
from functools import cache

import numpy as np
import pytest
from support.serving import call, serving
from support.sheets import HEADER, saved

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.forecasts.cautions import Cautions
from tkgrl.forecasts.untrained import Adapted

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

NOW = 30
NAMES = [f"port {letter}" for letter in "bdfhjlnprtvx"]


def rows_of(seed, names, relations, steps, count):
    rng = np.random.default_rng(seed)
    columns = (rng.choice(values, count).tolist() for values in (names, relations, names, steps))
    return list(zip(*columns, strict=True))


# Its last step brings a name and a relation, after the last time that the model is adapted.
EARLIER = [
    *rows_of(0, NAMES, ["calls", "pays"], range(NOW - 1), 150),
    ("port d", "hails", "port c", NOW - 1),
    ("port d", "pays", "port a", NOW - 1),
]
# These sort among the earlier names, and have brackets enough to make groups of all.
NEWCOMERS = [f"{letter} (port d)" for letter in "acegikmoqsuw"]
LATER = {
    "alike": rows_of(1, NAMES, ["calls", "pays"], range(NOW, 60), 150),
    "new names": rows_of(2, NAMES[:3] + NEWCOMERS, ["asks", "calls", "owes"], range(NOW, 900, 29), 900),
}


@cache
def table(later=None):
    return tkgrl.without_training(EARLIER + LATER.get(later, []))


def struck_and_supposed(predictor):
    changed = predictor.what_if([("port b", "calls", "port z", 20)], EARLIER[:3] + EARLIER[-1:])
    return [changed.explain("port d", "pays", time=NOW, top=99)]


QUESTIONS = {
    "object": lambda asked: [asked.predict("port b", "calls", time=NOW, top=99)],
    "subject": lambda asked: [asked.explain(None, "pays", "port f", NOW, paths=9, facts="all")],
    "relation": lambda asked: [asked.explain("port b", None, "port d", NOW)],
    "example": lambda asked: [asked.explain("port b", time=NOW, support=("port d", "port f", 9))],
    "narrowed": lambda asked: [asked.predict("port b", "calls", time=NOW, new_only=True)],
    "watchlist": lambda asked: asked.watch([("port b", "calls", NOW), ("port d", "pays", 20)], paths=2),
    "what if": struck_and_supposed,
}


@pytest.mark.parametrize("later", LATER)
@pytest.mark.parametrize("question", QUESTIONS)
def test_later_rows_change_nothing(question, later):
    ask = QUESTIONS[question]
    expected = list(ask(table()))
    assert expected[0].answers
    assert list(ask(table(later))) == expected


@pytest.fixture(scope="module", params=["pathsum", "titer"])
def updated(request, tmp_path_factory):
    """A run that was given the last earlier rows as newer events: alone, and with later ones."""
    first = [row for row in EARLIER if row[3] < NOW - 1]
    out = tmp_path_factory.mktemp(request.param)
    run = tkgrl.fit(request.param, first, out=out, epochs=0, progress=False, baselines=False)
    return run.with_events(EARLIER), run.with_events(EARLIER + LATER["new names"])


@pytest.mark.slow
@pytest.mark.parametrize("question", ["object", "subject", "narrowed", "watchlist", "what if"])
def test_later_events_of_a_run_change_nothing(question, updated):
    cut, whole = ([forecast.to_dict() for forecast in QUESTIONS[question](run)] for run in updated)
    assert cut[0]["answers"]
    assert cut == whole


@pytest.mark.slow
def test_a_run_knows_a_newer_name_once_it_has_appeared(updated):
    subject, relation, newcomer, step = min(
        (row for row in LATER["new names"] if row[2] in NEWCOMERS), key=lambda row: row[3]
    )
    then, after = (
        {answer.entity for answer in updated[1].predict(subject, relation, time=time, top=99).answers}
        for time in (step, step + 1)
    )
    assert newcomer in after - then


def test_an_earlier_row_does_change_the_forecast():
    changed = tkgrl.without_training([*EARLIER, ("port b", "calls", "port x", NOW - 1)])
    assert QUESTIONS["object"](changed)[0].answers != QUESTIONS["object"](table())[0].answers


@pytest.mark.parametrize("question", ["object", "subject"])
def test_rows_that_came_as_newer_events_give_the_same_forecast(question):
    first = tkgrl.without_training([row for row in EARLIER if row[3] < 12 and row[0] != "port b"])
    first.predict("port d", "calls")  # What this leaves ready is out of date.
    updated = first.with_events(EARLIER).with_events(LATER["new names"])
    assert QUESTIONS[question](updated) == QUESTIONS[question](table())


def test_scores_are_the_forecasts_and_rule_out_names_that_have_not_appeared():
    whole = table("new names")
    data = whole.dataset
    asked = [
        ("port b", NOW - 1),
        (NEWCOMERS[0], NOW - 1),
        ("port d", NOW),
        ("port b", NOW + 1),
        ("port b", 0),
    ]
    queries = [(data.entities.find(name), data.relations.find("calls"), step) for name, step in asked]
    *chances, at_start = np.exp(whole.score(queries))
    assert not at_start.any()
    for (name, step), row in zip(asked, chances, strict=False):
        expected = {
            answer.entity: answer.probability
            for answer in whole.predict(name, "calls", time=step, top=99).answers
        }
        assert set(expected) == {
            row[side] for row in EARLIER + LATER["new names"] if row[3] < step for side in (0, 2)
        }
        assert row == pytest.approx([expected.get(entity, 0) for entity in data.entities], abs=1e-6)
        assert row.sum() == pytest.approx(1, abs=1e-5)
    earlier = data.facts[data.facts[:, 3] < NOW]
    np.testing.assert_array_equal(whole.score(queries[2:3], history=earlier), whole.score(queries[2:3]))


def test_a_name_that_appears_later_can_be_asked_about():
    other = tkgrl.without_training([*EARLIER, (NEWCOMERS[0], "owes", NEWCOMERS[1], NOW)])
    forecast, expected = (
        asked.explain(NEWCOMERS[0], "owes", time=NOW, answer=[NEWCOMERS[1], "port d"])
        for asked in (table("new names"), other)
    )
    assert forecast == expected
    assert [answer.probability > 0 for answer in forecast.answers] == [True, False]
    assert "cannot be foreseen" in forecast.cautions[-1]


def test_listed_entities_are_known_before_their_first_event():
    listed = [("name", "group"), ("port b", "north"), ("port y", "north")]
    answers = tkgrl.without_training(EARLIER, entities=listed).predict("port b", "calls", top=99).answers
    assert "port y" in [answer.entity for answer in answers]


def test_the_first_step_has_no_forecast():
    with pytest.raises(tkgrl.UserError, match="No event comes before that time"):
        table().predict("port b", "calls", time=0)


def test_it_is_adapted_once_for_nearby_times_and_for_newer_events(monkeypatch):
    expected, built, build = table("alike").predict("port b", "calls"), [], Adapted.__init__
    monkeypatch.setattr(Adapted, "__init__", lambda *given: built.append(build(*given)))
    newer = table("alike").with_events([("port b", "calls", "port a", 60)])
    assert newer.predict("port b", "calls", time=60) == expected
    assert newer.predict("port b", "calls").answers != expected.answers
    assert pickle.loads(pickle.dumps(newer)).predict("port b", "calls").known_until == 60
    assert not built


def test_the_command_line_prints_the_same(tmp_path, cli):
    printed = []
    for folder, later in enumerate(([], LATER["new names"])):
        (tmp_path / str(folder)).mkdir()
        rows = [(*HEADER, "source"), *((*row, row[2].upper()) for row in EARLIER + later)]
        file = saved(tmp_path / str(folder) / "events.csv", rows)
        asked = ("--subject=port b", "--relation=calls", f"--time={NOW}", "--keep=source", "--json")
        printed.append(json.loads(cli("explain", file, *asked)[1]))
    assert printed[0] == printed[1]
    facts = [
        fact for path in printed[0]["answers"][0]["paths"] for step in path["steps"] for fact in step["facts"]
    ]
    assert facts
    assert all(fact["rows"][0] == {"source": fact["object"].upper()} for fact in facts)


def test_the_explorer_and_its_api_show_the_same():
    def replies(port, run):
        asked = {"run": run, "subject": "port b", "relation": "calls", "time": NOW}
        struck = {"without": [dict(zip(HEADER, EARLIER[0], strict=True))]}
        status, page = call(port, "/", save=True, **asked)
        # The page also says what then happened, above the forecast and beside its answers.
        forecast = page[page.index("<header><p class=") :].replace("<mark>happened</mark>", "")
        return [
            call(port, "/api/predict", **asked),
            call(port, "/api/explain", **asked),
            call(port, "/api/explain", struck, **asked),
            call(port, "/api/history", run=run, entity="port b", time=NOW),
            (status, forecast.split()),
        ]

    with serving({"cut": table(), "whole": table("new names")}) as port:
        cut, whole = replies(port, "cut"), replies(port, "whole")
    assert [status for status, _ in cut] == [200] * 5
    assert cut == whole


def test_an_old_history_is_judged_by_earlier_gaps():
    data = tkgrl.load_dataset([("a", "meets", "b", step) for step in (*range(10), *range(100, 2000, 100))])
    cautions = Cautions(data, History.of(data.facts, 2, 1))
    assert "The history is 11 steps old" in cautions.about(np.array([0]), 20)[0]
    assert not cautions.about(np.array([0]), 1950)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("split", "period"), [("train", "training"), ("valid", "validation"), ("test", None)]
)
def test_a_run_says_when_it_has_seen_the_time_asked(split, period, trained, demo):
    time = demo.timeline.label(demo.split(split)[-1, 3])
    cautions = trained("recurrency").predict("Alderbay", "Invite", time=time).cautions
    assert [caution.split()[4] for caution in cautions if "lies in" in caution] == (
        [period] if period else []
    )
