"""What a table's shape means for a run: sides, types, groups, kept cells and corrections. All synthetic."""

import csv
import io
import json
import shutil
from datetime import date, timedelta

import numpy as np
import pytest
from released.write_runs import SMALL
from support.sheets import named_facts, refusal, saved

import tkgrl
from tkgrl import DataWarning, Forecaster, UserError, load_dataset
from tkgrl.data.attributes import Attributes
from tkgrl.registry import FORECASTERS

DAYS = [str(date(2024, 1, 1) + timedelta(day)) for day in range(60)]
RATINGS = [(str(n % 4 + 1), str(n * n // 7 % 5 + 1), DAYS[n // 3]) for n in range(90)]
RAIDS = [("Reds", "raid", ("Mill", "Dock")[n % 7 == 0], day, f"report {n}") for n, day in enumerate(DAYS)]
HEADER = ("subject", "relation", "object", "date", "source")


class Uniform(Forecaster):
    normalised = True

    def score(self, history, queries):
        return np.full((len(queries), self.num_entities), -np.log(self.num_entities))


def fit(agent, data, out, **settings):
    return tkgrl.fit(agent, data, out=out / "run", progress=False, baselines=False, **settings)


def chances(forecast):
    return {answer.entity: round(answer.probability, 6) for answer in forecast.answers}


@pytest.mark.parametrize("agent", FORECASTERS)
def test_an_answer_is_always_from_the_right_side(agent, tmp_path):
    data = load_dataset(RATINGS, two_sided=True)
    brief = {"epoch_queries": 48, "review_queries": 48} if agent == "pathsum" else {}
    run = tkgrl.load_run(fit(agent, data, tmp_path, epochs=1, **SMALL.get(agent, {}) | brief).path)
    assert run.dataset.entities.sides == ("subject",) * 4 + ("object",) * 5
    of_user, of_item = np.exp(run.score([[0, 0, 30], [4, 1, 30]]))
    assert (of_user[:4].sum(), of_item[4:].sum()) == (0, 0)
    assert [of_user.sum(), of_item.sum()] == pytest.approx([1, 1], abs=1e-4)


def test_two_sided_data_without_a_relation_as_its_user_meets_it(tmp_path, cli, refused):
    file, run = saved(tmp_path / "a.csv", [("user", "item", "date"), *RATINGS]), tmp_path / "run"
    assert "4 id(s) are one entity as subject and as object; --two-sided" in cli("describe", file)[1]
    assert cli("train", "--dataset", file, "--two-sided", "--agent=recurrency", "--out", run)[0] == 0
    answers = json.loads(cli("predict", run, "--object=1", "--json")[1])["answers"]
    assert sorted(answer["entity"] for answer in answers) == list("1234")
    assert "never the subject" in refused("predict", run, "--subject=5")
    assert "1 (subject) --> 1 (object)" in cli("explain", run, "--subject=1")[1]
    graph = tkgrl.load_run(run).explain("1").to_networkx()
    assert graph.has_edge("1 (subject)", "1 (object)")
    assert not graph.has_edge("1", "1")
    watched = cli("predict", run, "--queries", saved(tmp_path / "w.csv", "1,2024-02-01\n2\n"), "--json")[1]
    assert [json.loads(line)["query"]["time"] for line in watched.splitlines()] == [
        "2024-02-01",
        "2024-01-31",
    ]
    with pytest.warns(DataWarning, match="1 new entity"):
        newer = tkgrl.load_run(run).with_events([("5", "1", DAYS[31])])
    assert newer.predict("5", top=1).answers[0].entity == "1"
    assert "5" in chances(newer.predict(object="1"))
    cli("evaluate", run, "--per-query", tmp_path / "ranks.csv")
    assert cli("compare", run, tmp_path / "ranks.csv")[0] == 0


DEALS = [
    ("Fund", "buys", "Acme", 1),
    ("Acme", "hires", "Ann", 2),
    ("Fund", "buys", "Mill", 3),
    ("Bolt", "buys", "Oddity", 4),
]
KNOWN = "Name,Type\nFund,fund\nAcme,firm\nBolt,firm\nAble,firm\nAnn,person\nMill,site\n"


def test_types_limit_answers_by_what_happened_before_the_query(tmp_path):
    data = load_dataset(DEALS, entities=saved(tmp_path / "known.csv", KNOWN))
    assert list(data.entities) == ["Able", "Acme", "Ann", "Bolt", "Fund", "Mill", "Oddity"]
    assert named_facts(data) == sorted(DEALS)
    assert data.fingerprint != load_dataset(DEALS).fingerprint
    run = tkgrl.load_run(fit(Uniform, data, tmp_path).path, plugin=Uniform)
    # Able is in no fact, and Bolt only in a later one. Oddity has no type.
    firms = [
        "Able",
        "Acme",
        "Bolt",
        "Oddity",
    ]
    for time, possible in (
        (4, [*firms, "Mill"]),
        (3, firms),
        (4, [*firms, "Mill"]),
        (1, list(data.entities)),
    ):
        assert chances(run.predict("Fund", "buys", time=time)) == dict.fromkeys(
            possible, round(1 / len(possible), 6)
        )
    assert chances(run.predict(object="Acme", relation="buys", time=4)).keys() == {"Fund", "Oddity"}


def test_groups_serve_as_brackets_in_names_do(tmp_path):
    rows = [("Police", "r", "Peru", 1), ("Army", "r", "Chile", 2), ("Navy", "r", "Chile", 3)]
    listed = [
        ("name", "type", "group"),
        ("Police", "police", "Peru"),
        ("Army", "army", "Peru"),
        ("Navy", "army", "Chile"),
        ("Peru", "state", "Peru"),
    ]
    data = load_dataset(rows, entities=listed)
    expected = Attributes.of_names(["Army (Peru)", "Chile", "Army (Chile)", "Peru", "Police (Peru)"])
    assert fit("pathsum", data, tmp_path, epochs=0).model.attributes == expected


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("firm,kind\nAcme,x\n", {}, "the column name"),
        ("name,type\nAcme,x\nFund,y\nAcme,z\n", {}, "line 4: 'Acme' is listed twice"),
        ("name,type\nOther,x\n", {}, "lists none"),
        ("name,type\nFund,y\nAcme,x\n", {"two_sided": True}, "line 3: is 'Acme' a subject or an object?"),
    ],
)
def test_a_bad_list_of_entities(text, options, cause, tmp_path):
    assert cause in refusal(DEALS, entities=saved(tmp_path / "known.csv", text), **options)


@pytest.fixture
def raids(tmp_path):
    return fit("recurrency", saved(tmp_path / "raids.csv", [HEADER, *RAIDS]), tmp_path, keep="source")


def cited(forecast):
    facts = (f for answer in forecast.answers for path in answer.paths for s in path.steps for f in s.facts)
    return {(fact.object, fact.time): [row["source"] for row in fact.rows] for fact in facts}


def test_kept_cells_travel_with_their_fact_and_stay_text(tmp_path, cli):
    hostile = '=1+1<script>\x1b[2J"'
    file = saved(tmp_path / "raids.csv", [HEADER, *RAIDS, (*RAIDS[-1][:4], hostile)])
    run = shutil.move(fit("recurrency", file, tmp_path, keep="Source").path, tmp_path / "moved")
    assert load_dataset(file).fingerprint == tkgrl.load_run(run).dataset.fingerprint
    file.unlink()
    found = cited(tkgrl.load_run(run).explain("Reds"))
    assert found["Mill", DAYS[59]] == [hostile, "report 59"]
    assert found["Dock", DAYS[56]] == ["report 56"]
    ask = ("explain", run, "--subject=Reds")
    text, page = (
        cli(*ask, "--html", tmp_path / "a.html")[1],
        (tmp_path / "a.html").read_text(encoding="utf-8"),
    )
    assert "source: report 59" in text
    assert "source: report 59" in page
    assert "<script" not in page
    assert "\x1b" not in text + page
    assert '"rows": [{"source": "report 56"}]' in cli(*ask, "--json")[1]
    cells = [cell for row in csv.reader(io.StringIO(cli(*ask, "--format=csv")[1])) for cell in row]
    assert any("[source: =1+1" in cell for cell in cells)
    assert not any(cell[:1] == "=" for cell in cells)


def test_a_spell_keeps_its_cells_at_each_step():
    data = load_dataset(
        [("A", "at", "X", 1, 3, "cv"), ("A", "at", "X", 5, 6, "news")], columns="1,2,3,4", end=5, keep=6
    )
    assert [data.kept.of([0, 0, 1, step]) for step in (0, 2, 3, 4)] == [[{"column 6": "cv"}]] * 2 + [
        [],
        [{"column 6": "news"}],
    ]


def test_a_corrected_table_is_noticed_and_can_replace_the_known_events(raids, tmp_path, cli):
    corrected = [*RAIDS[20:58], *((s, r, "Dock", t, "recoded") for s, r, _, t, _ in RAIDS[58:])]
    file = saved(tmp_path / "corrected.csv", [HEADER, *corrected])
    with pytest.raises(UserError, match=r"lacks 2 of its period.*overlap='merge'.*overlap='replace'"):
        raids.with_events(file)
    both = raids.with_events(file, overlap="merge")
    assert len(both.dataset.facts) == 62
    assert cited(both.explain("Reds"))["Dock", DAYS[56]] == ["report 56"]
    newer = raids.with_events(file, replace=True)
    assert named_facts(newer.dataset) == sorted(row[:4] for row in RAIDS[:20] + corrected)
    found = cited(newer.explain("Reds"))
    assert ("Mill", DAYS[59]) not in found
    assert found["Dock", DAYS[59]] == ["recoded"]
    assert "dropped 2 known" in cli("predict", raids.path, "--subject=Reds", "--events", file, "--replace")[2]


@pytest.mark.filterwarnings("error")
def test_a_list_of_late_reports_is_no_correction(raids):
    late = [("Reds", "raid", "Dock", DAYS[day]) for day in (10, 50)]
    assert len(raids.with_events(late).dataset.facts) == 62


def test_replacing_spares_a_step_that_the_table_may_cover_only_in_part(tmp_path):
    run = fit("recurrency", [row[:4] for row in RAIDS], tmp_path, time_unit="week")
    newer = run.with_events([row[:4] for row in RAIDS[10:31] if row != RAIDS[16]], replace=True)
    assert np.bincount(newer.dataset.facts[:, 3]).tolist() == [7, 7, 6, 7, 7, 7, 7, 7, 4]


def test_a_watchlist_reports_all_bad_rows_or_answers_the_rest(raids, tmp_path, cli, refused):
    file = saved(tmp_path / "watch.csv", "subject,date\nReds,\nGreens,\nMill,soon\nGreys,\n")
    message = refused("predict", raids.path, "--queries", file)
    assert all(part in message for part in ("3 of 4", "3: Unknown entity 'Greens'", "4: the time", "'Greys'"))
    _, output, errors = cli("predict", raids.path, "--queries", file, "--skip-bad-rows", "--json")
    assert json.loads(output)["query"]["subject"] == "Reds"
    assert "skipped 3 of 4" in errors
