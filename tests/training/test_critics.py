"""A trained run as another's critic: as a reward, in the environment, and as the other half of a pair."""

import shutil
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from support.graphs import Popularity, dataset_of, random_facts

import tkgrl
from tkgrl.agents.reranked import SHARES, Reranked
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.envs.critic import CriticPredictions
from tkgrl.envs.rewards import CriticReward, DirichletReward
from tkgrl.evaluation.evaluator import Evaluator

FACTS = random_facts(0)
DATA = dataset_of(FACTS)


def fit(agent, out, data=DATA, **settings):
    return tkgrl.fit(agent, data, out=out, progress=False, **{"epochs": 1} | settings)


@pytest.fixture(scope="module")
def critic(tmp_path_factory):
    return fit("cygnet", tmp_path_factory.mktemp("critic"), width=4)


def test_a_miss_earns_the_critics_belief_and_a_hit_always_more():
    queries, entities = np.array([[4, 1, 9], [0, 1, 9], [0, 1, 3]]), np.array([[7, 8], [5, 2], [2, 6]])
    beliefs = CriticPredictions(queries, entities, np.array([[1, 0], [0.6, 0.3], [0.8, 0.1]]))
    reward = CriticReward(DirichletReward(np.array([[1e9, 1e9]] * 2)), beliefs, 0.5)
    facts = np.array([[0, 1, 2, 9]] * 3 + [[0, 1, 5, 3], [4, 1, 8, 9], [4, 1, 8, 9]])
    paid = reward(
        facts, np.array([2, 5, 6, 2, 7, 8]), np.array([1, 1, 1, 1, 1, 50]), np.random.default_rng(0)
    )
    np.testing.assert_allclose(paid, [1.5, 0.3, 0, 0.4, 0.5, 1], atol=1e-3)


@pytest.mark.slow
def test_beliefs_come_from_before_each_query(critic):
    beliefs, asked = critic.beliefs(DATA, "train", "single-step", 3), with_inverses(DATA.train, 3)[::9]
    for fact in asked:
        shares = np.exp(critic.score([fact[[0, 1, 3]]], history=FACTS[FACTS[:, 3] < fact[3]])[0])
        expected = shares * (shares >= np.sort(shares)[-3])
        np.testing.assert_allclose(beliefs(np.tile(fact, (12, 1)), np.arange(12)), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TemporalWalk", "ClueSearch"])
def test_the_environment_pays_for_misses(critic, name):
    envs = gymnasium.make_vec(
        f"tkgrl/{name}-v0", 50, dataset=DATA, hops=1, critic=critic.path, critic_weight=0.5
    )
    queries = envs.reset(seed=0)[0]["query"]
    after, rewards, *_, info = envs.step(np.zeros(50, dtype=int))
    belief = np.exp(critic.score(queries))[np.arange(50), after["position"][:, 0]]
    np.testing.assert_allclose(rewards, np.where(info["is_success"], 1, 0.5 * belief), rtol=1e-4)
    with pytest.raises(tkgrl.UserError, match="critic_weight"):
        gymnasium.make(f"tkgrl/{name}-v0", dataset=DATA, critic=critic, critic_weight=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("titer", {}),
        ("cluster", {}),
        ("pathsum", {"review": False, "estimator": "reinforce", "start": "random"}),
    ],
)
def test_a_critic_changes_what_each_agent_learns_and_stays_frozen(critic, agent, settings, tmp_path):
    weights = {name: tensor.clone() for name, tensor in critic.model.state_dict().items()}
    alone = fit(agent, tmp_path / "alone", **settings)
    unpaid, paid = (
        fit(agent, tmp_path / str(w), critic=critic, critic_weight=w, **settings) for w in (0, 0.9)
    )
    scores = [run.score([[0, 0, 20], [5, 4, 20]]) for run in (alone, unpaid, paid)]
    assert np.array_equal(scores[0], scores[1])
    assert not np.allclose(scores[0], scores[2], atol=1e-5)
    assert paid.agent == agent
    assert paid.metrics["critic_seconds"] > 0
    torch.testing.assert_close(critic.model.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_pair_carries_its_critic_and_is_labelled(critic, cli, tmp_path):
    lent = shutil.copytree(critic.path, tmp_path / "lent")
    pair = fit("titer", tmp_path / "pair", critic=lent, rerank=True, hops=1, first_actions=3)
    shutil.rmtree(lent)
    moved = tkgrl.load_run(shutil.move(pair.path, tmp_path / "moved"))
    assert moved.agent == moved.metrics["agent"] == "titer+cygnet"
    assert "titer+cygnet" in cli("evaluate", moved.path)[1]
    assert moved.evaluate()["test"] == moved.metrics["test"]

    query, validator = np.array([[0, 0, 20]]), Evaluator(DATA, "valid")
    chosen, moved.model.share = moved.model.share, 0.25  # Validation may have given it none.
    walked = moved.model.agent.reached(History.of(FACTS, 12, 3), query)[0]
    mixed = (1 - moved.model.share) * walked + moved.model.share * np.exp(critic.score(query)[0])
    assert 0 < np.count_nonzero(walked) <= 3
    np.testing.assert_allclose(np.exp(moved.score(query)[0]), mixed, rtol=1e-5)
    merits = [validator.metrics(Reranked(moved.model.agent, critic.model, s).score)["mrr"] for s in SHARES]
    assert moved.metrics["valid"]["mrr"] == merits[SHARES.index(chosen)]
    for answer in moved.explain("e0", "r0").answers:
        assert sum(path.probability for path in answer.paths) + answer.remainder == pytest.approx(
            answer.probability
        )


@pytest.mark.slow
def test_a_run_resumes_with_its_own_copy_of_the_critic(critic, tmp_path, monkeypatch):
    settings = {"critic": critic, "rerank": True, "critic_weight": 0.5}
    whole = fit("titer", tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("tkgrl.training.loop.save_checkpoint", lambda *_: 1 / 0)
        fit("titer", tmp_path / "broken", **settings)
    with pytest.raises(tkgrl.UserError, match="not started with the critic"):
        tkgrl.fit(out=tmp_path / "broken", resume=True, critic=whole)
    resumed = tkgrl.fit(out=tmp_path / "broken", resume=True)
    assert np.array_equal(resumed.score([[0, 0, 20]]), whole.score([[0, 0, 20]]))


def test_a_plug_in_critic_is_imported_only_when_named(tmp_path):
    own = fit(Popularity, tmp_path / "own")
    with pytest.raises(tkgrl.UserError, match="--plugin"):
        fit("titer", tmp_path / "pair", critic=own.path)
    fit("titer", tmp_path / "pair", critic=own.path, plugin="support.graphs:Popularity", rerank=True)
    with pytest.raises(tkgrl.UserError, match="--plugin"):
        tkgrl.load_run(tmp_path / "pair")
    assert tkgrl.load_run(tmp_path / "pair", plugin=Popularity).agent == "titer+support.graphs:Popularity"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "data", "message"),
    [
        ("titer", replace(DATA, entities=Vocabulary("entity", DATA.entities.names[::-1])), "other entities"),
        ("titer", replace(DATA, relations=Vocabulary("relation", ["r1", "r0", "r2"])), "other relations"),
        ("titer", replace(DATA, timeline=Timeline(5)), "other time steps"),
        ("titer", dataset_of(FACTS, valid_from=13), "trained on facts up to 13, in the validation or test"),
        ("titer", dataset_of(FACTS, test_from=16), "validated on facts up to 16, in the test period"),
        ("regcn", DATA, "takes no walks"),
    ],
)
def test_an_unfit_critic_is_refused_before_anything_is_written(critic, agent, data, message, tmp_path):
    with pytest.raises(tkgrl.UserError, match=message):
        fit(agent, tmp_path / "run", data, critic=critic)
    assert not (tmp_path / "run").exists()


def test_the_flags_name_what_is_missing(refused, tmp_path):
    assert "--critic" in refused("train", "--agent", "titer", "--rerank", "--out", tmp_path)
    assert "no run in" in refused(
        "train", "--agent", "titer", "--critic", tmp_path / "none", "--out", tmp_path
    )
