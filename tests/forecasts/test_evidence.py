"""Evidence as a reader gets it: merged paths, counts of facts, track records, cautions and follow-ups."""

import csv
import gc
import io
import json
import math
import weakref

import numpy as np
import pytest
from support.folders import EXAMPLES, STORED
from support.raids import BLUES, DAYS, DOCK, FARM, HEADER, MILL, RAIDS, REDS
from support.sheets import saved

import tkgrl
from tkgrl.data.attributes import Attributes
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.forecasts.evidence import TrackRecord
from tkgrl.forecasts.track_records import TrackRecords
from tkgrl.interfaces import paths as ids

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tkgrl.fit(dataset=RAIDS, out=tmp_path_factory.mktemp("raids"), epochs=0, progress=False)


def facts_of(path):
    return frozenset(fact for step in path.steps for fact in step.facts)


@pytest.mark.slow
def test_a_habit_is_one_path_that_counts_its_facts(run):
    forecast = run.explain(REDS, "raid", paths=9)
    mill, _, farm = (next(a for a in forecast.answers if a.entity == name) for name in (MILL, DOCK, FARM))
    [[step]] = [path.steps for path in mill.paths if facts_of(path) and len(path.steps) == 1]
    assert (step.kind, step.total, step.rows, step.recent, step.since) == ("fact", 50, 51, 5, DAYS[90])
    assert [fact.time for fact in step.facts] == DAYS[98:93:-2]
    assert f"50 facts in 51 rows (5 since {DAYS[90]}). These 3 weighed most" in str(forecast)
    assert "It has happened before" in str(forecast)
    [mates] = farm.paths[0].steps
    assert (mates.kind, mates.total, {fact.subject for fact in mates.facts}) == ("group-mates", 10, {BLUES})


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["pathsum", "titer", "cluster", "recurrency", "cygnet"])
def test_paths_differ_in_their_facts_and_all_of_those_can_be_had(agent, trained):
    run, time = trained(agent), "2024-07-10"
    data = run.dataset
    known = {
        (data.entities[s], data.relations[r], data.entities[o], data.timeline.label(t))
        for s, r, o, t in data.facts
    }
    for asked in ({"subject": "Alderbay"}, {"object": "Dunbay"}):
        few, whole = (
            run.explain(**asked, relation="Invite", time=time, paths=30, facts=n) for n in (2, "all")
        )
        for short, answer in zip(few.answers, whole.answers, strict=True):
            cited = list(filter(None, map(facts_of, answer.paths)))
            assert len(cited) == len(set(cited))
            assert all(path.track_record for path in answer.paths)
            assert sum(p.probability for p in answer.paths) + answer.remainder == pytest.approx(
                answer.probability
            )
            assert all(tuple(vars(f).values()) in known and f.time < time for own in cited for f in own)
            for one, other in zip(
                *([s for p in a.paths for s in p.steps] for a in (short, answer)), strict=True
            ):
                assert one.total == len(other.facts) == len(set(other.facts))
                assert {*one.facts} <= {*other.facts}
                assert len(one.facts) == min(one.total, 2)


@pytest.mark.slow
def test_pathsums_paths_account_for_everything(run):
    for answer in run.explain(REDS, "raid", paths=1000).answers:
        assert answer.remainder == pytest.approx(0, abs=1e-6 * answer.probability)


@pytest.mark.parametrize("agent", ["pathsum", "titer"])
def test_a_loop_is_listed_once(agent, tmp_path):
    run = tkgrl.fit(agent, RAIDS, out=tmp_path, epochs=0, progress=False, baselines=False)
    [answer] = run.explain(DOCK, "repair", answer=DOCK, paths=20, facts="all").answers
    steps = [step for path in answer.paths for step in path.steps]
    assert steps
    assert all(step.total == len(set(step.facts)) == len(step.facts) for step in steps)


@pytest.mark.parametrize("seed", range(4))
def test_track_records_equal_a_count_by_hand_and_ignore_the_future(seed):
    rng, now = np.random.default_rng(seed), 24
    facts = rng.integers([8, 2, 8, 30], size=(260, 4))
    names = Vocabulary("entity", [f"Role {n % 2} (Group {n // 3})" for n in range(8)])
    attributes, edges = Attributes.of_entities(names, 0), {*map(tuple, with_inverses(facts, 2).tolist())}

    def ends(subject, here, kind, relation, age, time):
        present = max((t + 1 for *_, t in edges if t < time), default=0)
        same = attributes.role if kind == "role-mates" else attributes.group
        return {
            o
            for s, r, o, t in edges
            if r == relation and present - age <= t < time and (s == here if kind == "fact" else s != subject)
            if kind in ("fact", "jump") or same[o if kind == "group" else s] == same[here]
        }

    records = [TrackRecords(History.of(own, 8, 2), names) for own in (facts, facts[facts[:, 3] < now])]
    for kinds in (["fact"], ["jump"], ["group-mates"], ["role-mates"], ["fact", "fact"], ["fact", "group"]):
        asked, pattern = (
            int(rng.integers(4)),
            [(kind, int(rng.integers(4)), int(rng.integers(1, 7))) for kind in kinds],
        )
        cases, questions = [], {(s, t) for s, r, _, t in edges if r == asked and t < now}
        for subject, time in questions:
            reached = {subject}
            for kind, relation, age in pattern:
                bound = 2 ** math.ceil(math.log2(age))
                reached = {o for here in reached for o in ends(subject, here, kind, relation, bound, time)}
                reached -= {subject} if len(pattern) > 1 else set()
            cases += [(subject, asked, end, time) in edges for end in reached]
        path = ids.Path(1, tuple(ids.Hop(kind, 0, ((0, r, 0, now - age),)) for kind, r, age in pattern))
        assert cases
        expected = TrackRecord(len(cases), sum(cases), len(questions))
        assert {own.of(path, np.array([0, asked, now])) for own in records} == {expected}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"subject": MILL}, "has never been the subject of"),
        ({"object": REDS}, "has never been the object of"),
        ({"subject": BLUES}, f"has been silent since {DAYS[18]}"),
        ({"subject": REDS, "time": DAYS[30]}, "lies in the training period"),
    ],
)
def test_a_caution_is_in_every_format(asked, words, run, cli):
    flags = [f"--{key}={value}" for key, value in asked.items()]
    for form in ("table", "json", "csv", "html", "graphml"):
        assert words in cli("explain", run.path, *flags, "--relation=raid", f"--format={form}")[1], form
    assert words in run.predict(**asked, relation="raid").to_frame()["cautions"][0]


@pytest.mark.slow
def test_an_active_subject_gets_no_caution_unless_the_run_is_unfinished(run):
    assert run.explain(REDS, "raid").cautions == ()
    unfinished = tkgrl.load_run(STORED / "format-1" / "unfinished-titer")
    assert (
        "unfinished" in unfinished.predict(unfinished.dataset.entities[1], "meets").to_dict()["cautions"][0]
    )


@pytest.mark.slow
def test_follow_ups_keep_each_answers_rank_and_probability(run, cli, refused, tmp_path):
    def asked(*flags):
        output = cli("explain", run.path, "--subject", REDS, "--relation=raid", "--json", *flags)[1]
        return [(own["rank"], own["entity"], own["probability"]) for own in json.loads(output)["answers"]]

    whole = [(rank, own.entity, own.probability) for rank, own in run.predict(REDS, "raid").ranked]
    assert asked("--answer", whole[-1][1].upper(), "--top=1") == whole[-1:]
    assert asked("--new-only") == [own for own in whole if own[1] not in (MILL, DOCK)]
    for text in (f"{FARM}\n{DOCK}\n", f"\ufeffkind,Name\r\nx,{FARM}\r\n\r\ny,{DOCK}\r\n"):
        assert asked("--among", saved(tmp_path / "list.csv", text)) == [
            o for o in whole if o[1] in (FARM, DOCK)
        ]
    ask = ("predict", run.path, "--subject", REDS, "--relation=raid")
    message = refused(*ask, "--among", saved(tmp_path / "list.csv", "Mil (East)\nNobody\n"))
    assert MILL in message
    assert "Nobody" in message
    assert "not both" in refused(*ask, "--answer", MILL, "--new-only")
    assert "whole number from 1" in refused("explain", *ask[1:], "--facts=0")


@pytest.mark.slow
def test_what_if_equals_scoring_the_changed_facts_and_leaves_the_run_alone(run, cli, refused, tmp_path):
    plain, data = run.predict(REDS, "raid"), run.dataset
    struck = [row for row in RAIDS if row[2] == MILL and row[3] >= DAYS[60]]
    supposed = [(REDS, "raid", FARM, day) for day in DAYS[96:]]
    files = [saved(tmp_path / f"{n}.csv", [HEADER, *rows]) for n, rows in enumerate((supposed, struck))]
    ask = ("predict", run.path, "--subject", REDS, "--relation=raid", "--top=1")
    output = cli(*ask, "--suppose", files[0], "--without", files[1], "--format=csv")[1]
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [row["answer"] for row in rows] == [FARM, MILL]

    find, step = data.entities.find, data.timeline.step
    changed = [
        [find(s), data.relations.find(r), find(o), step(t)]
        for s, r, o, t in RAIDS + supposed
        if (s, r, o, t) not in struck
    ]
    [scores] = run.score([[find(REDS), data.relations.find("raid"), 100]], history=changed)
    for row in rows:
        assert float(row["probability"]) == pytest.approx(math.exp(scores[find(row["answer"])]))
        assert float(row["before"]) == next(a.probability for a in plain.answers if a.entity == row["answer"])
    assert run.predict(REDS, "raid") == plain
    assert "not in the data" in refused(*ask, "--without", files[0])


@pytest.mark.slow
def test_striking_out_the_last_facts_keeps_the_date_and_a_new_name_can_be_supposed(run):
    last = [dict(zip(HEADER, row, strict=True)) for row in RAIDS if row[3] == DAYS[99]]
    assert run.what_if(without=last).predict(REDS, "raid").query.time == "2024-04-10"
    after = run.what_if([(REDS, "raid", "Inn", day) for day in DAYS[90:]])
    [inn] = after.explain(REDS, "raid", answer="Inn").answers
    assert inn.probability > 10 * inn.before
    assert inn.rank < inn.rank_before
    assert "10 of the changed facts are not before" in after.predict(REDS, "raid", time=DAYS[90]).cautions[0]


@pytest.mark.slow
def test_a_what_if_frees_its_index_without_waiting_for_the_collector(run):
    gc.disable()
    try:
        after = run.what_if(without=[dict(zip(HEADER, RAIDS[0], strict=True))])
        after.explain(REDS, "raid")
        index = weakref.ref(after._known.history._index)
        del after
        assert index() is None
    finally:
        gc.enable()


@pytest.mark.slow
def test_the_notebook_runs_and_its_results_show_themselves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = json.loads((EXAMPLES / "tour.ipynb").read_text(encoding="utf-8"))
    scope, shown = {}, []
    for *body, last in (cell["source"] for cell in notebook["cells"] if cell["cell_type"] == "code"):
        exec("".join(body), scope)
        shown.append(eval(last, scope))
    assert {type(own).__name__ for own in shown} == {"Forecast", "Outlook", "DataFrame"}
    assert all("Alderbay" in own._repr_html_() and "<script" not in own._repr_html_() for own in shown)
