"""Facts without a time: a background beside dated events, and a static graph. Also `--relations`."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from support.graphs import rows_of
from support.sheets import refusal, saved

import tkgrl
from tkgrl.data.graph.splits import asked_facts, split_history

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

OWNERS = [(f"Holding {n // 2}", "owns", f"Firm {n}") for n in range(80)]
LINKS = {"owns": "Firm", "banks with": "Bank"}
HEADER = ("subject", "relation", "object")


def deals():
    """A client of one firm next buys from the other firm that has the same owner."""
    rng = np.random.default_rng(0)
    rows = []
    for number, firm in enumerate(rng.integers(80, size=300).tolist()):
        rows += [(f"Client {number}", "tries", f"Firm {firm}", number // 3)]
        rows += [(f"Client {number}", "buys from", f"Firm {firm ^ 1}", number // 3 + 2)]
    return rows


def triples_of(data, facts):
    return sorted((data.entities[s], data.relations[r], data.entities[o]) for s, r, o, *_ in facts.tolist())


@pytest.mark.parametrize(
    ("rows", "keywords"),
    [
        (OWNERS, {}),
        (OWNERS[::-1] + OWNERS[:5], {}),
        ([HEADER, *OWNERS], {"encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        ([("owner", "link", "firm"), *OWNERS], {"delimiter": ";"}),
        (
            [("Tail", "note", "Head", "Relation"), *((o, "x", s, r) for s, r, o in OWNERS)],
            {"delimiter": "\t"},
        ),
        ([("owner", "firm", "relation"), *((s, o, r) for s, r, o in OWNERS)], {}),
        ([(s, o) for s, _, o in OWNERS], {}),
        ([("owner", "firm"), *((s, o) for s, _, o in OWNERS)], {}),
    ],
)
def test_a_background_reads_alike_however_it_was_saved(rows, keywords, tmp_path):
    data = tkgrl.load_dataset(deals(), background=saved(tmp_path / "owns.csv", rows, **keywords))
    assert triples_of(data, data.background) == sorted(OWNERS)
    assert data.fingerprint == tkgrl.load_dataset(deals(), background=OWNERS).fingerprint
    assert data.fingerprint != tkgrl.load_dataset(deals(), background=OWNERS[1:]).fingerprint
    assert triples_of(data, data.facts) == sorted(row[:3] for row in deals())
    assert list(data.entities) == sorted(data.entities)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(*HEADER, "since"), *((*row, 2020) for row in OWNERS)], "may not always have held"),
        ([(*row, 2020) for row in OWNERS], "has 4 column"),
        ([("x", "owns", "y"), ("y", "owns", "z")], "none of the entities"),
        ([HEADER, *OWNERS, ("Holding 1", "owns", "")], "line 82: the object is empty"),
        ([HEADER], "holds no facts"),
    ],
)
def test_a_bad_background_is_refused_with_its_cause(rows, message, tmp_path):
    assert message in refusal(deals(), background=saved(tmp_path / "owners.csv", rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        ("pathsum", "--epochs 1 --no-review"),
        ("titer", "--hops 3 --epochs 12 --batch-size 32"),
        ("cluster", "--hops 3 --epochs 6 --batch-size 32 --width 32"),
    ],
)
def test_agents_walk_a_background_and_cite_it_without_a_date(agent, flags, tmp_path, cli):
    rows = [(*HEADER, "time")]
    for n in range(300):  # A client of a firm goes on to use the bank of its owner. All of those are new.
        rows += [
            (f"Client {n}", "tries", f"Firm {n}", n // 3),
            (f"Client {n}", "uses", f"Bank {n}", n // 3 + 2),
        ]
    always = [
        (f"Holding {n}", relation, f"{kind} {n}") for n in range(301) for relation, kind in LINKS.items()
    ]
    events, owners = (
        saved(tmp_path / "deals.csv", rows),
        saved(tmp_path / "owners.csv", always),
    )
    run = tmp_path / "run"
    data = "--dataset", events, "--background", owners, "--relations", "uses"
    assert cli("train", "--agent", agent, *data, *flags.split(), "--out", run)[0] == 0
    opened = tkgrl.load_run(run)
    assert (opened.config.hops, opened.metrics["protocol"]["relations"]) == (3, ["uses"])
    assert opened.metrics["test"]["object"]["mrr"] > 0.8
    assert opened.evaluate()["test"] == opened.metrics["test"]

    newer = opened.with_events([("Client 299", "tries", "Firm 300", 102)])
    [answer] = newer.explain("Client 299", "uses", time=104, answer="Bank 300").answers
    cited = [(step.facts[0].relation, step.facts[0].time) for step in answer.paths[0].steps]
    assert cited == [("tries", 102), ("owns", None), ("banks with", None)]
    for form in ("table", "json", "csv", "html", "graphml"):
        asking = "--subject", "Client 299", "--relation", "uses", "--time", 101, "--format", form
        status, output, _ = cli("explain", run, *asking)
        assert (status, "owns" in output, "None" in output) == (0, True, False)
    assert cli("evaluate", run, "--misses", "--patterns", "--faithfulness", "--sample", 2)[0] == 0


def family(tmp_path, names=("train", "valid", "test")):
    """Each person has a parent, and some have a known grandparent."""
    parents = [(f"p{n}", "parent", f"p{n // 2}") for n in range(2, 400)]
    derived = [
        (f"p{n}", "grandparent", f"p{n // 4}") for n in np.random.default_rng(0).permutation(range(4, 400))
    ]
    for name, rows in zip(names, (parents + derived[:300], derived[300:340], derived[340:]), strict=False):
        saved(tmp_path / f"{name}.txt", rows, delimiter="\t")
    return tmp_path


def test_a_folder_of_triples_is_a_static_graph(tmp_path, cli):
    data = tkgrl.load_dataset(family(tmp_path, ("train", "dev", "test")))
    assert (data.static, len(data.train), len(data.valid), len(data.test)) == (True, 698, 40, 56)
    assert "static graph" in cli("describe", tmp_path)[1]
    (tmp_path / "dev.txt").unlink()
    drawn = tkgrl.load_dataset(tmp_path)
    assert (len(drawn.valid), triples_of(drawn, drawn.facts[:698])) == (70, triples_of(data, data.train))
    assert "would be their own answers" in refusal(tmp_path, background=tmp_path / "test.txt")
    saved(tmp_path / "test.txt", [("p8", "grandparent", "p2", 2020)] * 3, delimiter="\t")
    assert "seems to have none" in refusal(tmp_path)


@pytest.mark.parametrize("undirected", [False, True])
def test_a_training_query_sees_all_training_facts_but_its_own(undirected, tmp_path):
    data = tkgrl.load_dataset(family(tmp_path), undirected=undirected)
    data = replace(data, train=np.concatenate([data.train, data.train[:50]]))  # Repeats must be hidden too.
    everyone, triples = np.arange(data.num_entities), {tuple(fact[:3]) for fact in data.train.tolist()}

    def seen(split, step):
        edges = rows_of(split_history(data, split).background_edges(everyone, step, 999))
        stated = {(s, r, o) for s, row in enumerate(edges) for r, o, _ in row if r < 2}
        assert stated == {(o, r - 2, s) for s, row in enumerate(edges) for r, o, _ in row if r >= 2}
        return stated

    for s, r, o, step in asked_facts(data, "train")[::60].tolist():
        assert triples - seen("train", step) == {(s, r, o), (o, r, s) if undirected else (s, r, o)}
    assert seen("valid", 0) == seen("test", 0) == triples


def test_the_environment_never_offers_the_asked_fact(tmp_path):
    envs = gymnasium.make_vec("tkgrl/TemporalWalk-v1", 200, dataset=family(tmp_path), render_mode="ansi")
    observation, _ = envs.reset(seed=0)
    assert envs.observation_space.contains(observation)
    asked = envs.episodes.asked[envs.episodes.rows]
    assert not (
        (observation["actions"][:, :, :2] == asked[:, None, 1:3]).all(axis=2) & observation["mask"]
    ).any()
    envs.step(np.zeros(200, dtype=int))
    assert "None" not in envs.render()[0]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "settings"), [("pathsum", {"epochs": 1}), ("titer", {"batch_size": 32})])
def test_a_static_run_is_ranked_under_the_usual_filter(agent, settings, tmp_path, cli, refused):
    run = tkgrl.fit(agent, family(tmp_path), out=tmp_path / "run", progress=False, **settings)
    data, reopened = run.dataset, tkgrl.load_run(run.path)
    assert (run.metrics["protocol"]["filter"], run.metrics["test"]["mrr"] > 0.8) == ("static", True)
    both = [*data.facts.tolist(), *([o, r + 2, s, 0] for s, r, o, _ in data.facts.tolist())]
    asked = [
        fact
        for fact in both
        if [*fact] in data.test.tolist() or [fact[2], fact[1] - 2, fact[0], 0] in data.test.tolist()
    ]
    ranks = []
    for (s, r, o, _), scores in zip(asked, reopened.score([[s, r, 0] for s, r, _, _ in asked]), strict=True):
        rivals = np.delete(scores, [fact[2] for fact in both if fact[:2] == [s, r]])
        ranks.append(1 + (rivals > scores[o]).sum() + (rivals == scores[o]).sum() / 2)
    assert np.mean(1 / np.array(ranks)) == pytest.approx(run.metrics["test"]["mrr"])

    subject, _, answer = triples_of(data, data.test)[0]
    status, output, _ = cli("explain", run.path, "--subject", subject, "--relation", "grandparent", "--json")
    first = json.loads(output)["answers"][0]
    assert (status, first["entity"], '"time"' in json.dumps(first)) == (0, answer, False)
    assert (
        cli("evaluate", run.path, "--misses", "--patterns", "--sample", 3, "--per-query", tmp_path / "r.csv")[
            0
        ]
        == 0
    )
    status, _, errors = cli("compare", run.path, tmp_path / "r.csv")
    assert status == 0, errors
    asking = "--subject", subject, "--relation", "parent"
    for command in (
        ("outlook",),
        ("serve", "--port", 0),
        ("evaluate", "--history", "multi-step"),
        ("evaluate", "--by", "horizon"),
        ("predict", *asking, "--time", 3),
        ("predict", *asking, "--object", answer, "--when"),
        ("predict", *asking, "--events", tmp_path / "test.txt"),
    ):
        assert "static graph" in refused(command[0], run.path, *command[1:])


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--agent regcn", "regcn"),
        ("--agent recurrency", "recurrency"),
        ("--task relation", "The relation task"),
        ("--agent titer --shaping", "Shaping"),
        ("--refit", "--refit"),
        ("--baselines", "--baselines"),
        ("--split 80,10,10", "--split"),
    ],
)
def test_what_needs_times_refuses_a_static_graph_by_name(flags, named, tmp_path, refused):
    out = tmp_path / "run"
    assert f"{named} needs times" in refused(
        "train", "--dataset", family(tmp_path), *flags.split(), "--out", out
    )
    assert not out.exists()


def test_what_cannot_read_a_background_refuses_it(tmp_path):
    with pytest.raises(tkgrl.UserError, match="recurrency needs times"):
        tkgrl.fit("recurrency", deals(), background=OWNERS, out=tmp_path / "run")
    with pytest.raises(tkgrl.UserError, match="has background facts"):
        tkgrl.without_training(deals(), background=OWNERS)


def test_only_the_named_relations_are_trained_and_measured_on(tmp_path):
    events = [(s, "tries, once" if r == "tries" else r, o, t) for s, r, o, t in deals()]
    for relations, expected in (
        ("tries, once", (1,)),
        ("Buys from,tries, once", (0, 1)),
        (["buys from"], (0,)),
    ):
        assert tkgrl.load_dataset(events, relations=relations).asked_relations == expected
    assert "Did you mean 'buys from'" in refusal(events, relations="buy from")
    assert "no fact of those" in refusal(events, background=OWNERS, relations="owns")

    class Spy(tkgrl.Forecaster):
        def phases(self, context):
            assert set(context.facts[:, 1]) == {0}
            assert set(context.history.facts()[:, 1]) == {0, 1}
            assert set(context.validate(self.score).relations) == {0, 2}
            return []

        def score(self, history, queries):
            return history.object_counts(queries[:, 1])

    run = tkgrl.fit(Spy, events, relations="buys from", out=tmp_path / "run", progress=False)
    assert run.metrics["test"]["queries"] == 2 * (run.dataset.test[:, 1] == 0).sum()
    assert "not trained to forecast 'tries, once'" in run.predict("Client 5", "tries, once").cautions[-1]
    whole = tkgrl.fit("recurrency", events, out=tmp_path / "whole", progress=False)
    with pytest.raises(tkgrl.UserError, match="different protocols"):
        tkgrl.compare_runs([run, whole])
