"""Each kind of sentence against a plain recount of the rows, on random tables."""

import re
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support.raids import DAYS, MILL, RAIDS, REDS

import tkgrl
from tkgrl.forecasts.evidence import Answer, Clue, EvidencePath, Fact, Query, Step, Terms, TrackRecord
from tkgrl.forecasts.forecast import Forecast, Report
from tkgrl.reports.sentences import event_words, sentence, tally, track_record
from tkgrl.reports.text import write_text

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

NAMES = [
    f"{role} ({group})" for role, group in product(("Army", "Court", "Press"), ("East", "North", "West"))
]
NAME, RELATION, TIMES = r"\w+ \(\w+\)", r'"(\w+)"', r"(once|twice|\d+ times)"
HOW_OFTEN = rf"{TIMES}(?: on (\d+) dates)?, (?:last )?on ([-\d]+)"
EVENT = rf"{RELATION} from ({NAME}) to ({NAME})"
HAS_BEEN = rf"has been the (subject|object) of {RELATION} {TIMES}"
NOW = DAYS[20]


def random_rows(seed):
    """Some are duplicates, and some are later than the questions."""
    numbers = (np.random.default_rng(seed).random((200, 4)) ** [2, 1, 2, 1] * [9, 3, 9, 24]).astype(int)
    rows = [(NAMES[s], ("meets", "pays", "sues")[r], NAMES[o], DAYS[t]) for s, r, o, t in numbers]
    return rows + rows[:25]


def number(words):
    return {"once": 1, "twice": 2}.get(words) or int(words.split()[0])


def parts(name):
    return re.fullmatch(r"(\w+) \((\w+)\)", name).groups()


def check_how_often(rows, event, times, dates, last):
    own = [row[3] for row in rows if row[:3] == event]
    assert (number(times), last) == (len(own), max(own))
    assert int(dates or (1 if len(set(own)) == 1 else len(own))) == len(set(own))


def partners(rows, name, side, relation):
    """One for each row."""
    own, other = (0, 2) if side == "subject" else (2, 0)
    return [row[other] for row in rows if row[own] == name and row[1] == relation]


def recount(words, rows, asked):
    """Checks every number in `words`, and returns the kinds of sentence that it has."""
    if found := re.fullmatch(rf"It has happened before: {HOW_OFTEN}\.", words):
        check_how_often(rows, asked, *found.groups())
        return ["repeat"]
    since = rf"The event that is forecast has (?:never happened|happened {TIMES})"
    if found := re.fullmatch(rf"The two have had another event: {EVENT}, {HOW_OFTEN}\. {since}\.", words):
        relation, subject, object_, *how_often, times = found.groups()
        assert (subject, relation, object_) != asked
        assert {subject, object_} == {asked[0], asked[2]}
        check_how_often(rows, (subject, relation, object_), *how_often)
        assert (number(times) if times else 0) == sum(row[:3] == asked for row in rows)
        return ["another event"]
    if re.fullmatch(
        r"The walk (stayed at .*|went to .* and back on one fact, which is no evidence)\.", words
    ):
        return ["nothing"]
    clauses = re.sub(r"^By way of .*?: |\.( The walk also .*)?$", "", words).split("; then ")
    return [recount_clause(clause, rows) for clause in clauses]


def recount_clause(clause, rows):
    if found := re.fullmatch(EVENT, clause):
        assert (found[2], found[1], found[3]) in {row[:3] for row in rows}
        return "hop"
    group = rf"(?: belongs to (\w+), as ({NAME}) does, and)?"
    if found := re.fullmatch(
        rf"({NAME}){group} {HAS_BEEN}(?:, with (\d+) partners|, always with one partner)?", clause
    ):
        name, shared, here, side, relation, times, count = found.groups()
        others = partners(rows, name, side, relation)
        assert (number(times), int(count or 1)) == (len(others), len(set(others)))
        assert shared is None or shared == parts(name)[1] == parts(here)[1]
        return "group" if shared else "jump"
    alike = rf'(?:(\w+), the group of ({NAME})|the same kind as ({NAME}), "(\w+)")'
    if found := re.fullmatch(rf"({NAME}) {HAS_BEEN} with (\d+) others? of {alike}", clause):
        name, side, relation, times, count, group, of_group, of_role, role = found.groups()
        here, place, shared = (of_group, 1, group) if group else (of_role, 0, role)
        others = [
            own for own in partners(rows, name, side, relation) if own != here and parts(own)[place] == shared
        ]
        assert (number(times), int(count), parts(here)[place]) == (len(others), len(set(others)), shared)
        return "group-mates" if group else "role-mates"
    assert "without any fact to show for it" in clause
    return "nothing"


def check_tally(step, rows):
    """The step lists all of its facts."""
    found = re.fullmatch(
        r"The model used (\d+) facts?(?: in (\d+) rows)?"
        r"(?: \((?:(\d+) of that \w+)?(?:; )?(?:(\w+) since (.+))?\))?",
        tally(step),
    )
    facts, lead = [tuple(vars(fact).values()) for fact in step.facts], tuple(vars(step.lead).values())
    same = slice(3) if step.kind == "fact" else slice(1, 2)
    assert int(found[1]) == len(facts)
    assert int(found[2] or found[1]) == sum(row in facts for row in rows)
    assert int(found[3] or found[1]) == sum(fact[same] == lead[same] for fact in facts)
    if found[4]:
        assert int({"all": len(facts), "none": 0}.get(found[4], found[4])) == sum(
            f[3] >= found[5] for f in facts
        )


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "seed"), [("table", 0), ("table", 1), ("titer", 2), ("recurrency", 3)])
def test_every_number_equals_a_recount(agent, seed, tmp_path):
    rows, quickly = random_rows(seed), {"out": tmp_path, "progress": False, "baselines": False}
    quickly |= {"epochs": 0} if agent == "titer" else {}
    run = tkgrl.without_training(rows) if agent == "table" else tkgrl.fit(agent, rows, **quickly)
    earlier, kinds = [row for row in rows if row[3] < NOW], Counter()
    for name, side in product(NAMES[::2], ("subject", "object")):
        forecast = run.explain(**{side: name}, relation="pays", time=NOW, top=9, paths=12, facts="all")
        for answer in forecast.answers:
            asked = (name, "pays", answer.name) if side == "subject" else (answer.name, "pays", name)
            for path in answer.paths:
                kinds.update(
                    recount(sentence(path, forecast.query, answer.name, forecast.terms), earlier, asked)
                )
                for step in (step for step in path.steps if step.facts):
                    check_tally(step, earlier)
    expected = {"table": "another event,hop,jump,group,group-mates,role-mates", "titer": "another event,hop"}
    assert kinds.keys() >= {"repeat", *expected.get(agent, "jump").split(",")}


@pytest.mark.slow
def test_an_outlooks_track_record_is_that_of_its_windows():
    rows, within = random_rows(4), 2
    events = tkgrl.without_training(rows).outlook(within, NOW, top=20, paths=2).events
    direct = [
        (event, path)
        for event in events
        for path in event.paths
        if len(path.steps) == 1
        and path.steps[0].lead == Fact(event.subject, event.relation, event.object, event.last_time)
    ]
    assert len(direct) > 3
    for event, path in direct:
        own = {(row[2], DAYS.index(row[3])) for row in rows if row[:2] == (event.subject, event.relation)}
        age, starts = (
            2 ** int(np.ceil(np.log2(20 - DAYS.index(event.last_time)))),
            range(20 - within, 0, -within),
        )
        cases = {(name, start) for start in starts for name, day in own if start - age <= day < start}
        right = sum(any((name, day) in own for day in range(start, start + within)) for name, start in cases)
        assert path.track_record == TrackRecord(len(cases), right, windows=len(starts))


def test_a_track_record_says_what_it_counted():
    step, query = Step("fact", "B", [Fact("A", "r", "B", 1)]), Query("A", "r", None, 5)
    records = TrackRecord(40, 10, questions=25), TrackRecord(3, 0, windows=9)
    assert [track_record(EvidencePath(1, [step], record), query) for record in records] == [
        "On 25 earlier questions like this, such paths over facts as recent gave 40 answers; "
        "10 were right (25%).",
        "At the starts of the last 9 windows of this length, such paths from A over facts as recent "
        "pointed at 3 events; none then happened.",
    ]


def test_a_group_that_holds_nearly_everyone_is_not_named():
    rows = [
        (re.sub(r"(\w+) \((\w+)", r"\1\2 (Zembla", s), r, re.sub(r"(\w+) \((\w+)", r"\1\2 (Zembla", o), t)
        for s, r, o, t in random_rows(0)
    ]
    forecast = tkgrl.without_training(rows).explain(rows[0][0], "pays", top=9, paths=20)
    kinds = {step.kind for answer in forecast.answers for path in answer.paths for step in path.steps}
    assert "jump" in kinds
    assert not {"group", "group-mates"} & kinds


def test_a_walk_out_and_back_on_one_fact_is_called_no_evidence():
    fact = Fact("A", "r", "B", 1)
    path = EvidencePath(1, [Step("fact", "B", [fact]), Step("fact", "A", [fact])], TrackRecord(9, 9, 9))
    text = str(Forecast(Query("A", "r", None, 2), [Answer("A", 1, 0, 1, [path])]))
    assert "The walk went to B and back on one fact, which is no evidence." in text
    assert (text.count("--> B"), "right" in text) == (1, False)


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        (Terms(), '"pays" from A to B'),
        (Terms("Source", None, "Target"), "an event from A to B"),
        (Terms("user", None, "item"), "A as user and B as item"),
        (Terms("home", "cup", "away"), '"pays" with A as home and B as away'),
        (Terms("one", None, "other", undirected=True), "an event between A and B"),
    ],
)
def test_an_event_is_told_in_the_tables_own_words(terms, words):
    assert event_words(Fact("A", "pays", "B", 1), terms) == words


def test_a_watchlist_gives_each_caution_once(capsys):
    forecast = Forecast(Query("A", "r", None, 2), [Answer("B", 1)], cautions=("It is untrained.",))
    forecasts = [forecast, forecast, replace(forecast, cautions=("It is untrained.", "A is silent."))]
    write_text(Report(forecasts, False), None)
    assert re.findall("Caution: (.*)", capsys.readouterr().out) == ["It is untrained.", "A is silent."]


def test_the_clues_that_mattered_are_marked():
    clue = Clue(1, [Fact("A", "r", name, 1) for name in "BCD"], [0.004, 0.0001, 0])
    forecast = Forecast(Query("A", "r", None, 2), [Answer("B", 0.004, 0, 1, [])], [clue])
    assert [line.split()[0] for line in str(forecast).splitlines()[2:] if "-->" in line] == [
        "0.40%",
        "1",
        "1",
    ]
    assert re.findall("<mark>(.*?)<", forecast.to_html()) == ["0.40%"]


def test_an_answer_that_gains_by_losing_its_fact_is_remarked_on():
    changes = tkgrl.without_training(RAIDS).what_if(without=[RAIDS[49]])._what_if[1]
    query = Query(REDS, "raid", None, DAYS[99])
    notes = [changes.on_rises(Forecast(query, [Answer(MILL, now, before=0.5)])) for now in (0.6, 0.4)]
    assert (notes[0][0].startswith(f"{MILL!r} rose"), notes[1]) == (True, [])
