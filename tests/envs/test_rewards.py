"""Path rewards and a critic's uses, by hand, and rewards in the environment."""

import gymnasium
import numpy as np
import pytest
from support.folders import ROOT
from support.graphs import dataset_of, random_facts

import tkgrl
from tkgrl.envs.critic import CriticPredictions
from tkgrl.envs.path_rewards import CriticPotential, DiversityReward, LengthReward, RecencyReward
from tkgrl.envs.rewards import CriticBaseline, Walked

STAY, RNG = 6, np.random.default_rng(0)
FACTS = np.array([[0, 1, 5, 30]] * 4)
# A hit that stays; two hits by the same two relations; a miss.
PATHS = np.array(
    [[[1, 5, 4], [STAY, 5, 4]], [[2, 7, 2], [3, 5, 10]], [[2, 8, 1], [3, 5, 1]], [[2, 7, 2], [1, 9, 1]]]
)
CRITIC = CriticPredictions(np.array([[0, 1, 30]]), np.array([[5, 7]]), np.array([[0.5, 0.25]], np.float32))


def paid(reward):
    """[hops, walks]"""
    return np.array([reward(Walked(FACTS, PATHS[:, :hop], hop == 2, STAY, RNG)) for hop in (1, 2)])


@pytest.mark.parametrize(
    ("reward", "last"),
    [
        (LengthReward(0.2), [1, 0.8, 0.8, -0.2]),
        (RecencyReward(0.2), [1.05, 1.02, 1.2, 0]),
        (DiversityReward(0.2), [1.2, 1.1, 1.1, 0]),
    ],
)
def test_the_shipped_path_rewards_by_hand(reward, last):
    np.testing.assert_allclose(paid(reward), [[0] * 4, last])


def test_a_potential_pays_on_the_way_and_adds_up_to_nothing():
    payments = paid(CriticPotential(CRITIC, discount=0.9))
    np.testing.assert_allclose(payments[0], [0.45, 0.225, 0, 0.225])
    np.testing.assert_allclose(payments[0] + 0.9 * payments[1], 0, atol=1e-12)


def test_a_baseline_is_the_same_wherever_a_walk_ends():
    assert CriticBaseline(CRITIC)(FACTS, PATHS[:, 1, 1], PATHS[:, 1, 2], RNG).tolist() == [-0.5] * 4


def test_a_teacher_draws_its_share_of_answers_and_leaves_the_rest_true():
    facts = np.tile([0, 1, 3, 30], (40_000, 1))
    drawn = CRITIC.drawn_answers(facts, 0.8, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(drawn[:, 2])[[3, 5, 7]] / len(facts), [0.4, 0.4, 0.2], atol=0.01)
    assert (facts[:, 2] == 3).all()
    assert (np.delete(drawn, 2, axis=1) == [0, 1, 30]).all()


def make(reward, **given):
    return gymnasium.make_vec(
        "tkgrl/TemporalWalk-v0", 3, dataset=dataset_of(random_facts(0)), reward=reward, **given
    )


def test_a_path_reward_is_paid_at_each_hop_even_where_episodes_are_out_of_step():
    envs = make(lambda walked: np.full(len(walked.facts), walked.path.shape[1] + 10 * walked.ended))
    envs.reset(seed=0)
    assert envs.step(np.zeros(3, int))[1].tolist() == [1, 1, 1]
    envs.reset(options={"reset_mask": np.array([True, False, False])})
    assert [envs.step(np.zeros(3, int))[1].tolist() for _ in range(3)] == [[1, 2, 2], [2, 13, 13], [13, 0, 0]]


def nan(walked):
    return np.full(len(walked.facts), np.nan)


def one_number(facts, entity, gap, rng):
    return 1.0


def words(walked):
    return "high"


def two_arguments(facts, entity):
    return entity


@pytest.mark.parametrize(
    ("reward", "fault"),
    [(nan, "NaN"), (one_number, r"shape \[\]"), (words, "'high'"), (two_arguments, "function of")],
)
def test_a_bad_reward_is_refused_by_name(reward, fault):
    with pytest.raises(tkgrl.UserError, match=f"test_rewards:{reward.__name__}.*{fault}"):
        envs = make(reward, hops=1)
        envs.reset()
        envs.step(np.zeros(3, int))


def test_the_dirichlet_recovers_a_planted_lag(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.planted_lag import LAG, planted_lag, recovered_lag

    lag, share = recovered_lag(planted_lag())
    assert lag == LAG
    assert share > 0.2
