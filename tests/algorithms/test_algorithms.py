"""Each algorithm's gradient against the exact one, on a graph whose walks can all be listed."""

from dataclasses import asdict
from itertools import product

import numpy as np
import pytest
import torch
from support.graphs import dataset_of, random_facts
from support.small_titer import HISTORY, QUERIES, every_walk, policy_of, small_titer

from tkgrl.algorithms.base import algorithm_class
from tkgrl.algorithms.guiding import Guide
from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.algorithms.policy import Decision
from tkgrl.algorithms.ppo import clipped_loss, generalised_advantages
from tkgrl.algorithms.rollouts import Rollout, collect, explained_variance
from tkgrl.envs.faces import TemporalWalkVectorEnv
from tkgrl.envs.path_rewards import LengthReward
from tkgrl.envs.rewards import SparseReward

WALKS = 40_000  # Of each query.


def flat_gradient(value, model):
    """Of the policy's own weights: the value head comes last."""
    weights = [weights for name, weights in model.network.named_parameters() if "value" not in name]
    gradients = torch.autograd.grad(value, weights, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def task(model, walker):
    """Two facts, and the exact chance that a walk ends on the object of each."""
    facts, chances = [], []
    for subject, relation, step in QUERIES[:2].tolist():
        walks = every_walk(model, walker, [subject, relation, step])
        facts.append([subject, relation, answer := walks[-1][0], step])
        chances.append(sum(chance for entity, chance in walks if entity == answer))
    return np.array(facts), torch.stack(chances)


def environment(walker, facts, count, **given):
    data, rules = dataset_of(random_facts(1, count=60)), asdict(walker.rules)
    return TemporalWalkVectorEnv(count, data, None, "Disabled", history=HISTORY, asked=facts, **rules | given)


def assert_same_direction(estimate, exact, tolerance):
    """Standardising the advantages changes the length alone."""
    assert (estimate / estimate.norm() - exact / exact.norm()).norm() < tolerance


def first_loss(name, model, envs):
    algorithm, rows = algorithm_class(name, {})(model.config), np.arange(2).repeat(WALKS)
    return next(algorithm.epoch(model._decide, envs, [rows], np.random.default_rng(0))).loss


@pytest.mark.parametrize("hops", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "guided"), [("log-reward", False), ("log-reward", True), ("reinforce", False)]
)
def test_merged_walks_approach_the_exact_gradient(hops, name, guided):
    model, walker = small_titer(hops, guided=guided, discount=1.0)
    facts, chances = task(model, walker)
    exact = flat_gradient((chances if name == "reinforce" else (chances + 1e-3).log()).mean(), model)
    walks = MergedWalks(policy_of(model, QUERIES[:2]), walker, facts, 5000, np.random.default_rng(0))
    update = algorithm_class(name, {})(model.config).merged_update(walks, SparseReward())
    estimate = flat_gradient(-update.loss, model)
    assert_same_direction(estimate, exact, 0.03)
    assert name == "reinforce" or (estimate - exact).norm() < 0.03 * exact.norm()
    assert update.figures["reward"] == pytest.approx(chances.mean().item(), rel=0.02)


def pays_misses_too(facts, entity, gap, rng):
    return np.where(entity == facts[:, 2], 1, 0.2)


@pytest.mark.parametrize("hops", [1, 2, 3])
@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize(("reward", "for_a_miss"), [("sparse", 0), (pays_misses_too, 0.2)])
def test_log_reward_in_the_environment_approaches_the_exact_gradient_whatever_is_paid(
    hops, guided, reward, for_a_miss
):
    model, walker = small_titer(hops, guided=guided, rollouts=WALKS // 4)
    facts, chances = task(model, walker)
    earned = for_a_miss + (1 - for_a_miss) * chances
    exact = flat_gradient((earned + 1e-3).log().mean(), model)
    rows, rng = np.arange(2).repeat(WALKS * 2), np.random.default_rng(0)
    guide, envs = (
        Guide(walker, facts[rows], WALKS // 4, guided, rng),
        environment(walker, facts, len(rows), reward=reward),
    )
    rollout = collect(model._decide, envs, rows, rng, guide)
    update = algorithm_class("log-reward", {})(model.config).stepped_update(rollout, guide.weights)
    assert update.figures["reward"] == pytest.approx(earned.mean().item(), rel=0.05)
    # Without a baseline, a constant that is paid to the few unguided walks is mostly noise.
    assert (flat_gradient(-update.loss, model) - exact).norm() < (
        0.3 if guided and for_a_miss else 0.06
    ) * exact.norm()
    if guided and not for_a_miss:
        assert rollout.rewards.sum(axis=0).mean() > 1.5 * chances.mean().item()


UNBIASED = {"value_function": True, "value_weight": 0.0, "discount": 1.0, "gae_lambda": 1.0}


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("name", ["reinforce", "actor-critic", "ppo", "grpo"])
def test_walks_in_the_environment_approach_the_exact_gradient(hops, name):
    model, walker = small_titer(hops, rollouts=WALKS // 20, **UNBIASED)
    facts, chances = task(model, walker)
    # Dividing by a group's spread, sqrt(p (1 - p)), makes GRPO climb the arcsine of the root of each chance.
    exact = flat_gradient((chances.sqrt().asin() if name == "grpo" else chances).sum(), model)
    loss = first_loss(name, model, environment(walker, facts, 2 * WALKS, padded=False))
    assert_same_direction(flat_gradient(-loss, model), exact, 0.06)


def test_scaled_by_the_mean_grpo_climbs_the_log_of_each_chance():
    model, walker = small_titer(2, rollouts=WALKS // 4, group_scale="mean")
    facts, chances = task(model, walker)
    loss = first_loss("grpo", model, environment(walker, facts, 2 * WALKS, padded=False))
    assert_same_direction(flat_gradient(-loss, model), flat_gradient(chances.log().sum(), model), 0.06)


@pytest.mark.parametrize("name", ["reinforce", "actor-critic", "ppo"])
def test_so_they_do_with_a_reward_that_charges_for_hops(name):
    model, walker = small_titer(2, **UNBIASED)
    facts, reward = task(model, walker)[0], LengthReward(0.7)
    choices = np.array(list(product(range(2), range(5), range(4))))  # Every query and pair of actions.
    envs, chance, earned = environment(walker, facts, len(choices), reward=reward), 1, 0
    observation, _ = envs.reset(options={"index": choices[:, 0]})
    for actions in choices.T[1:]:
        legal = observation["mask"][np.arange(len(choices)), actions]
        chance = (
            chance * model._decide(observation).log_probability(actions * legal).exp() * torch.tensor(legal)
        )
        observation, paid, *_ = envs.step(actions)
        earned += paid
    assert chance.sum().item() == pytest.approx(2)
    assert earned.min() == -0.7
    exact = flat_gradient(chance @ torch.tensor(earned).float(), model)
    loss = first_loss(name, model, environment(walker, facts, 2 * WALKS, reward=reward, padded=False))
    assert_same_direction(flat_gradient(-loss, model), exact, 0.06)


def by_hand(chances, values, rewards):
    """One walk, which took the first of two actions on each hop."""
    decisions = [
        Decision(torch.tensor([p, 1 - p]).log(), np.array([0, 2]), np.array([0]), value=torch.tensor([v]))
        for p, v in zip(chances, values, strict=True)
    ]
    return Rollout([], decisions, np.zeros((len(values), 1), int), np.array(rewards)[:, None], None, 0)


def test_returns_and_generalised_advantages_by_hand():
    rollout = by_hand([0.5] * 3, [0.5, 0.2, 0.8], [0.0, -0.1, 1.0])
    assert rollout.returns(0.9)[:, 0].tolist() == pytest.approx([0.72, 0.8, 1])
    errors = [0.9 * 0.2 - 0.5, -0.1 + 0.9 * 0.8 - 0.2, 1 - 0.8]
    expected = [errors[0] + 0.45 * errors[1] + 0.45**2 * errors[2], errors[1] + 0.45 * errors[2], errors[2]]
    assert generalised_advantages(rollout, 0.9, 0.5)[:, 0].tolist() == pytest.approx(expected)
    returns = torch.tensor([0.0, 2.0])
    assert [explained_variance(guess, returns) for guess in (returns, returns / 2, 0 * returns)] == [
        1,
        0.75,
        0,
    ]


def test_the_clipped_loss_by_hand():
    old, new = by_hand([0.5] * 3, [0] * 3, [0] * 3), by_hand([0.75, 0.75, 0.55], [0] * 3, [0] * 3)
    loss, figures = clipped_loss(old, new, torch.tensor([[1.0], [-1.0], [2.0]]), 0.2)
    assert loss.item() == pytest.approx(-(1.2 - 1.5 + 2.2) / 3)
    assert figures["clip_fraction"].item() == pytest.approx(2 / 3)
    assert figures["kl"].item() == pytest.approx((2 * (0.5 - np.log(1.5)) + 0.1 - np.log(1.1)) / 3, rel=1e-4)


def test_a_replay_drops_the_same_units_so_that_ratios_start_at_one():
    model, walker = small_titer(2)
    facts, rng = task(model, walker)[0], np.random.default_rng(0)
    envs = environment(walker, facts, 50, padded=False)
    rollouts = [collect(model.train()._decide, envs, np.arange(50) % 2, rng) for _ in range(2)]
    assert torch.equal(
        rollouts[0].replayed(model._decide).log_probabilities(), rollouts[0].log_probabilities()
    )
    assert not torch.equal(*(rollout.decisions[0].log_policy for rollout in rollouts))


def test_sampling_follows_the_policy_over_a_mask_with_holes():
    chances, states = torch.tensor([0.1, 0.9, 0.2, 0.3, 0.5]), np.arange(2).repeat(20_000)
    decision = Decision(chances.log(), np.array([0, 2, 5]), states, np.array([1, 3, 0, 2, 3]))
    actions = decision.sample(np.random.default_rng(0))
    shares = [np.bincount(own, minlength=4) / len(own) for own in actions.reshape(2, -1)]
    expected = np.array([[0, 0.1, 0, 0.9], [0.2, 0, 0.3, 0.5]])
    np.testing.assert_allclose(shares, expected, atol=0.01)
    np.testing.assert_allclose(decision.log_probability(actions).exp(), expected[states, actions], rtol=1e-6)
