"""Policies from other libraries: Stable-Baselines3 on the environments, and our beam search on its policy."""

import copy
import importlib
import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize
from support.folders import EXAMPLES
from support.graphs import dataset_of, random_facts

import tkgrl
from tkgrl._utils import limits
from tkgrl.agents.agent import BeamScorer
from tkgrl.envs.sb3 import SB3VecEnv

ID, TINY = (
    "tkgrl:tkgrl/TemporalWalk-v0",
    {"dataset": dataset_of(random_facts(0)), "hops": 3, "max_actions": 3},
)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("maskable_ppo")


def fussy(observation):
    """Logits that depend on every part of an observation."""
    summary = sum(
        part.reshape(len(part), -1) @ np.sin(np.arange(1, part[0].size + 1)) for part in observation.values()
    )
    return np.sin(summary[:, None] + observation["actions"].sum(axis=2))


def test_the_beam_sums_the_walks_that_the_environment_would_take():
    env, expected = gymnasium.make(ID, split="test", **TINY).unwrapped, np.zeros(12)
    for choices in np.ndindex(3, 3, 3):
        (observation, _), chance = env.reset(options={"index": 4}), 1.0
        for choice in choices:
            weights = (
                np.exp(fussy({key: part[None] for key, part in observation.items()})[0]) * observation["mask"]
            )
            chance *= weights[choice] / weights.sum()
            observation = env.step(choice)[0]
        expected[observation["position"][0]] += chance
    walker, asked = env.episodes.walker, env.episodes.asked[[3, 4]][:, [0, 1, 3]]
    np.testing.assert_allclose(BeamScorer(fussy, walker, 9)(walker.history, asked)[1], expected, atol=1e-6)


def test_a_policy_of_the_wrong_shape_is_refused():
    with pytest.raises(tkgrl.UserError, match="logits of shape"):
        tkgrl.evaluate_policy(lambda observation: observation["hop"], gymnasium.make(ID, **TINY))
    with pytest.raises(tkgrl.UserError, match="one of tkgrl's environments"):
        tkgrl.evaluate_policy(fussy, gymnasium.make("CartPole-v1"))


def test_the_adapter_agrees_with_sb3_s_own_vector_up_to_the_terminal_observations():
    ours, theirs = SB3VecEnv(2, **TINY), DummyVecEnv([partial(gymnasium.make, ID, **TINY)] * 2)
    for envs in (ours, theirs):
        envs.set_options([{"index": 200}, {"index": 300}])
    np.testing.assert_equal(ours.reset(), dict(theirs.reset()))
    for hop in range(3):
        np.testing.assert_equal(ours.env_method("action_masks"), theirs.env_method("action_masks"))
        (observation, *outcome), (expected, *their_outcome) = (
            envs.step(np.array([1, 2])) for envs in (ours, theirs)
        )
        np.testing.assert_equal(outcome, their_outcome)
        if hop < 2:
            np.testing.assert_equal(observation, dict(expected))
    assert outcome[2][0]["terminal_observation"]["hop"] == 3
    assert not observation["hop"].any()
    starts = []
    for _ in range(2):
        ours.seed(7)
        starts.append(ours.reset()["query"].tolist())
    assert starts[0] == starts[1]


@pytest.mark.slow
def test_maskable_ppo_beats_a_random_walker_on_the_demo(example):
    model = example.train(example.make_envs("native"), 16_000)
    assert (
        example.validation_mrr(partial(example.logits_of, model))
        > example.validation_mrr(example.at_random) + 0.05
    )


@pytest.mark.slow
@pytest.mark.parametrize("vector", ["one-process", "processes"])
def test_masks_reach_maskable_ppo_through_the_wrappers(vector, example, monkeypatch):
    monkeypatch.setattr(example, "ROLLOUT", 256)
    envs = example.make_envs(vector)
    model = example.train(envs, 256)
    envs.close()
    masks, actions = model.rollout_buffer.action_masks, model.rollout_buffer.actions.astype(int)
    assert not masks.all()
    assert np.take_along_axis(masks, actions, axis=1).all()
    assert model.policy.features_extractor.follows.any()


@pytest.mark.slow
def test_training_holds_at_the_largest_cap_on_actions(example):
    hub = [[0, r, o, t] for r in range(3) for o in range(1, 300) for t in range(13)]
    data = dataset_of([*hub, [0, 0, 1, 14], [0, 0, 1, 17]], entities=300)
    envs = SB3VecEnv(8, dataset=data, hops=2, max_actions=limits.ACTIONS, time_rule="any")
    envs.reset()
    most = 0
    for _ in range(150):
        masks = np.array(envs.env_method("action_masks"))
        most = max(most, masks.sum(axis=1).max())
        assert masks[:, 0].all()
        assert not any(info["illegal_actions"] for info in envs.step(masks.sum(axis=1) - 1)[3])
    assert most == limits.ACTIONS

    class Narrow(example.BaseFeaturesExtractor):
        def forward(self, observation):
            return observation["hop"]

    shape = {
        "features_extractor_class": Narrow,
        "features_extractor_kwargs": {"features_dim": 1},
        "net_arch": [],
    }
    model = example.MaskablePPO(
        "MultiInputPolicy",
        envs,
        n_steps=4,
        batch_size=32,
        n_epochs=2,
        policy_kwargs=shape,
        seed=0,
        device="cpu",
    )
    assert all(torch.isfinite(weights).all() for weights in model.learn(320).policy.parameters())


def flipped(observation):
    return observation | {"actions": observation["actions"][..., ::-1].copy()}


def by_relation(observation):
    return np.sin(observation["actions"][:, :, 0])


@pytest.mark.parametrize("vector", [False, True])
def test_observation_wrappers_apply_when_a_policy_is_ranked(vector):
    bare = gymnasium.make_vec(ID, 7, **TINY) if vector else gymnasium.make(ID, **TINY)
    kinds = gymnasium.wrappers.vector if vector else gymnasium.wrappers
    env = kinds.RecordEpisodeStatistics(kinds.TransformObservation(bare, flipped, None))
    result = tkgrl.evaluate_policy(by_relation, env)
    assert result["test"] == tkgrl.evaluate_policy(lambda seen: by_relation(flipped(seen)), bare)["test"]
    assert result["test"] != tkgrl.evaluate_policy(by_relation, bare)["test"]
    assert result["ranked"]["wrappers"] == ["TransformObservation"]


def test_action_wrappers_and_masks_apply_too():
    bare, wrappers = gymnasium.make(ID, **TINY), gymnasium.wrappers
    backwards = wrappers.TransformAction(bare, lambda action: 2 - action, None)
    backwards = wrappers.TransformObservation(
        backwards, lambda seen: seen | {"mask": seen["mask"][::-1]}, None
    )
    ours = tkgrl.evaluate_policy(lambda seen: by_relation(seen)[:, ::-1], backwards)
    assert ours["test"] == tkgrl.evaluate_policy(by_relation, bare)["test"]
    only_first = wrappers.TransformObservation(bare, lambda seen: seen | {"mask": np.array([1, 0, 0])}, None)
    ruled_out = tkgrl.evaluate_policy(lambda seen: by_relation(seen) - [0, np.inf, np.inf], bare)
    assert tkgrl.evaluate_policy(by_relation, only_first)["test"] == ruled_out["test"]


def test_a_wrapper_that_a_beam_cannot_follow_is_refused_and_a_harmless_one_is_not():
    class Forgetful(gymnasium.Wrapper):
        def step(self, action):
            observation, *rest = self.env.step(action)
            return flipped(observation), *rest

    class Stubborn(gymnasium.Wrapper):
        def step(self, action):
            return self.env.step(0)

    for kind in (Forgetful, Stubborn):
        with pytest.raises(tkgrl.UserError, match=f"{kind.__name__} changes observations or actions"):
            tkgrl.evaluate_policy(by_relation, kind(gymnasium.make(ID, **TINY)))
    assert (
        tkgrl.evaluate_policy(by_relation, gymnasium.Wrapper(gymnasium.make(ID, **TINY)))["test"]["mrr"] > 0
    )


@pytest.mark.parametrize("vector", [False, True])
def test_a_normaliser_is_ranked_as_it_stands_and_left_unchanged(vector):
    bare = gymnasium.make_vec(ID, 7, **TINY) if vector else gymnasium.make(ID, max_episode_steps=9, **TINY)
    kinds = gymnasium.wrappers.vector if vector else gymnasium.wrappers
    flat = kinds.FlattenObservation(bare)
    env = kinds.NormalizeObservation(flat)
    for seed in range(5):
        env.reset(seed=seed)
    statistics, random_state = copy.deepcopy(vars(env.obs_rms)), env.np_random.bit_generator.state

    def policy(seen):
        return np.sin(seen[:, :9:3] * 3)

    def normalising_policy(seen):
        return policy((seen - statistics["mean"]) / np.sqrt(statistics["var"] + env.epsilon))

    expected = tkgrl.evaluate_policy(normalising_policy, flat)["test"]["mrr"]
    assert expected != tkgrl.evaluate_policy(policy, flat)["test"]["mrr"]
    assert [tkgrl.evaluate_policy(policy, env)["test"]["mrr"] for _ in range(2)] == [expected] * 2
    np.testing.assert_equal(vars(env.obs_rms), statistics)
    assert env.update_running_mean
    assert env.np_random.bit_generator.state == random_state


class Remembers(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = []

    def observation(self, observation):
        self.seen.append(observation)
        return observation


class Drifts(Remembers):
    def observation(self, observation):
        return super().observation(observation) | {"hop": np.array([len(self.seen)])}


def test_a_wrapper_that_keeps_records_sees_nothing_of_the_ranking(tmp_path):
    env = Remembers(Monitor(gymnasium.make(ID, **TINY), str(tmp_path / "log")))
    assert tkgrl.evaluate_policy(by_relation, env)["ranked"]["wrappers"] == ["Remembers"]
    assert env.seen == []
    env.close()


@pytest.mark.parametrize(
    "wrap",
    [
        Drifts,
        gymnasium.wrappers.TimeAwareObservation,
        partial(gymnasium.wrappers.StickyAction, repeat_action_probability=0.5),
        lambda env: gymnasium.wrappers.TransformObservation(
            env, lambda seen: seen | {"hop": np.random.default_rng().random(1)}, None
        ),
    ],
)
def test_a_wrapper_with_memory_or_chance_is_refused(wrap):
    env = wrap(gymnasium.make(ID, max_episode_steps=9, **TINY))
    env.reset(seed=0)
    with pytest.raises(tkgrl.UserError, match="without memory or chance"):
        tkgrl.evaluate_policy(by_relation, env)


def test_sb3_s_normaliser_applies_and_its_other_wrappers_are_not_left_out():
    class Unknown(VecEnvWrapper):
        reset = step_wait = None

    envs = VecNormalize(SB3VecEnv(4, **TINY), norm_obs_keys=["actions"])
    envs.reset()
    count = envs.obs_rms["actions"].count
    expected = tkgrl.evaluate_policy(lambda seen: by_relation(envs.normalize_obs(seen)), envs.venv)
    assert tkgrl.evaluate_policy(by_relation, envs)["test"] == expected["test"]
    assert envs.obs_rms["actions"].count == count
    with pytest.raises(tkgrl.UserError, match="Unknown changes observations"):
        tkgrl.evaluate_policy(by_relation, Unknown(envs))


def test_ranking_another_split_than_the_environments_is_warned_of():
    env = gymnasium.make(ID, **TINY, split="valid")
    with pytest.warns(tkgrl.DataWarning, match="The environment has the"):
        assert tkgrl.evaluate_policy(by_relation, env)["ranked"]["split"] == "test"
    with warnings.catch_warnings(action="error"):
        tkgrl.evaluate_policy(by_relation, env, split="valid")


def test_a_policy_is_shown_no_more_history_than_its_environment_shows():
    single, multi = gymnasium.make(ID, **TINY), gymnasium.make(ID, **TINY, split="test", history="multi-step")
    ranked = partial(tkgrl.evaluate_policy, by_relation)
    assert ranked(multi) == ranked(single, history="multi-step")
    assert ranked(single) == ranked(multi, history="single-step")
    assert ranked(single)["test"] != ranked(multi)["test"]
