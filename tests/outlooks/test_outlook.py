"""Outlooks as users get them: the command, the brief, the verdict and the cautions."""

import csv
import html
import io
import json
import shutil
from datetime import date, timedelta

import numpy as np
import pytest
from support.folders import STORED
from support.sheets import saved

import tkgrl
from tkgrl._utils.errors import printable
from tkgrl.evaluation.report import verdict_text
from tkgrl.outlooks.verdicts import verdict

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

HEADER = ("subject", "relation", "object", "time")
DAYS = [str(date(2024, 1, 1) + timedelta(day)) for day in range(130)]
MARKUP = "=1+1<script>x</script>{{ 7*7 }}\x1b[2J"
# Reds raid the mill daily and the dock every fifth day. Blues were as busy, but stopped long ago.
RAIDS = [
    *(("Reds", "raid", "Mill", day) for day in DAYS),
    *(("Reds", "raid", MARKUP, day) for day in DAYS[::5]),
    *(("Blues", "raid", "Farm", day) for day in DAYS[:30]),
    *((f"Trader {n % 7}", "pay", f"Trader {(n % 7 + 1) % 7}", day) for n, day in enumerate(DAYS)),
]
KNOWN, LATER = ([row for row in RAIDS if (row[3] < DAYS[120]) == early] for early in (True, False))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tkgrl.fit(dataset=KNOWN, out=tmp_path_factory.mktemp("raids"), epochs=0, progress=False)


@pytest.mark.slow
def test_a_dormant_subject_is_sure_of_its_answer_but_unlikely_to_act(run):
    [dormant], [active] = (
        run.outlook(7, subject=name, object=place, top=1).events
        for name, place in (("Blues", "Farm"), ("Reds", "Mill"))
    )
    assert run.predict("Blues", "raid").answers[0].entity == "Farm"
    assert dormant.chance < 0.3
    assert active.chance > 0.9
    assert (active.object, active.base_rate, active.first_time, active.last_time) == (
        "Mill",
        1,
        False,
        DAYS[119],
    )


@pytest.mark.slow
def test_the_json_follows_the_contract_and_paths_add_up(run, cli):
    outlook = json.loads(cli("outlook", run.path, "--within=1w", "--top=4", "--paths=2", "--json")[1])
    assert (outlook["time"], outlook["until"], outlook["within"], outlook["cautions"]) == (
        DAYS[120],
        DAYS[126],
        7,
        [],
    )
    chances = [event["chance"] for event in outlook["events"]]
    assert len(chances) == 4
    assert chances == sorted(chances, reverse=True)
    for event in outlook["events"]:
        assert {*HEADER[:3], "chance", "expected", "base_rate", "first_time"} < event.keys()
        listed = sum(path["probability"] for path in event["paths"])
        assert listed + event["remainder"] == pytest.approx(event["expected"])
        assert listed > event["expected"] / 2
        assert all(path["steps"][-1]["to"] == event["object"] for path in event["paths"])


@pytest.mark.slow
def test_an_event_has_one_chance_however_it_is_asked_for(run):
    event = {"subject": "Reds", "relation": "raid", "object": MARKUP}
    filters = [{}, event, *({part: name} for part, name in event.items())]
    found = [
        next(
            own
            for own in run.outlook(3, top=30, **own).events
            if own.object == MARKUP and own.subject == "Reds"
        )
        for own in filters
    ]
    assert [own.chance for own in found] == pytest.approx([found[0].chance] * 5, rel=1e-4)
    when = run.when(**event, within="3d")
    assert when.chance == pytest.approx(found[0].chance, rel=1e-4)
    assert "The chance of that is" in str(when)
    assert DAYS[120] <= when.earliest <= when.time <= when.latest <= when.horizon == DAYS[122]
    new = run.outlook(3, new_only=True).events
    assert new
    assert all(own.first_time and not own.base_rate and own.last_time is None for own in new)


@pytest.mark.slow
def test_only_earlier_facts_are_used_and_newer_ones_are(run):
    newer = run.with_events([*LATER, *(("Greens", "burn", "Mill", day) for day in DAYS[120:])])
    assert newer.outlook(5, subject="Greens").events[0].chance > 0.5
    same = run.with_events(LATER).outlook(5, time=DAYS[120])
    assert [own.chance for own in same.events] == pytest.approx([own.chance for own in run.outlook(5).events])
    assert not newer.outlook(5, time=DAYS[120], subject="Greens").events


@pytest.mark.slow
def test_the_same_rows_give_the_same_chances_however_they_arrive():
    rng = np.random.default_rng(0)
    names = (rng.random((700, 2)) ** 2 * [25, 30]).astype(int)
    rows = [(f"Group {a}", "raid", f"Place {b + n // 300}", DAYS[n // 6]) for n, (a, b) in enumerate(names)]

    def outlook(source, **asked):
        found = source.outlook(7, top=40, **asked)
        return {(each.subject, each.object): each.chance for each in found.events}, found.verdict

    expected, verdict = outlook(tkgrl.without_training(rows[:660]))
    for source, asked in (
        (tkgrl.without_training(rows[:660][::-1], split="50,40,10"), {}),
        (tkgrl.without_training(rows[:300]).with_events(rows[300:600]).with_events(rows[600:660]), {}),
        (tkgrl.without_training(rows), {"time": DAYS[110]}),
    ):
        assert outlook(source, **asked) == (pytest.approx(expected, abs=1e-5), verdict)
    week_later, _ = outlook(tkgrl.without_training(rows))
    moves = [abs(week_later[event] - expected[event]) for event in expected.keys() & week_later.keys()]
    assert len(moves) > 20
    assert 0 < np.median(moves) < 0.05


@pytest.mark.slow
def test_expected_is_a_number_of_rows_and_every_format_has_the_verdict(cli, tmp_path):
    protests = [("Crowd", "protest", "Hall", day) for day in DAYS[:120:3] for _ in range(2)]
    table = tkgrl.without_training([*KNOWN, *protests])
    outlook = table.outlook(7, relation=["protest", "raid"], top=3)
    assert {each.object: each.expected for each in outlook.events} == pytest.approx(
        {"Mill": 7, "Hall": 14 / 3, MARKUP: 7 / 5}, rel=0.25
    )
    outlook = table.outlook(3)
    assert "happened" in outlook.verdict
    forms = (
        str(outlook),
        html.unescape(outlook.to_html()),
        outlook.to_dict()["verdict"],
        outlook.to_frame()["verdict"][0],
    )
    assert all(outlook.verdict in " ".join(form.split()) for form in forms)
    assert "is untrained" in str(outlook)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["titer", "regcn", "reranked"])
def test_a_released_run_answers(name):
    events = (
        tkgrl.load_run(STORED / "format-1" / name).outlook(2, paths=None if name == "regcn" else 1).events
    )
    assert len(events) == 10
    assert 0 < events[-1].chance <= events[0].chance < 1
    for event in events * (name != "regcn"):
        assert sum(path.probability for path in event.paths) + event.remainder == pytest.approx(
            event.expected
        )


@pytest.mark.slow
def test_the_brief_of_a_table_keeps_names_as_text(cli, tmp_path):
    table, page = saved(tmp_path / "raids.csv", [HEADER, *KNOWN]), tmp_path / "brief.html"
    status, output, errors = cli("outlook", table, "--within=4d", "--html", page)
    text = page.read_text(encoding="utf-8")
    assert status == 0
    assert "Reds --[raid]--> Mill" in output
    assert "\x1b" not in output + errors + text
    assert "<script" not in text
    assert printable(MARKUP) in html.unescape(text)
    assert "://" not in text
    for part in (
        "is untrained",
        "earlier windows",
        "In all, expect",
        "What changed since",
        "likeliest events",
        "above their base rate",
        "first-time",
        "<svg",
    ):
        assert part in text
    rows = list(csv.DictReader(io.StringIO(cli("outlook", table, "--format=csv", "--paths=1")[1])))
    assert len(rows) == 20
    assert rows[1]["path"] == "other paths"
    assert not any(row["object"][0] == "=" for row in rows)


@pytest.mark.slow
def test_the_backtest_is_a_task(run, cli, refused, tmp_path):
    result = json.loads(cli("evaluate", run.path, "--task=outlook", "--within=3", "--json")[1])
    assert result == run.evaluate(task="outlook", within="3d")
    assert result["protocol"]["fingerprint"] == run.dataset.fingerprint
    assert result["test"]["average_precision"] > 0.5
    assert len(result["test"]["baselines"]) == 4
    output = cli("evaluate", run.path, "--task=outlook", "--within=3", "--html", tmp_path / "plot.html")[1]
    assert "power-law" in output
    assert "outlook task" in output
    assert "<circle" in (tmp_path / "plot.html").read_text("utf-8")
    assert "shorter window" in refused("evaluate", run.path, "--task=outlook", "--within=1y")
    assert "--task outlook" in refused("evaluate", run.path, "--within=3")
    assert "no filter" in refused("evaluate", run.path, "--task=outlook", "--filter=raw")
    assert run.brief("1y").backtest is None
    whole = json.loads(
        cli("evaluate", run.path, "--task=outlook", "--within=1w", "--split=all", "--latest=4", "--json")[1]
    )
    assert (whole["all"]["windows"], whole["protocol"]["from"], whole["protocol"]["until"]) == (
        4,
        DAYS[92],
        DAYS[119],
    )
    assert "training period" in whole["cautions"][0]
    assert "--task outlook" in refused("evaluate", run.path, "--split=all")


@pytest.mark.slow
def test_dates_are_measured_under_the_time_protocol(run):
    times = run.evaluate(task="time")["test"]["time"]
    assert times["model"]["mae"] < times["median_gap"]["mae"]


@pytest.mark.slow
def test_a_saved_outlook_is_checked(run, cli, refused, tmp_path):
    file, later = tmp_path / "saved.json", saved(tmp_path / "later.csv", [HEADER, *LATER])
    outlook = json.loads(cli("outlook", run.path, "--within=2", "--subject=Reds", "--top=3", "--json")[1])
    file.write_text(json.dumps(outlook), encoding="utf-16")  # As PowerShell redirects.
    check = json.loads(cli("outlook", run.path, "--check", file, "--events", later, "--json")[1])
    assert [own.get("on") for own in check["events"]] == [DAYS[120], DAYS[120], None]
    assert check["happened"] == 2
    chances = np.array([own["chance"] for own in outlook["events"]])
    assert check["brier"] == pytest.approx(((chances - [1, 1, 0]) ** 2).mean())
    assert "2 of 3 happened" in cli("outlook", run.path, "--check", file, "--events", later)[1]
    assert "before the outlook's window" in refused("outlook", run.path, "--check", file)
    assert "Leave out --top" in refused("outlook", run.path, "--check", file, "--top=3")
    assert "may yet happen" in run.with_events(LATER).check_outlook(run.outlook(20))["cautions"][0]
    weekly = [run.with_events(LATER).outlook(4, time=DAYS[n], top=3) for n in (124, 120, 128)]
    card = run.with_events(LATER).check_outlook(weekly)
    assert ([each["time"] for each in card["checks"]], card["open"], card["events"]) == (
        [DAYS[120], DAYS[124]],
        1,
        6,
    )
    assert card["brier"] == pytest.approx(np.mean([each["brier"] for each in card["checks"]]))
    assert "All that are scored" in cli("outlook", run.path, "--check", file, file, "--events", later)[1]
    for text in ("", "[]", "{}", json.dumps(outlook | {"within": 0}), json.dumps(outlook | {"events": [1]})):
        file.write_text(text)
        assert "is not an outlook" in refused("outlook", run.path, "--check", file)


@pytest.mark.slow
def test_cautions(run):
    def said(predictor=run, within=3, **asked):
        return " ".join(predictor.outlook(within, **asked).cautions)

    assert not said()
    assert "are rough" in said(within="1y")
    assert "old by" in said(time="2025-01-01")
    assert "training period" in said(time=DAYS[50])
    crowd = [(f"Trader {a}", "pay", "Mill", day) for a in range(7) for day in DAYS[100:125]]
    assert "incomplete" not in said(run.with_events(crowd))
    assert "incomplete" in said(run.with_events([*crowd, ("Reds", "raid", "Mill", DAYS[125])]))


@pytest.mark.slow
def test_refusals(run, trained, refused, tmp_path):
    assert "shorter than one step" in refused("outlook", run.path, "--within=3h")
    assert "No event comes before" in refused("outlook", run.path, "--time", DAYS[0])
    assert "Mill" in refused("outlook", run.path, "--object=Mil")
    assert "Leave out paths" in refused("outlook", trained("regcn").path, "--paths=1")
    assert "too little history" in refused("outlook", saved(tmp_path / "a.csv", [HEADER, *KNOWN[:2]]))
    shutil.copytree(STORED / "format-1/interpolation", tmp_path / "between")
    assert "--task entity" in refused("outlook", tmp_path / "between")


def test_three_steps_are_enough_for_an_outlook():
    brief = tkgrl.without_training(KNOWN[:3]).brief()
    assert brief.likeliest.events[0].object == "Mill"
    assert "too few" in brief.backtest["verdict"][0]


@pytest.mark.slow
def test_a_few_test_events_show_that_every_target_is_new():
    buyouts = [(f"Fund {n % 3}", "buys", f"Firm {n}", DAYS[n]) for n in range(100)]
    untrained = tkgrl.without_training(buyouts)
    assert "Forecasts of the object are of no use" in untrained.standing
    assert "never appeared" in untrained.backtest_outlook(5)["verdict"][1]


@pytest.mark.slow
def test_where_every_target_is_new_both_verdicts_say_so(tmp_path):
    rng = np.random.default_rng(0)
    buyouts = [(f"Fund {rng.integers(6)}", "buys", f"Firm {n}", DAYS[n // 4]) for n in range(400)]
    run = tkgrl.fit("recurrency", buyouts, out=tmp_path, progress=False)
    words = " ".join(verdict_text(run.metrics).split())
    assert "Forecasts of the object are of no use: 100% of the true objects had never appeared" in words
    assert "subject are of no use" not in words
    useless, cause = run.backtest_outlook(3)["verdict"]
    assert "of no use" in useless
    assert cause.startswith("100% of the events had a name")


@pytest.mark.parametrize(
    ("lead", "error", "words"),
    [
        (0.03, 0.01, "is better"),
        (0.01, 0.01, "no better"),
        (0.0205, 0.01, "no better"),  # Twenty windows need 2.09 errors.
        (-0.03, 0.01, "worse"),
        (0.03, None, "One window"),
    ],
)
def test_the_verdict_goes_by_the_strongest_rule(lead, error, words):
    rules = {
        "power-law": {"average_precision": 0.3 - lead, "lead": lead, "lead_error": error},
        "popular": {"average_precision": 0.1, "lead": 0.2, "lead_error": 0.0},
    }
    metrics = {
        "events": 100,
        "windows": 20,
        "with_new_names": 0,
        "precision@10": 0.5,
        "average_precision": 0.3,
        "baselines": rules,
    }
    metrics |= {"first_time": {"events": 0}, "reliability": [{"events": 50, "chance": 0.4, "happened": 0.2}]}
    metrics |= {
        "brier": 0.9,
        "rules": {"share": 0.6},
        "best_rule": "share",
        "brier_lead": -0.3,
        "brier_margin": 0.1,
    }
    _, against, chances, misjudged = verdict(metrics)
    assert words in against
    assert "power-law" in against
    assert "50% above" in chances
    assert "said 40%, 20% happened" in misjudged


def triples(events):
    return [(event.subject, event.relation, event.object) for event in events]


@pytest.mark.slow
def test_several_names_give_the_best_of_their_events_together(run, cli):
    apart = [event for name in ("Reds", "Trader 1") for event in run.outlook(7, subject=name, top=3).events]
    expected = triples(sorted(apart, key=lambda event: -event.chance)[:3])
    assert {subject for subject, _, _ in expected} == {"Reds", "Trader 1"}
    found = json.loads(
        cli("outlook", run.path, "--within=7", "--top=3", "--subject=Reds", "--subject=Trader 1", "--json")[1]
    )
    assert [tuple(event[part] for part in HEADER[:3]) for event in found["events"]] == expected


@pytest.mark.slow
def test_each_gives_every_name_its_own_list(run, cli):
    outlook = run.outlook(7, each="subject", top=2)
    for name in ("Reds", "Blues", "Trader 3"):
        own = [event.chance for event in outlook.events if event.subject == name]
        assert own == pytest.approx(
            [event.chance for event in run.outlook(7, subject=name, top=2).events], rel=1e-3
        )
    lines = cli("outlook", run.path, "--within=7", "--each=subject", "--top=2")[1].splitlines()
    assert [line[:4] for line in lines[3:8]] == ["  1.", "  2.", "", "  1.", "  2."]


@pytest.mark.slow
def test_what_changed_and_what_has_gone_quiet(run, cli):
    """The Blues come back, and the Reds leave the mill alone."""
    later = [row for row in LATER if row[2] != "Mill"] + [
        ("Blues", "raid", "Farm", day) for day in DAYS[120:]
    ]
    newer = run.with_events(later)
    outlook = newer.outlook(3, since=DAYS[120], subject=["Reds", "Blues"], top=2)
    riser = outlook.changes.risers[0]
    [faller] = [event for event in outlook.changes.fallers if event.object == "Mill"]
    assert triples([riser, faller]) == [("Blues", "raid", "Farm"), ("Reds", "raid", "Mill")]
    assert triples(outlook.changes.entries)[0] == ("Blues", "raid", "Farm")
    assert faller.before == pytest.approx(
        run.outlook(3, subject="Reds", object="Mill", top=1).events[0].chance, rel=1e-3
    )
    assert ([fact.time for fact in riser.new_rows], faller.new_rows) == (DAYS[:-4:-1], [])
    assert f"Fallen since {DAYS[120]}" in set(outlook.to_frame()["list"])
    assert "No new row between these two" in str(outlook)
    assert f"Risen since {DAYS[120]}" in outlook.to_html()

    quiet = run.brief(7, time=DAYS[60], top=3).falling.events
    assert triples(quiet) == [("Blues", "raid", "Farm")]
    assert 2 * quiet[0].chance < quiet[0].base_rate == 5 / 9
    with pytest.raises(tkgrl.UserError, match="since must be before"):
        run.outlook(3, since=DAYS[120])


@pytest.mark.slow
def test_a_gap_in_the_newer_events_is_left_unscored(run, cli, tmp_path):
    (tmp_path / "saved.json").write_text(cli("outlook", run.path, "--within=9", "--top=12", "--json")[1])
    checking = ["outlook", run.path, "--check", tmp_path / "saved.json", "--events"]
    whole, gapped = (
        saved(tmp_path / f"{n}.csv", [HEADER, *(row for row in LATER if row[3] >= DAYS[n])])
        for n in (120, 126)
    )
    assert json.loads(cli(*checking, whole, "--json")[1])["brier"] < 0.1
    check = json.loads(cli(*checking, gapped, "--json")[1])
    assert (check["brier"], {event["happened"] for event in check["events"]}) == (None, {True, None})
    assert f"no event at all from {DAYS[120]} to {DAYS[125]}" in check["cautions"][0]
    assert "unknown" in cli(*checking, gapped)[1]
    rows = list(csv.DictReader(io.StringIO(cli(*checking, gapped, "--format=csv")[1])))
    assert [row["happened"] for row in rows] == [
        "True" if event["happened"] else "" for event in check["events"]
    ]


@pytest.mark.slow
def test_a_month_is_one_of_the_calendar(run):
    assert run.outlook("1m", time="2024-02-01").until == "2024-02-29"
