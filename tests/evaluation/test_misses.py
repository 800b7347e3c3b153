"""The causes of misses, by hand and against a slow search; the advice; and `evaluate` on a table."""

import csv
import json

import gymnasium
import numpy as np
import pytest
from support.graphs import dataset_of, edges_of, random_facts

import tkgrl
from tkgrl.evaluation.misses import CAUSES

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


def prefer_recent(observation):
    return -np.log1p(observation["actions"][:, :, 2])


def rows_in(file):
    with file.open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_each_cause_by_hand(tmp_path):
    known = [[0, 0, 1, 9], [0, 0, 2, 8], [0, 0, 3, 7], [0, 0, 4, 1]]  # The last is past the cap.
    known += [[1, 0, 5, 10], [3, 0, 6, 2], [6, 0, 7, 1], [10, 0, 11, 14]]
    causes = {
        1: "",
        2: "outranked",
        4: "action_cap",
        5: "time_rule",
        6: "pruned",
        7: "too_far",
        8: "new_entity",
    }
    asked = [[0, 1 + n, answer, 17] for n, answer in enumerate(causes)]
    data = dataset_of(np.array(known + asked), relations=8)
    env = gymnasium.make("tkgrl/TemporalWalk-v1", dataset=data, hops=2, first_actions=3, time_rule="earlier")
    result = tkgrl.evaluate_policy(prefer_recent, env, beam=2, per_query=tmp_path / "ranks.csv", misses=True)
    rows = rows_in(tmp_path / "ranks.csv")[: len(causes)]
    assert [row["miss"] for row in rows] == list(causes.values())
    assert {row["top_answer"] for row in rows} == {data.entities[1]}
    remedies = {cause: about["remedy"] for cause, about in result["test"]["miss_causes"].items()}
    assert remedies["too_far"].startswith("--hops 3 would reach")
    assert all(
        flag in remedies[cause]
        for cause, flag in {"time_rule": "--time-rule any", "pruned": "--beam"}.items()
    )


def ends_of_walks(edges, start, now, hops, earlier, caps=None):
    """Where any walk can end. `edges` are in the order in which they are offered."""
    ends, walks = set(), {(start, now)}
    for hop in range(hops):
        onward = set()
        for here, last in walks:
            legal = [(o, t) for s, _, o, t in edges if s == here and t < (last if earlier else now)]
            onward |= set(legal[: caps[hop > 0]] if caps else legal)
        walks = onward
        ends |= {entity for entity, _ in walks}
    return ends


@pytest.mark.parametrize("time_rule", ["earlier", "any"])
@pytest.mark.parametrize("hops", [1, 2, 3])
def test_the_causes_are_those_of_a_slow_search(hops, time_rule, tmp_path):
    facts = random_facts(hops, 260, entities=60)
    facts = facts[facts[:, 0] != facts[:, 2]]
    facts[:, 3] = np.random.default_rng(0).permutation(len(facts))  # No ties, so a cap is clear.
    data = dataset_of(facts, 150, 170, entities=60)
    rules = {"hops": hops, "first_actions": 4, "max_actions": 4, "time_rule": time_rule}
    env = gymnasium.make("tkgrl/TemporalWalk-v1", dataset=data, distinct=False, offer="latest", **rules)
    result = tkgrl.evaluate_policy(prefer_recent, env, beam=2, per_query=tmp_path / "ranks.csv", misses=True)
    edges, rows = sorted(edges_of(facts), key=lambda edge: -edge[3]), rows_in(tmp_path / "ranks.csv")
    for row in rows:
        ends = [data.entities.find(row[side]) for side in ("subject", "object")]
        (start, answer), now, earlier = (
            ends[:: 1 if row["side"] == "object" else -1],
            int(row["time"]),
            time_rule != "any",
        )
        if float(row["rank"]) == 1:
            expected = [""]
        elif not all(any(s == end and t < now for s, _, _, t in edges) for end in ends):
            expected = ["new_entity"]
        elif answer not in ends_of_walks(edges, start, now, hops, False):
            expected = ["too_far"]
        elif answer not in ends_of_walks(edges, start, now, hops, earlier):
            expected = ["time_rule"]
        elif answer not in ends_of_walks(edges, start, now, hops, earlier, caps=(4, 3)):
            expected = ["action_cap"]
        else:
            expected = ["outranked" if float(row["probability"]) else "pruned"]
        assert [row["miss"]] == expected
        assert (row["top_answer"] == row[row["side"]]) == (not row["miss"])
    assert len({row["miss"] for row in rows}) > 2
    for relation, counts in result["test"]["misses"].items():
        own = [row["miss"] for row in rows if row["relation"] == relation]
        assert counts == {"queries": len(own)} | {cause: own.count(cause) for cause in CAUSES}


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["pathsum", "titer", "cluster", "recurrency"])
def test_every_miss_of_any_model_has_one_cause(agent, trained, cli):
    status, output, _ = cli("evaluate", trained(agent).path, "--misses", "--json")
    test = json.loads(output)["test"]
    assert (status, sum(counts["queries"] for counts in test["misses"].values())) == (0, test["queries"])
    missed = sum(counts[cause] for counts in test["misses"].values() for cause in CAUSES)
    assert missed == round(test["queries"] * (1 - test["hits@1"]))
    assert "What would help: " in cli("evaluate", trained(agent).path, "--misses")[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hops", "settings", "advice"),
    [
        (3, {}, "Try --hops 3."),
        (2, {"time_rule": "earlier"}, "Try --time-rule any."),
        (2, {"offer": "latest"}, "Try --offer by-relation"),
        (2, {"offer": "by-relation"}, None),
    ],
)
def test_training_ends_by_naming_the_limit_that_hid_a_rule(hops, settings, advice, tmp_path):
    graph = tkgrl.plant_rules(hops, chains=200, entities=2000, steps=200, hub_share=0.5, hub_facts=60)
    relations = [f"{hops} hops, result"]
    run = tkgrl.fit(
        "titer", graph.dataset, out=tmp_path, relations=relations, epochs=1, progress=False, **settings
    )
    said = run.metrics.get("advice", [])
    assert (advice in said[0]) if advice else not said


def test_a_table_is_ranked_by_the_forecasts_that_it_gives(tmp_path, cli, refused):
    facts = random_facts(3, 150, entities=25)
    file = tmp_path / "events.csv"
    file.write_text(
        "subject,relation,object,time\n" + "".join(f"e{s},r{r},e{o},{t}\n" for s, r, o, t in facts)
    )
    status, output, _ = cli(
        "evaluate", file, "--misses", "--json", "--filter", "raw", "--per-query", tmp_path / "ranks.csv"
    )
    result, table = json.loads(output), tkgrl.without_training(file)
    assert (status, result["agent"], len(result["test"]["misses"])) == (0, "untrained pathsum", 3)
    for row in rows_in(tmp_path / "ranks.csv")[::3]:
        given = "subject" if row["side"] == "object" else "object"
        forecast = table.predict(
            **{given: row[given]}, relation=row["relation"], time=int(row["time"]), top=25
        )
        chances = {answer.entity: answer.probability for answer in forecast.answers}
        assert float(row["probability"]) == pytest.approx(chances.get(row[row["side"]], 0), rel=1e-4)
        assert row["top_answer"] == forecast.answers[0].entity
    assert "--patterns is for a run" in refused("evaluate", file, "--patterns")


@pytest.mark.slow
def test_rules_are_exported_and_replace_no_other_file(trained, cli, refused, tmp_path):
    run = trained("titer").path
    for name in ("rules.json", "rules.csv", "rules.csv", "rules.json"):
        assert cli("evaluate", run, "--sample", 2, "--rules", tmp_path / name)[0] == 0
    listed = [rule for each in json.loads((tmp_path / "rules.json").read_text()) for rule in each["patterns"]]
    assert [int(row["support"]) for row in rows_in(tmp_path / "rules.csv")] == [
        rule["support"] for rule in listed
    ]
    (tmp_path / "mine.csv").write_text("relation,subject\n")
    assert "is not replaced" in refused("evaluate", run, "--rules", tmp_path / "mine.csv")
    assert "--columns is for a table" in refused("evaluate", run, "--columns", "a,b,c")
