"""Newer events, watchlists and the forms of output."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from support.graphs import dataset_of, random_facts
from support.sheets import HEADER, ROWS, named_facts, saved

import tkgrl
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.registry import FORECASTERS

pytestmark = pytest.mark.filterwarnings("ignore:.*new (entity|relation) name.*(Toast|Newport)")

GROWING = ("pathsum", "titer", "recurrency")
QUERY = ("--subject", "Alderbay", "--relation", "Invite")


@pytest.fixture
def folder(trained):
    return trained("recurrency").path


@pytest.fixture
def file(tmp_path):
    return tmp_path / "newer.csv"


def chances(forecast):
    return {answer.entity: answer.probability for answer in forecast.answers}


@pytest.mark.slow
@pytest.mark.parametrize("agent", FORECASTERS)
def test_newer_events_count_as_history_and_leave_the_run_alone(agent, trained):
    run, data = trained(agent), trained(agent).dataset
    before = run.predict("Alderbay", data.relations[4])
    newer = run.with_events([("Alderbay", data.relations[4], data.entities[77], "2024-07-25")])
    forecast, step = newer.predict("Alderbay", data.relations[4], top=120), data.timeline.step("2024-07-25")
    alderbay = data.entities.find("Alderbay")
    [expected] = run.score([[alderbay, 4, step + 1]], history=[*data.facts, [alderbay, 4, 77, step]])
    assert (forecast.query.time, forecast.known_until) == ("2024-07-26", "2024-07-25")
    assert chances(forecast)[data.entities[77]] == pytest.approx(np.exp(expected[77]), rel=1e-4)
    assert run.predict("Alderbay", data.relations[4]) == before


@pytest.mark.slow
@pytest.mark.parametrize("agent", FORECASTERS)
def test_new_names_are_taken_in_or_refused(agent, trained):
    events = [("Newport", r, "Newquay", f"2024-07-{day}") for day in range(19, 25) for r in ("Pay", "Toast")]
    if agent not in GROWING:
        with pytest.raises(tkgrl.UserError, match="cannot take in a new name such as 'Newport'"):
            trained(agent).with_events(events)
        return
    with pytest.warns(tkgrl.DataWarning, match="2 new entity name"):
        newer = trained(agent).with_events(events)
    for relation in ("Pay", "Toast"):
        [answer] = newer.explain(object="Newquay", relation=relation, top=1).answers
        assert answer.entity == "Newport"
        assert tuple(vars(answer.paths[0].steps[0].facts[0]).values()) in events


@pytest.mark.slow
@pytest.mark.parametrize("agent", GROWING)
@pytest.mark.parametrize("side", ["subject", "object"])
def test_a_new_relation_does_not_shift_what_the_old_ones_mean(agent, side, trained):
    run = trained(agent)
    newer = run.with_events([("Alderbay", "Toast", "Dunbay", "2024-08-01")])
    for relation in run.dataset.relations:
        query = {
            side: "Alderbay",
            "relation": relation,
            "time": "2024-01-08",
            "top": 3,
        }  # Before caps on actions bite.
        assert chances(newer.predict(**query)) == pytest.approx(chances(run.predict(**query)), rel=1e-3)


def test_a_run_remembers_the_columns_and_the_order_of_dates(tmp_path, file, cli):
    def table(rows):
        return [
            ("on", "home", "away", "cup"),
            *((f"{t[8:]}/{t[5:7]}/{t[:4]}", s, o, r) for s, r, o, t in rows),
        ]

    first, out = saved(tmp_path / "first.csv", table(ROWS)), tmp_path / "run"
    status, _, errors = cli(
        "train", "--agent=recurrency", "--dataset", first, "--columns=home,cup,away,on", "--out", out
    )
    assert status == 0
    assert "day first" in errors
    first.unlink()
    extra = ("None", "meets", "NONE", "2024-04-03")
    for rows in (table([extra]), [HEADER, extra], table([*ROWS, extra])):
        with pytest.warns(tkgrl.DataWarning, match="1 new entity"):
            newer = tkgrl.load_run(out).with_events(saved(file, rows))
        assert named_facts(newer.dataset) == sorted([*ROWS, extra])
    status, output, errors = cli(
        "predict", out, "--events", file, "--subject=None", "--relation=meets", "--time=2024-04-04", "--json"
    )
    assert "The history is" not in " ".join(json.loads(output)["cautions"])  # It would be 15 days old.
    assert "added 1 event(s)" in errors
    assert "40 more were known" in errors
    assert "'NONE' (not 'None'?)" in errors
    assert len(tkgrl.load_run(out).with_events(saved(file, table([]))).dataset.facts) == 40


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "cause"), [("a,b,c,1999-01-01", "line 1: The time '1999-01-01"), ("a,b,c,7", "has plain numbers")]
)
def test_newer_events_must_fit_the_timeline(row, cause, folder, file, refused):
    assert cause in refused("predict", folder, *QUERY, "--events", saved(file, row))


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "subject,relation,object,time\nAlderbay,Invite,,\n,Pay,Dunbay,2024-08-20\n",
        "My list\r\n\r\nDate;Object;Relation;Subject;Why\r\n"
        ";?;invite;ALDERBAY;x\r\n20/08/2024;Dunbay;Pay;?\r\n",
        "Alderbay\tInvite\n?\tPay\tDunbay\t20 Aug 2024\n",
    ],
)
def test_a_watchlist_gives_what_its_queries_give_alone(text, folder, file, cli):
    second = ("--object", "Dunbay", "--relation", "Pay", "--time", "2024-08-20")
    alone = "".join(cli("explain", folder, *query, "--json")[1] for query in (QUERY, second))
    assert cli("explain", folder, "--queries", saved(file, text), "--json")[1] == alone


@pytest.mark.slow
def test_flags_fill_in_a_list_of_names(folder, file, cli):
    flags = ("--relation", "Pay", "--time", "2024-07-20", "--format", "json")
    output = cli("predict", folder, "--queries", saved(file, "Alderbay\nDunbay\n"), *flags)[1]
    asked = [tuple(json.loads(line)["query"].values()) for line in output.splitlines()]
    assert asked == [(name, "Pay", None, "2024-07-20") for name in ("Alderbay", "Dunbay")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("subject,relation\nAlderbay,Pay\nAldrbay,Pay\n", "line 3: Unknown entity 'Aldrbay'. Did you mean"),
        ("subject,relation,object\nAlderbay,Pay,Dunbay\n", "line 2: Give a relation, and either"),
        ("Alderbay,Pay,03/08/2024\n", "line 1: the time '03/08/2024' could be day first"),
        ("subject,relation\n", "from 1 to 100,000 queries"),
        ("", "no queries"),
    ],
)
def test_a_bad_watchlist_prints_nothing(text, cause, folder, file, refused):
    assert cause in refused("predict", folder, "--queries", saved(file, text))


@pytest.mark.slow
def test_an_old_history_and_the_condition_are_spelt_out(folder, cli):
    _, output, errors = cli("predict", folder, *QUERY)
    assert "conditional on such an event" in output
    assert "events up to 2024-07-18" in output
    assert not errors
    _, output, errors = cli("predict", folder, *QUERY, "--time", "2025-07-18", "--json")
    assert "365 days old" in errors
    assert json.loads(output)["cautions"] == [errors[len("warning: ") : -1]]


def test_csv_holds_the_forecast_and_no_formula(tmp_path, cli):
    awkward = ['=HYPERLINK("x")', "+1", "-1", "@a", "\t=1", "\uff1d1", "a\x1b[2J\n=1", "a,b"]
    data = tkgrl.load_dataset(ROWS)
    data = replace(data, entities=Vocabulary("entity", awkward))
    run = tkgrl.fit("recurrency", data, out=tmp_path, epochs=0, progress=False)
    for verb in ("predict", "explain"):
        output = cli(
            verb, tmp_path, "--subject", awkward[0], "--relation", "meets", "--top=8", "--format=csv"
        )[1]
        rows = list(csv.DictReader(io.StringIO(output)))
        assert "\x1b" not in output
        assert not any(c[:1] in set("=+-@\t\uff1d") for row in rows for c in row.values())
        assert rows[0]["subject"] == "'" + awkward[0]
        best = run.predict(awkward[0], "meets").answers[0].probability
        assert float(rows[0]["probability"]) == pytest.approx(best)
    assert sum(float(row["path_probability"]) for row in rows if row["rank"] == "1") == pytest.approx(best)


def test_numbered_steps_are_not_taken_for_years(tmp_path):
    run = tkgrl.fit("recurrency", dataset_of(random_facts(0)), out=tmp_path, epochs=0, progress=False)
    newer = run.with_events([("e0", "r0", "e1", 2014)])
    [forecast] = newer.watch([("e0", "r0", 2015)])
    assert (forecast.known_until, forecast.query.time) == (2014, 2015)
