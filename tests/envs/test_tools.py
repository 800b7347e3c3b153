"""The tool environment: its replies against a recount, what it must not reveal, and what is built on it."""

import inspect
import json
import re
import runpy
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from support.folders import ROOT
from support.graphs import dataset_of, random_facts

import tkgrl
from tkgrl.envs.tools import ToolEnv, write_questions

EVENTS = [("Ann", "calls", "Bob", 1), ("Bob", "meets", "Cat", 2), ("Ann", "calls", "Dan", 3)]
EVENTS += [("Eve", "calls", "Bob", 4), ("Ann", "meets", "Cat", 5), ("Ann", "meets", "Dan", 5)]
LATER = [("Zed", "sues", "Ann", 5), ("Ann", "calls", "Yan", 6)]


def env_of(events, **keywords):
    """It is asking whom Ann meets at time 5, where the answer is Cat, and Dan is true too."""
    env = ToolEnv(tkgrl.load_dataset(events, split=[4, 5]), "test", **keywords)
    assert "5 | Ann | meets | ?" in env.reset(0, prompt="another column")
    return env


@pytest.mark.parametrize(
    ("names", "reward"),
    [
        (["Cat"], 1),
        ("cat ", 1),
        (["Dan", "Cat"], 1),
        (["Bob", "Bob", "Cat"], 1 / 2),
        (["Nobody", "Bob", "Dan", "Cat"], 1 / 3),
        (["Bob"], 0),
    ],
)
def test_the_reward_is_the_reciprocal_rank_under_the_filter(names, reward):
    env = env_of(EVENTS)
    assert env.get_reward() == 0
    assert env.answer(names) == "Your answer is recorded. The episode is over."
    assert env.get_reward() == pytest.approx(reward)
    assert env.answer(["Cat"]).startswith("Error")
    assert env.get_reward() == pytest.approx(reward)


@pytest.mark.parametrize(
    ("cited", "real", "linked"),
    [
        (["2 | Bob | meets | Cat", "1|ann|calls|bob"], 2, True),
        (["2 | Bob | meets | Cat", "3 | Ann | calls | Dan"], 2, False),
        (["1 | Ann | calls | Bob", "3 | Bob | meets | Cat"], 1, False),
        (["1 | Bob | calls | Ann", "2 | Bob | calls | Cat", "nonsense", "x | y | z | w"], 0, False),
        (["5 | Ann | meets | Cat"], 0, False),
    ],
)
def test_citations_are_checked_exactly_and_do_not_change_the_reward(cited, real, linked):
    env = env_of(EVENTS)
    env.answer(["Cat"], cited)
    outcome = env.outcome
    assert (outcome.cited, outcome.real, outcome.linked, env.get_reward()) == (len(cited), real, linked, 1)


CALLS = [
    *(("facts", {"entity": name}) for name in ("Ann", "Cat", "Zed", "Yan", "an")),
    *(
        ("facts", {"entity": "Ann", **more})
        for more in ({"relation": "sues"}, {"other": "Zed"}, {"before": 6})
    ),
    *(("counts", {"role": "object", "relation": name}) for name in ("calls", "meets", "sues")),
    *(("names", {"text": text}) for text in ("", "an", "Z", "sue")),
    *(("answer", {"names": [name]}) for name in ("Cat", "Zed", "Nobody")),
]


@pytest.mark.parametrize(("tool", "arguments"), CALLS)
def test_no_reply_depends_on_the_answer_or_on_any_later_fact(tool, arguments):
    other_answer = [*EVENTS[:4], ("Ann", "meets", "Bob", 5)]
    replies = {
        getattr(env_of(events), tool)(**arguments) for events in (EVENTS, EVENTS + LATER, other_answer)
    }
    assert len(replies) == 1


@pytest.mark.parametrize("seed", range(3))
def test_replies_are_those_of_a_recount(seed):
    facts, rng = random_facts(seed), np.random.default_rng(seed)
    data = dataset_of(facts)
    env, distinct = ToolEnv(data, "test"), set(map(tuple, facts.tolist()))
    for index, entity, relation, last in rng.integers([env.num_questions, 12, 3, 6], size=(20, 4)).tolist():
        env.reset(index)
        now = data.test[index % len(data.test), 3]
        earlier = [fact for fact in distinct if fact[3] < now]
        own = sorted((-t, f"{t} | e{s} | r{r} | e{o}") for s, r, o, t in earlier if entity in (s, o))
        assert env.facts(f"e{entity}", limit=7).splitlines() == [
            *(line for _, line in own[:7]),
            f"({len(own) - 7} more)",
        ]
        acted = {
            line
            for line in env.facts(f"e{entity}", f"r{relation}", role="subject", before=9).splitlines()
            if "|" in line
        }
        assert acted == {
            f"{t} | e{s} | r{r} | e{o}" for s, r, o, t in earlier if (s, r) == (entity, relation) and t < 9
        }
        recent = [fact for fact in earlier if fact[1] == relation and (not last or fact[3] >= now - last)]
        for role, given, counted in (
            ("subject", "", [s for s, *_ in recent]),
            ("object", f"e{entity}", [o for s, _, o, _ in recent if s == entity]),
        ):
            top = sorted((-count, f"e{name}") for name, count in Counter(counted).items())[:4]
            expected = "\n".join(f"{-count} | {name}" for count, name in top) or "No such facts."
            assert env.counts(role, f"r{relation}", given, last, limit=4) == expected


def test_background_facts_are_listed_first_and_can_be_cited():
    data = tkgrl.load_dataset(EVENTS, split=[4, 5], background=[("Cat", "employs", "Ann")])
    env = ToolEnv(data, "test")
    env.reset(0)
    assert env.facts("Ann", limit=2).splitlines()[:2] == [
        "always | Cat | employs | Ann",
        "3 | Ann | calls | Dan",
    ]
    assert env.counts("object", "employs", last=1) == "1 | Ann"
    env.answer(["Cat"], ["always | Cat | employs | Ann"])
    assert env.outcome.linked


@pytest.mark.parametrize(
    "junk", [None, 3.5, -1, [], {"a": 1}, [[None]], "\x00\ud800|", "9" * 5000, "²", True, object()]
)
def test_no_call_raises_and_every_reply_is_short(junk):
    for tool, sound in (
        ("facts", ["Ann"]),
        ("counts", ["object", "calls"]),
        ("names", ["A"]),
        ("answer", [["Bob"]]),
    ):
        names = list(inspect.signature(getattr(ToolEnv, tool)).parameters)[1:]
        for arguments in (
            {},
            *(dict(zip(names, sound, strict=False)) | {name: junk} for name in [*names, "unheard_of"]),
        ):
            reply = getattr(env_of(EVENTS), tool)(**arguments)
            assert 0 < len(reply.encode()) < 300


def test_mistakes_get_replies_that_can_be_acted_on():
    env = env_of(EVENTS, max_calls=4)
    assert "Did you mean: Bob" in env.facts("Bo")
    assert "Only facts before 5 are known" in env.facts("Ann", before="6")
    assert "takes entity, relation" in env.facts(name="Ann")
    assert "| Dan" in env.facts("Ann", before="5")
    assert "No look-ups are left" in env.facts("Ann")
    env.answer(["Cat"])
    assert (env.get_reward(), env.outcome.calls) == (1, 5)
    with pytest.raises(tkgrl.UserError, match="index"):
        env.reset(99)


def test_its_public_methods_are_the_tools_and_it_needs_no_library_of_models():
    public = {name for name, _ in inspect.getmembers(ToolEnv(), inspect.ismethod) if name[0] != "_"}
    assert public == {"reset", "get_reward", "facts", "counts", "names", "answer"}
    script = "import sys, tkgrl.envs.tools; print(*{'torch', 'trl', 'transformers'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "\n"


@pytest.fixture(scope="module")
def play():
    return runpy.run_path(ROOT / "examples" / "scripted_tool_user.py")["play"]


def test_an_anonymous_episode_has_no_real_name_or_date(demo, play):
    texts = []

    def overheard(question, tools):
        texts.append(question)
        play(
            question,
            {
                name: lambda *a, tool=tool, **k: texts.append(tool(*a, **k)) or texts[-1]
                for name, tool in tools.items()
            },
        )

    hidden = tkgrl.evaluate_tool_user(overheard, demo, sample=60, anonymous=True)
    assert not set(re.findall(r"\w+", " ".join(texts))) & {*demo.entities, "2024"}
    assert hidden["episodes"]["real"] == 1
    assert hidden["test"]["mrr"] == pytest.approx(
        tkgrl.evaluate_tool_user(play, demo, sample=60)["test"]["mrr"], abs=0.03
    )


def test_a_player_that_follows_a_model_has_its_ranks_and_none_is_dropped(tmp_path):
    data = dataset_of(random_facts(0))
    run = tkgrl.fit("cygnet", data, out=tmp_path, epochs=1, progress=False, baselines=False)

    def like_the_run(question, tools):
        [(time, subject, relation, object_)] = re.findall(r"happen: (\d+) \| (.*) \| (.*) \| (.*)", question)
        ends = (None if name == "?" else name for name in (subject, object_))
        forecast = run.predict(next(ends), relation, next(ends), time, top=12)
        tools["answer"]([answer.entity for answer in forecast.answers])

    def silent(question, tools):
        tools["facts"]("e0")

    whole, sampled = (tkgrl.evaluate_tool_user(like_the_run, data, sample=sample) for sample in (None, 9))
    assert whole["test"] == run.evaluate()["test"]
    mute = tkgrl.evaluate_tool_user(silent, data, sample=20)
    assert (mute["test"]["queries"], mute["episodes"]["answered"], mute["test"]["best_ties"]["mrr"]) == (
        40,
        0,
        1,
    )
    comparison = tkgrl.compare_runs([run, sampled, mute], baseline=False)
    assert (comparison["queries"], comparison["protocol"]["sample"]) == (18, 9)
    assert [row["mrr"] for row in comparison["rows"]].count(pytest.approx(sampled["test"]["mrr"])) == 2


def test_questions_are_exported_and_replace_no_other_file(tmp_path):
    env, file = env_of(EVENTS), tmp_path / "questions.jsonl"
    for _ in range(2):
        write_questions(env, file)
    records = list(map(json.loads, file.read_text().splitlines()))
    assert [record["question"] for record in records] == [env.reset(record["index"]) for record in records]
    assert [record["answers"] for record in records] == [["Cat", "Dan"]] * 2 + [["Ann"]] * 2
    file.write_text('{"index": 0, "subject": "Ann"}\n')
    with pytest.raises(tkgrl.UserError, match="is not replaced"):
        write_questions(env, file)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["pathsum", "titer"])
def test_transcripts_replay_in_the_environment(agent, trained, tmp_path):
    run = trained(agent)
    tkgrl.write_transcripts(run, tmp_path / "episodes.jsonl", sample=40, anonymous=True)
    env, outcomes = ToolEnv(run.dataset, anonymous=True), []
    for record in map(json.loads, (tmp_path / "episodes.jsonl").read_text().splitlines()):
        question, *turns = record["messages"]
        assert question["content"] == env.reset(record["index"])
        for call, reply in zip(turns[::2], turns[1::2], strict=True):
            [function] = (each["function"] for each in call["tool_calls"])
            assert getattr(env, function["name"])(**function["arguments"]) == reply["content"]
            assert not reply["content"].startswith("Error")
        assert (env.get_reward(), env.outcome.real) == (record["reward"], env.outcome.cited)
        outcomes.append((record["reward"], env.outcome.linked))
    assert (np.mean(outcomes, axis=0) > [0.3, 0.6]).all()
