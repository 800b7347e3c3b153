"""Policies, rewards, algorithms and optimisers combine freely, from inside the package or outside it."""

import importlib
import json
import pickle
import sys
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import TransformReward
from released.write_runs import ENTITIES, SMALL, events, stopping_after
from support.curves import assert_same_run, curves
from support.curves import events as logged
from support.folders import EXAMPLES
from support.stored_runs import contents

import tkgrl
from tkgrl import UserError
from tkgrl.agents.titer.agent import Titer
from tkgrl.agents.titer.config import TiterConfig
from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.algorithms.rollouts import Rollout
from tkgrl.extend import Agent, Algorithm, Optimisation, collect, setting
from tkgrl.registry import ALGORITHMS
from tkgrl.training.optimiser import Optimiser

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

DATA = tkgrl.load_dataset(events())
IN_ENVIRONMENT = [name for name in ALGORITHMS if name != "log-reward"]


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.fixture
def fit(tmp_path):
    def train(agent="titer", out=None, **given):
        out = tmp_path / (out or str(len(list(tmp_path.iterdir()))))
        sizes = SMALL.get(agent, {"learning_rate": 0.03}) | (
            {} if agent == "recurrency" else {"batch_size": 64}
        )
        return tkgrl.fit(
            agent, DATA, out=out, **{"epochs": 2, "progress": False, "baselines": False} | sizes | given
        )

    return train


def fine(facts, entity, gap, rng):
    return np.where(entity == facts[:, 2], 1.0, -0.1)


def hit(facts, entity, gap, rng):
    return entity == facts[:, 2]


hit.pays_misses = False


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "own_algorithm:LeaveOneOut"])
@pytest.mark.parametrize("agent", ["titer", pytest.param("own_policy:Rules", marks=pytest.mark.thorough)])
def test_every_policy_learns_under_every_algorithm_and_resumes_exactly(agent, algorithm, fit):
    given = {"algorithm": algorithm, "epochs": 4, "first_actions": 12, "max_actions": 6}
    run, untrained = fit(agent, **given), fit(agent, **given | {"epochs": 0})
    rewards = [point.tensor_proto.float_val[0] for point in logged(run.path)["policy/reward"]]
    assert np.mean(rewards[-8:]) > np.mean(rewards[:2]) + 0.1
    assert run.metrics["valid"]["mrr"] > untrained.metrics["valid"]["mrr"] + 0.15
    assert run.explain(ENTITIES[0], "meets").answers[0].paths[0].steps

    with stopping_after(2), pytest.raises(KeyboardInterrupt):
        fit(agent, "cut", **given)
    assert_same_run(resumed := fit(agent, "cut", resume=True, **given), run)
    for folder in (".", "environment_steps"):
        assert curves(resumed.path / folder) == curves(run.path / folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "example",
    ["own_policy", "own_reward", "own_algorithm", pytest.param("plain_titer", marks=pytest.mark.thorough)],
)
def test_the_command_in_each_example_works(example, tmp_path, cli):
    text = (EXAMPLES / f"{example}.py").read_text(encoding="utf-8")
    command = text.partition("tkgrl train")[2].splitlines()[0].rstrip('"').split()
    small = ("--epochs=1", "--batch-size=64", "--first-actions=20", "--max-actions=5", "--beam=10")
    status, output, errors = cli("train", *command, *small, "--no-baselines", "--out", tmp_path, "--json")
    assert status == 0, errors
    assert json.loads(output)["valid"]["mrr"] > 0.2, errors
    assert example == "plain_titer" or len(text.splitlines()) < 60


@pytest.mark.slow
@pytest.mark.parametrize("agent", [pytest.param("titer", marks=pytest.mark.thorough), "own_policy:Rules"])
def test_ppo_passes_the_checks_for_leaks(agent):
    small = {"first_actions": 20, "max_actions": 5, "beam": 5, "rollouts": 2, "epochs": 1, "batch_size": 256}
    assert "future" in tkgrl.check_forecaster(agent, algorithm="ppo", **small)


@dataclass(frozen=True)
class ScaledSettings:
    loss_scale: float = setting(1.0, "factor on the loss", 0, 10)


class Scaled(Algorithm):
    """It brings a setting of its own."""

    settings_class = ScaledSettings

    def epoch(self, actor, envs, batches, rng):
        for rows in batches:
            rollout = collect(actor, envs, rows, rng)
            loss = -(rollout.returns(1) * rollout.log_probabilities()).mean()
            yield rollout.update(
                self.config.loss_scale * loss, rollout.entropies(), scale=self.config.loss_scale
            )


class Borrowing(Scaled):
    """It has no settings of its own, and reads one of PPO's."""

    settings_class = None

    def epoch(self, actor, envs, batches, rng):
        for rows in batches:
            rollout = collect(actor, envs, rows, rng)
            yield rollout.update(
                -rollout.log_probabilities().mean(), rollout.entropies(), clip=self.config.clip
            )


def charted(run, name):
    return {round(point.tensor_proto.float_val[0], 6) for point in logged(run.path)[f"policy/{name}"]}


def test_an_algorithms_own_setting_is_checked_saved_and_read_without_its_code(fit, monkeypatch):
    with pytest.raises(UserError, match="loss_scale must be a number from 0 up to 10"):
        fit(algorithm=Scaled, loss_scale=11)
    run = fit(algorithm=Scaled, loss_scale=0.25, epochs=1)
    assert charted(run, "scale") == {0.25}
    assert asdict(pickle.loads(pickle.dumps(run.config))) == asdict(run.config)
    monkeypatch.delattr(sys.modules[__name__], "Scaled")
    assert tkgrl.load_run(run.path).config.loss_scale == 0.25


def test_an_algorithms_own_setting_is_a_flag_and_resumes(fit, cli, refused, tmp_path):
    with stopping_after(1), pytest.raises(KeyboardInterrupt):
        fit(out="cut", algorithm=Scaled, loss_scale=0.25)
    resume = ("train", "--resume", "--out", tmp_path / "cut", "--algorithm=test_combinations:Scaled")
    assert "started with loss_scale" in refused(*resume, "--loss-scale=0.5")
    assert cli(*resume, "--loss-scale=0.25")[0] == 0
    assert charted(tkgrl.load_run(tmp_path / "cut"), "scale") == {0.25}
    assert "Unknown flag '--loss-scale'" in refused("train", "--agent=titer", "--loss-scale=0.5")


def test_a_run_has_the_settings_of_its_own_algorithm_alone(fit):
    assert fit(algorithm="ppo", epochs=0).config.passes == 2
    assert fit(algorithm="grpo", epochs=0).config.passes == 1
    assert not hasattr(fit(epochs=0).config, "passes")
    with pytest.raises(UserError, match="clip has no effect without the algorithm ppo or grpo"):
        fit(algorithm=Scaled, clip=0.5)


def test_an_algorithm_without_settings_may_read_those_of_the_built_in_ones(fit):
    assert charted(fit(algorithm=Borrowing, clip=0.5, epochs=1), "clip") == {0.5}


def test_a_given_algorithm_beats_that_of_a_config(fit):
    ppo = fit(config="titer-paper", algorithm="ppo", epochs=0).config
    assert (ppo.algorithm, ppo.rollouts, ppo.value_function) == ("ppo", 1, True)
    assert fit(**asdict(ppo)).config == ppo


@pytest.mark.slow
def test_an_algorithms_defaults_give_way_to_the_user_and_to_a_plugins_own(fit):
    @dataclass(frozen=True)
    class Settings(TiterConfig):
        rollouts: int = 3

    class Mine(Titer):
        config_class = Settings

    usual = fit(algorithm="grpo", epochs=0).config
    assert usual.rollouts != TiterConfig.rollouts
    assert fit(algorithm="grpo", epochs=0, rollouts=5).config.rollouts == 5
    mine = fit(Mine, algorithm="grpo", **SMALL["titer"]).config
    assert (mine.rollouts, mine.entropy_bonus) == (3, usual.entropy_bonus)


@pytest.mark.slow
def test_a_plain_function_is_a_reward_and_a_run_keeps_only_its_name(fit, refused, cli, tmp_path):
    assert_same_run(fit(reward=hit), fit())
    with stopping_after(1), pytest.raises(KeyboardInterrupt):
        fit(out="cut", algorithm="ppo", reward=fine)
    assert tkgrl.load_run(tmp_path / "cut").config.reward == "test_combinations:fine"
    resume = ("train", "--resume", "--out", tmp_path / "cut")
    assert "give it again with --reward" in refused(*resume)
    assert "started with reward" in refused(*resume, "--reward=test_combinations:hit")
    assert cli(*resume, "--reward=test_combinations:fine")[0] == 0
    assert_same_run(tkgrl.load_run(tmp_path / "cut"), fit(algorithm="ppo", reward=fine))


@pytest.mark.slow
@pytest.mark.parametrize("reward", ["length", "recency", "diversity"])
def test_each_shipped_reward_trains_through_the_environment(reward, fit):
    runs = [
        fit(algorithm="reinforce", reward=reward, rollouts=4, reward_weight=weight) for weight in (0.1, 0.9)
    ]
    assert not torch.equal(*(run.model.network.entities for run in runs))


class OnlyTheLatest(gymnasium.vector.VectorObservationWrapper):
    def observations(self, observations):
        return observations | {"mask": observations["mask"] * (np.arange(12) == 0)}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_wrappers_apply_in_training(algorithm, fit):
    given = {"algorithm": algorithm, "rollouts": 2, "epochs": 1} | {"log-reward": {"guided": False}}.get(
        algorithm, {}
    )
    paying = logged(fit(wrappers=partial(TransformReward, func=lambda paid: 0 * paid + 3), **given).path)
    assert {point.tensor_proto.float_val[0] for point in paying["policy/reward"]} == {6}
    masked = logged(fit(wrappers="test_combinations:OnlyTheLatest", **given).path)
    assert {point.tensor_proto.float_val[0] for point in masked["policy/entropy"]} == {0}


@pytest.mark.parametrize("reward", ["length", "recency", "diversity", "any-answer"])
def test_log_reward_learns_from_every_shipped_reward(reward, fit):
    assert fit(reward=reward).metrics["valid"]["mrr"] > fit(epochs=0).metrics["valid"]["mrr"] + 0.15


class Remembering(Algorithm):
    """Keeps a running baseline, and looks at what its environment holds."""

    def __init__(self, config):
        super().__init__(config)
        self.register_buffer("baseline", torch.zeros(()))

    def epoch(self, actor, envs, batches, rng):
        episodes = envs.unwrapped.episodes
        assert episodes.dataset.num_steps == episodes.walker.history.facts()[-1, 3] + 1 <= DATA.valid[0, 3]
        for rows in batches:
            rollout = collect(actor, envs, rows, rng)
            assert rollout.observations[0] in envs.observation_space
            returns = rollout.returns(1)
            loss = -((returns - self.baseline) * rollout.log_probabilities()).mean()
            self.baseline.lerp_(returns.mean(), 0.05)
            yield rollout.update(loss, rollout.entropies())


class Signs(torch.optim.Optimizer):
    """Keeps plain numbers in its state as well as tensors."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "steps": 0})

    def step(self):
        [group] = self.param_groups
        group["steps"] += 1
        for weights in (weights for weights in group["params"] if weights.grad is not None):
            total = self.state[weights].setdefault("total", torch.zeros_like(weights))
            weights.data -= group["lr"] * total.add_(weights.grad).sign() / group["steps"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "given"),
    [
        ("titer", {"algorithm": Remembering, "rollouts": 2}),
        ("titer", {"optimiser": "RMSprop"}),
        ("titer", {"optimiser": Signs}),
        ("cygnet", {"optimiser": partial(torch.optim.SGD, momentum=0.9)}),
        ("pathsum", {"optimiser": "nadam", "review": False}),
    ],
)
def test_outside_state_is_checkpointed(agent, given, fit):
    given = given | {"epochs": 2, "validate_every": 2}
    with stopping_after(1), pytest.raises(KeyboardInterrupt):
        fit(agent, "cut", **given)
    assert_same_run(fit(agent, "cut", resume=True, **given), whole := fit(agent, **given))
    plain = fit(
        agent, **{key: value for key, value in given.items() if key not in ("algorithm", "optimiser")}
    )
    assert not all(map(torch.equal, whole.model.parameters(), plain.model.parameters()))


def test_torchs_adam_steps_as_the_built_in_one(fit):
    ours, theirs = (fit(epochs=1, optimiser=name).model.state_dict() for name in ("adam", torch.optim.Adam))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("muon", [{}, {"muon": True}])
def test_a_named_optimiser_steps_all_of_pathsums_weights_unless_muon_is_asked_for(muon, fit):
    stepped = []

    class Counting(torch.optim.SGD):
        def step(self):
            stepped.append(len(self.param_groups[0]["params"]))

    run = fit("pathsum", optimiser=Counting, review=False, epochs=1, **muon)
    network = run.model.policy.network
    by_muon = len(network.matrices()) if muon else 0
    assert set(stepped) == {len(list(network.parameters())) - by_muon}


def test_decoupled_decay_stays_so_under_another_optimiser():
    weights = torch.nn.Parameter(torch.ones(3))
    optimiser = Optimiser(Optimisation([weights], 0.1, weight_decay=0.5), 1, 1, torch.optim.RMSprop)
    optimiser.step(0 * weights.sum(), 0)
    torch.testing.assert_close(weights.detach(), torch.full((3,), 1 - 0.1 * 0.5))


@pytest.mark.parametrize(("given", "last"), [({}, 0.5), ({"entropy_decay": 0.5}, 0.5**4)])
def test_an_entropy_bonus_lasts_unless_it_is_told_to_decay(given, last, fit, monkeypatch):
    bonuses, update = [], MergedWalks.update

    def recording(walks, weights, bonus, figures):
        bonuses.append(bonus)
        return update(walks, weights, bonus, figures)

    monkeypatch.setattr(MergedWalks, "update", recording)
    fit(entropy_bonus=0.5, epochs=4, batch_size=2 * len(DATA.train), **given)
    assert (bonuses[0], bonuses[-1]) == (0.5, last)


def test_an_idle_setting_of_a_config_file_gets_a_note(fit, capsys):
    fit(config="titer-paper", entropy_bonus=0, epochs=0, progress=True)
    assert "the config's entropy_decay has no effect without an entropy bonus" in capsys.readouterr().err


@pytest.mark.parametrize("existed", [False, True])
def test_a_run_that_fails_before_it_has_learnt_anything_leaves_the_folder_as_it_was(existed, fit, tmp_path):
    if existed:
        (tmp_path / "run").mkdir()
        (tmp_path / "run" / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="must return a vector environment"):
        fit(out="run", algorithm="ppo", wrappers=lambda envs: None, refit=True)
    left = {path.name for path in tmp_path.rglob("*")} - {".lock"}
    assert left == ({"run", "notes.txt"} if existed else set())
    assert fit(out="run", epochs=0).metrics


def test_a_refit_without_the_training_state_is_refused_and_not_begun(fit):
    run = fit(epochs=1)
    (run.path / "state.safetensors").unlink()
    with pytest.raises(UserError, match=r"state\.safetensors"):
        tkgrl.fit(out=run.path, resume=True, refit=True)
    assert not (run.path / "refit").exists()


class WithoutValues(Agent):
    def logits(self, observation):
        return torch.zeros(observation["mask"].shape)


@pytest.mark.parametrize(
    ("agent", "given", "words"),
    [
        ("titer", {"reward": fine}, "negative reward such as -0.1.*reinforce, actor-critic, ppo or grpo"),
        ("cluster", {"reward": fine}, "negative reward"),
        ("cluster", {"reward": "length"}, "cluster cannot take a reward for the path"),
        ("pathsum", {"features": "pair-counts"}, "pathsum has no features"),
        ("titer", {"wrappers": "Unchanged"}, "Write the wrapper 'Unchanged' as"),
        ("titer", {"wrappers": gymnasium.wrappers.ClipReward, "algorithm": "ppo"}, "not wrap a vector"),
        ("titer", {"algorithm": "poo"}, "Did you mean 'ppo'"),
        ("titer", {"algorithm": hit}, "not a subclass of"),
        ("titer", {"algorithm": "grpo", "rollouts": 1}, "rollouts to 2"),
        ("titer", {"algorithm": "ppo", "value_function": False}, "needs a value function"),
        ("titer", {"algorithm": "ppo", "rollouts": 10_000, "batch_size": 9999}, "limit"),
        (
            "titer",
            {"algorithm": "reinforce", "reward": "length", "rollouts": 4000, "first_actions": 99},
            "walks .rollouts",
        ),
        ("titer", {"algorithm": "ppo", "reward": lambda walked: [1]}, "returned shape"),
        ("titer", {"algorithm": "ppo", "wrappers": TransformReward}, "from the environment alone.*func"),
        ("titer", {"algorithm": Algorithm}, "no method `epoch`"),
        ("titer", {"optimiser": partial(torch.optim.SGD, momentum=-1)}, "cannot train this model"),
        ("titer", {"optimiser": partial(torch.optim.SGD, lr=1)}, "as the setting learning_rate"),
        ("titer", {"optimiser": partial(torch.optim.AdamW, weight_decay=1)}, "as the setting weight_decay"),
        ("titer", {"clip": 0.1, "discount": 0.5}, "clip has no effect.*ppo or grpo; discount has no effect"),
        ("titer", {"algorithm": "grpo", "clip": 0.1}, "without two passes"),
        ("titer", {"entropy_decay": 0.5}, "without an entropy bonus"),
        ("titer", {"reward_weight": 0.5}, "without the reward length"),
        ("titer", {"teacher_share": 0.5}, "without a critic"),
        ("cluster", {"shaping_strength": 30}, "without shaping"),
        ("pathsum", {"rollouts": 8}, "without the estimator reinforce"),
        ("ftag", {"margin": 1}, "without the loss margin"),
        ("titer", {"reward": "test_combinations:absent"}, "Could not find the reward"),
        ("titer", {"reward": 3}, "a name, a function or a class"),
        ("titer", {"optimiser": "lbfgs"}, "LBFGS cannot"),
        ("titer", {"critic_use": "teacher"}, "no critic"),
        ("pathsum", {"algorithm": "ppo"}, "trained by log-reward, not by ppo.*titer"),
        ("pathsum", {"reward": hit}, "paid only for hits"),
        ("cluster", {"algorithm": "grpo"}, "log-reward or reinforce"),
        ("cluster", {"estimator": "reinforce"}, "only under the algorithm reinforce"),
        ("regcn", {"algorithm": "ppo"}, "no algorithm to choose"),
        ("recurrency", {"optimiser": "sgd"}, "no gradient steps"),
        (WithoutValues, {"algorithm": "ppo"}, "no value function.*reinforce or grpo"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused_before_a_run_is_started(agent, given, words, fit, tmp_path):
    with pytest.raises(UserError, match=words):
        fit(agent, **given)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "part", "fault"),
    [
        *product(["log-reward", "ppo"], ["reward", "policy"], [np.nan, np.inf, "shape"]),
        ("log-reward", "reward", -1),
    ],
)
def test_a_later_fault_stops_at_once_by_name_and_leaves_the_checkpoint(algorithm, part, fault, fit, tmp_path):
    state, before = tmp_path / "run" / "state.safetensors", {}

    def spoiled(numbers):
        if not state.exists():
            return numbers
        before.update(before or contents(state.parent))
        return numbers[..., :1][:0] if fault == "shape" else numbers * 0 + fault

    def fickle(facts, entity, gap, rng):
        return spoiled(hit(facts, entity, gap, rng) * 1.0)

    class Fickle(importlib.import_module("own_policy").Rules):
        def logits(self, observation):
            return spoiled(super().logits(observation))

    with pytest.raises(UserError, match="negative" if fault == -1 else "[fF]ickle"):
        fit(out="run", algorithm=algorithm, **({"reward": fickle} if part == "reward" else {"agent": Fickle}))
    assert contents(state.parent) == before
    assert not (state.parent / "metrics.json").exists()


@pytest.mark.slow
def test_tensorboard_has_the_curves_of_ppo_against_updates_and_steps(fit):
    run = fit(algorithm="ppo", rollouts=2, passes=3)
    by_updates, by_steps = logged(run.path), logged(run.path / "environment_steps")
    figures = (
        "reward entropy_hop_1 entropy_hop_2 kl clip_fraction value_loss explained_variance gradient_norm"
    )
    assert {
        "valid/mrr",
        "valid/train_seconds",
        *(f"policy/{name}" for name in figures.split()),
    } <= by_steps.keys()
    batches = -(-2 * len(DATA.train) // 64)
    walks = batches * -(-2 * len(DATA.train) // batches) * 2
    assert [point.step for point in by_updates["valid/mrr"]] == [0, 3 * batches, 6 * batches]
    assert [point.step for point in by_steps["valid/mrr"]] == [2 * walks, 4 * walks]
    low, high, share = (
        torch.tensor(
            np.frombuffer(by_updates["policy/gaps_hop_1"][-1].tensor_proto.tensor_content, np.float32)
        )
        .view(-1, 3)
        .T
    )
    assert share.sum() == pytest.approx(1)
    assert low[0] == -0.5
    assert 1 < high[share.argmax()] < 10
    assert "_hparams_/session_start_info" in by_updates


@pytest.fixture
def critic(fit):
    return fit("recurrency", "critic")


@pytest.mark.slow
def test_a_critics_use_is_recorded_and_so_is_the_end_of_guided_sampling(fit, critic, capsys):
    taught = fit(critic=critic)
    assert (taught.config.critic_use, fit().config.critic_use) == ("teacher", "auto")
    paid = fit(critic=critic, critic_weight=1e-9, progress=True, guided=True)
    notes = capsys.readouterr().err
    assert "use in training is: reward" in notes
    assert "guided sampling is off, since the critic pays" in notes
    assert (paid.config.critic_use, paid.config.guided, taught.config.guided) == ("reward", False, True)
    assert fit(out=paid.path.name, resume=True, guided=True).config == paid.config
    assert_same_run(fit(critic=critic, critic_weight=0), fit())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "given"),
    [
        *((agent, {"critic_use": "teacher"}) for agent in ("titer", "cluster", "pathsum")),
        ("titer", {"critic_use": "teacher", "algorithm": "grpo"}),
        ("titer", {"critic_use": "potential", "algorithm": "ppo"}),
        ("titer", {"critic_use": "baseline", "algorithm": "reinforce"}),
    ],
)
def test_each_use_of_a_critic_changes_the_training(agent, given, fit, critic):
    runs = [fit(agent, critic=critic, epochs=1, **given | change) for change in ({}, {"critic_use": "none"})]
    assert not all(map(torch.equal, *(run.model.parameters() for run in runs)))


@pytest.mark.parametrize("given", [{}, {"discount": 0.8}])
def test_a_potential_cancels_in_the_returns_of_grpo(given, fit, critic, monkeypatch):
    shaped, returns = [], Rollout.returns

    def recording(rollout, discount):
        shaped.append((rollout.rewards[0], returns(rollout, discount)[0].numpy(), discount))
        return returns(rollout, discount)

    monkeypatch.setattr(Rollout, "returns", recording)
    unpaid = {"reward": lambda walked: np.zeros(len(walked.facts)), "shaping": False}
    fit(algorithm="grpo", critic=critic, critic_use="potential", epochs=1, rollouts=2, **unpaid, **given)
    first_payments, whole_returns, discount = shaped[0]
    assert first_payments.max() > 0.1
    assert discount == given.get("discount", 1)
    np.testing.assert_allclose(whole_returns, 0, atol=1e-6)


def test_a_potential_needs_the_discount_of_an_outside_algorithm(fit, critic):
    with pytest.raises(UserError, match="discounts its returns"):
        fit(algorithm=Remembering, critic=critic, critic_use="potential")


@pytest.mark.slow
def test_tune_takes_an_algorithm_and_a_reward(tmp_path):
    fixed = {"algorithm": "grpo", "reward": fine, "epochs": 1} | SMALL["titer"]
    result = tkgrl.tune_settings("titer", DATA, out=tmp_path, trials=2, space={"rollouts": [2, 4]}, **fixed)
    run = tkgrl.fit(config=result["config"], dataset=DATA, out=tmp_path / "best", progress=False)
    assert run.metrics["valid"]["mrr"] == pytest.approx(result["valid"]["mrr"])
