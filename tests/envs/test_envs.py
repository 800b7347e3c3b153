import pickle
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from support.graphs import dataset_of, edges_of, random_facts

from tkgrl import UserError

pytestmark = pytest.mark.filterwarnings("ignore:.*v0 is out of date")

ID = "tkgrl:tkgrl/TemporalWalk-v0"
CHAIN = [[0, 0, 1, 1], [1, 1, 2, 0], [0, 2, 2, 14], [0, 2, 3, 14], [4, 0, 5, 17]]


def legal_action(mask, rng):
    return rng.integers(mask.sum(axis=-1))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"reward": "dirichlet", "hops": 2, "first_actions": 80, "distinct": True},
        {"split": "test", "render_mode": "ansi"},
    ],
)
def test_it_passes_gymnasiums_checks_without_a_warning(settings):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make("tkgrl:tkgrl/TemporalWalk-v1", dataset="demo", **settings).unwrapped)


@pytest.mark.parametrize("m", [None, 6, "query"])
def test_the_clue_search_keeps_within_delta_and_m(m):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make("tkgrl:tkgrl/ClueSearch-v0", m=m).unwrapped)
    facts, rng = random_facts(0), np.random.default_rng(0)
    envs = gymnasium.make_vec("tkgrl/ClueSearch-v0", 40, dataset=dataset_of(facts), m=m, delta=1)
    first, _ = envs.reset(seed=0)
    second, *_ = envs.step(legal_action(first["mask"], rng))
    edges = set(edges_of(facts))
    for row, (subject, relation, now) in enumerate(first["query"]):
        repeats = [now - t for s, r, _, t in edges if (s, r) == (subject, relation) and t < now]
        reach = min(repeats, default=99) if m == "query" else m or 99
        for seen in (first, second):
            (here, gap), offered = seen["position"][row], seen["actions"][row][seen["mask"][row] == 1]
            legal = {(r, o, now - t) for s, r, o, t in edges if s == here and 0 < now - t <= reach}
            expected = {action for action in legal if not gap or abs(action[2] - gap) <= 1}
            assert {tuple(action) for action in offered if action[0] != 6} == expected


def test_a_hand_worked_episode():
    env = gymnasium.make(
        ID, dataset=dataset_of(CHAIN), split="valid", hops=2, max_actions=4, render_mode="ansi"
    )
    observation, info = env.reset(options={"index": 0})
    assert observation["query"].tolist() == [0, 2, 14]
    assert observation["actions"][0].tolist() == [0, 1, 13]
    assert info["action_mask"].tolist() == [1, 0, 0, 0]
    observation, reward, terminated, _, _ = env.step(0)
    assert (reward, terminated) == (0, False)
    assert observation["actions"].tolist() == [[6, 1, 13], [3, 0, 13], [1, 2, 14], [0, 0, 0]]
    assert env.get_wrapper_attr("action_masks")().tolist() == [True, True, True, False]
    observation, reward, terminated, truncated, info = env.step(2)
    assert (reward, terminated, truncated, info["is_success"]) == (1, True, False, True)
    assert observation["path"].tolist() == [[0, 1, 13], [1, 2, 14]]
    assert env.render().splitlines() == [
        "query  14  e0 --[r2]--> ?",
        "hop 1  1  e0 --[r0]--> e1",
        "hop 2  0  e1 --[r1]--> e2",
        "ended at e2",
    ]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_the_hidden_answer_changes_only_the_reward():
    env, played = gymnasium.make(ID, dataset=dataset_of(CHAIN), split="valid", hops=2), []
    for index in (0, 1):  # The same query, with the answers e2 and e3.
        start, middle, (observation, reward, *_) = (
            env.reset(options={"index": index}),
            env.step(0),
            env.step(2),
        )
        played.append(((start, middle, observation), reward))
    assert data_equivalence(played[0][0], played[1][0])
    assert [reward for _, reward in played] == [1, 0]  # Another true answer earns nothing.


def test_a_masked_action_stays_and_is_counted():
    env = gymnasium.make(ID, dataset=dataset_of(CHAIN), split="valid", hops=2)
    env.reset(options={"index": 0})
    env.step(49)
    observation, reward, terminated, _, info = env.step(49)
    assert (observation["position"].tolist(), reward, terminated, info["illegal_actions"]) == (
        [0, 0],
        0,
        True,
        2,
    )


@pytest.mark.parametrize(("history", "latest"), [("single-step", 18), ("multi-step", 16)])
def test_no_action_reaches_the_query_or_the_cutoff(history, latest):
    envs = gymnasium.make_vec(ID, 64, dataset=dataset_of(random_facts(0)), split="test", history=history)
    (observation, _), rng, newest = envs.reset(seed=0), np.random.default_rng(0), 0
    for _ in range(12):
        assert envs.observation_space.contains(observation)
        crossing = (observation["mask"] == 1) & (observation["actions"][..., 0] != 6)
        assert observation["actions"][..., 2][crossing].min() >= 1
        newest = max(newest, (observation["query"][:, 2:] - observation["actions"][..., 2])[crossing].max())
        observation, *_ = envs.step(legal_action(observation["mask"], rng))
    assert newest == latest


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_native_vector_env_matches_single_ones_across_episode_ends(mode):
    settings = {"dataset": dataset_of(random_facts(1)), "hops": 2, "max_actions": 6}
    native = gymnasium.make_vec(ID, 1, autoreset_mode=mode, **settings)
    singles = gymnasium.make_vec(ID, 1, "sync", {"autoreset_mode": mode}, **settings)
    assert type(native).__name__ == "TemporalWalkVectorEnv"
    assert native.metadata["autoreset_mode"] is mode
    assert data_equivalence(native.reset(seed=3), singles.reset(seed=3))
    earned = 0
    for action in np.random.default_rng(0).integers(6, size=(150, 1)):
        ours, expected = native.step(action), singles.step(action)
        np.testing.assert_equal(ours[:4], expected[:4])
        np.testing.assert_equal(
            *(info | {"final_obs": list(info.get("final_obs", []))} for info in (ours[4], expected[4]))
        )
        earned += ours[1][0]
        if mode is AutoresetMode.DISABLED and ours[2][0]:
            assert data_equivalence(
                *(envs.reset(options={"reset_mask": ours[2]}) for envs in (native, singles))
            )
    assert earned > 0


def test_episodes_at_different_hops_do_not_disturb_each_other(demo):
    envs, rng = gymnasium.make_vec(ID, 3, dataset=demo, autoreset_mode="Disabled"), np.random.default_rng(0)
    singles, rows = [gymnasium.make(ID, dataset=demo) for _ in range(3)], [4000, 4100, 4200]
    envs.reset(options={"index": rows})
    for env, row in zip(singles, rows, strict=True):
        env.reset(options={"index": row})
    for turn in range(9):
        actions = legal_action(envs.action_masks(), rng)
        batch, rewards, *_ = envs.step(actions)
        for i, env in enumerate(singles):
            observation, reward, *_ = env.step(actions[i])
            np.testing.assert_equal(
                (observation, reward), ({key: batch[key][i] for key in batch}, rewards[i])
            )
        envs.reset(options={"reset_mask": np.arange(3) == turn % 3, "index": [3000 + turn] * 3})
        singles[turn % 3].reset(options={"index": 3000 + turn})


@pytest.mark.slow
def test_a_pickled_env_goes_on_alike(demo):
    env = gymnasium.make(ID, dataset=demo, reward="dirichlet").unwrapped
    env.reset(seed=0)
    copy = pickle.loads(pickle.dumps(env))
    assert data_equivalence((copy.step(0), copy.reset()), (env.step(0), env.reset()))


@pytest.mark.parametrize(
    "settings",
    [
        {"hops": 0},
        {"max_actions": 10**9},
        {"reward": "dense"},
        {"time_rule": "later"},
        {"history": "multi-step"},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(UserError):
        gymnasium.make(ID, **settings)


@pytest.mark.parametrize("action", [-1, 50, 0.5, [0, 0]])
def test_an_action_outside_the_space_is_refused(action):
    env = gymnasium.make(ID).unwrapped
    env.reset(seed=0)
    with pytest.raises(UserError, match="from 0 to 49"):
        env.step(action)


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_action": 5}, "Did you mean 'max_actions'"),
        ({"count": 2}, "Unknown keyword 'count'"),
        ({"columns": "a,b,c,d"}, "load_dataset"),
        ({"distinct": "no"}, "True or False"),
        ({"asked": [[0, 0, 10**6, 5]]}, "this dataset's ids"),
        ({"asked": [0, 0, 1, 5]}, "this dataset's ids"),
        ({"m": "all"}, "m, unless"),
        ({"m": 3, "reach": 9}, "only one"),
    ],
)
def test_a_wrong_keyword_is_named(make, keywords, message):
    with pytest.raises(UserError, match=message):
        make("tkgrl/ClueSearch-v0", dataset=dataset_of(CHAIN), **keywords)


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
@pytest.mark.parametrize(
    ("options", "message"),
    [({"idx": 3}, "Did you mean 'index'"), (3, "must be a dict"), ({"index": [[0], []]}, "one whole number")],
)
def test_a_wrong_option_of_reset_is_named(make, options, message):
    with pytest.raises(UserError, match=message):
        make(ID, dataset=dataset_of(CHAIN)).reset(options=options)


def test_a_batch_takes_a_time_limit_only_if_its_walks_can_end():
    with pytest.raises(UserError, match="give hops=2"):
        gymnasium.make_vec(ID, 2, dataset=dataset_of(CHAIN), max_episode_steps=2)
    envs = gymnasium.make_vec(ID, 2, dataset=dataset_of(CHAIN), max_episode_steps=2, hops=2)
    envs.reset(seed=0)
    assert [envs.step([0, 0])[2].all() for _ in range(2)] == [False, True]
