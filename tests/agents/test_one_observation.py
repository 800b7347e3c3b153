"""Features, offers and wrappers hold wherever a policy acts: in training, forecasts and a reopened run."""

import runpy
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import VectorObservationWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics, TransformAction, TransformObservation
from released.write_runs import ENTITIES, SMALL, events
from support.folders import EXAMPLES

import tkgrl
from tkgrl import UserError
from tkgrl.extend import Agent
from tkgrl.registry import ALGORITHMS

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

DATA = tkgrl.load_dataset(events())
QUERIES = [[s, r, t] for t in (26, 31) for s in range(8) for r in (0, 6)]
HERE = __name__


@pytest.fixture
def fit(tmp_path):
    def train(agent="titer", data=DATA, **given):
        sizes = SMALL.get(agent, {"learning_rate": 0.1, "first_actions": 12, "max_actions": 6, "beam": 8})
        settings = {"epochs": 1, "batch_size": 128, "progress": False, "baselines": False} | sizes | given
        return tkgrl.fit(agent, data, out=tmp_path / str(len(list(tmp_path.iterdir()))), **settings)

    return train


class Unchanged(VectorObservationWrapper):
    def observations(self, observations):
        return observations


class NoSecondRelation(VectorObservationWrapper):
    """Masks the facts of relation 1, wherever the first action is another."""

    def observations(self, observations):
        is_hidden = np.isin(observations["actions"][..., 0], [1, 6])
        return observations | {"mask": observations["mask"] * ~(is_hidden & ~is_hidden[:, :1])}


class AddsAges(VectorObservationWrapper):
    def observations(self, observations):
        return observations | {"ages": np.log1p(observations["actions"][..., 2], dtype=np.float32)}


def ages(candidates, history):
    return np.log1p(candidates.gap, dtype=np.float32)


def only_relation_0(candidates, history):
    return candidates.relation == 0


def backwards(envs):
    flipped = TransformAction(envs, lambda actions: 11 - actions)
    return TransformObservation(
        flipped, lambda seen: seen | {key: seen[key][:, ::-1].copy() for key in ("actions", "mask")}
    )


class ByAge(Agent):
    def __init__(self, config, names):
        super().__init__(config, names)
        self.weight = torch.nn.Parameter(torch.tensor(-0.5))

    def logits(self, observation):
        numbers = observation["ages"] if "ages" in observation else observation["features"][..., 0]
        return self.weight * numbers

    def value(self, observation):
        return self.weight * observation["hop"][:, 0] * 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_key_that_a_wrapper_adds_is_there_under_every_algorithm_and_ever_after(algorithm, fit):
    run = fit(ByAge, wrappers=[AddsAges], algorithm=algorithm, rollouts=4)
    assert run.model.weight.item() != -0.5
    reopened = tkgrl.load_run(run.path, [ByAge, AddsAges])
    assert reopened.evaluate()["test"] == run.metrics["test"]
    assert reopened.explain(ENTITIES[0], "meets").to_dict() == run.explain(ENTITIES[0], "meets").to_dict()

    # The same numbers as a feature take another way to the policy, and must give the same forecasts.
    twin = fit(ByAge, features=ages, algorithm=algorithm, rollouts=4)
    twin.model.load_state_dict(run.model.state_dict())
    np.testing.assert_allclose(twin.score(QUERIES), run.score(QUERIES), atol=1e-4)


@pytest.mark.parametrize("agent", ["titer", "cluster"])
@pytest.mark.parametrize("wrapper", [Unchanged, backwards])
def test_wrappers_that_change_nothing_in_effect_change_no_forecast(agent, wrapper, fit):
    given = {"hops": 2, "features": "pair-counts" if wrapper is Unchanged else "", "max_actions": 12}
    wrapped, bare = fit(agent, wrappers=wrapper, **given), fit(agent, epochs=0, **given)
    assert wrapped.config.wrap_forecasts
    bare.model.load_state_dict(wrapped.model.state_dict())
    np.testing.assert_allclose(wrapped.score(QUERIES), bare.score(QUERIES), atol=1e-4)


def first_relations(run):
    """Those of the first hop of every path, for each subject."""
    found = set()
    for name in ENTITIES:
        forecast = run.explain(name, "meets", top=8, paths=50)
        paths = [path for answer in forecast.answers for path in answer.paths if path.steps]
        found |= {path.steps[0].lead.relation for path in paths if path.steps[0].kind == "fact"}
    return found


class NeverSecondRelation(VectorObservationWrapper):
    def observations(self, observations):
        allowed = observations["mask"] * ~np.isin(observations["actions"][..., 0], [1, 6])
        allowed[~allowed.any(axis=1), 0] = 1
        return observations | {"mask": allowed}


@pytest.mark.parametrize("agent", ["titer", "cluster"])
def test_what_a_wrapper_masks_or_an_offer_leaves_out_is_never_evidence(agent, fit):
    assert first_relations(fit(agent, epochs=0)) == set(DATA.relations)
    assert first_relations(fit(agent, wrappers=NeverSecondRelation)) == set(DATA.relations) - {"pays"}
    offered = fit(agent, offer=only_relation_0, hops=1)
    assert first_relations(offered) == {"meets"}
    causes = offered.evaluate(misses=True)["test"]["miss_causes"]
    assert "another --offer" in causes["action_cap"]["remedy"]


def test_opening_a_run_imports_nothing_that_the_user_has_not_named(fit, cli, refused, tmp_path, monkeypatch):
    module = tmp_path / "code" / "my_ideas.py"
    module.parent.mkdir()
    module.write_text(f"from {HERE} import Unchanged, ages, only_relation_0\n")
    monkeypatch.syspath_prepend(module.parent)
    named = {"offer": "my_ideas:only_relation_0", "features": "pair-counts,my_ideas:ages"}
    run = fit(wrappers="my_ideas:Unchanged", **named)
    assert run.config.feature_count == 5
    del sys.modules["my_ideas"]

    assert all(name in refused("evaluate", run.path) for name in ("only_relation_0", "ages", "Unchanged"))
    assert "--offer" in refused("train", "--resume", "--out", run.path)
    assert "name it with --plugin" in refused("compare", run.path)
    assert "my_ideas" not in sys.modules
    assert "my_ideas:ages" in refused(
        "evaluate", run.path, "--plugin", "my_ideas:only_relation_0,my_ideas:Unchanged"
    )

    plugins = [
        part for name in ("ages", "Unchanged", "only_relation_0") for part in ("--plugin", f"my_ideas:{name}")
    ]
    assert cli("compare", run.path, *plugins)[0] == 0
    reopened = tkgrl.load_run(run.path, [only_relation_0, Unchanged, ages])  # As a script would name them.
    np.testing.assert_array_equal(reopened.score(QUERIES), run.score(QUERIES))
    del sys.modules["my_ideas"]


def test_wrappers_that_no_policy_sees_are_stepped_in_training_and_not_needed_after_it(fit):
    steps = []

    class Counts(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            steps.append(len(actions))
            return self.env.step(actions)

    run = fit(wrappers=[Counts, RecordEpisodeStatistics])
    assert (run.config.rollouts, run.config.wrap_forecasts) == (8, False)
    assert sum(steps) >= 2 * len(DATA.train) * 8 * 2
    assert tkgrl.load_run(run.path).evaluate()["test"] == run.metrics["test"]
    with pytest.raises(UserError, match="cluster takes only wrappers of observations or actions, not Counts"):
        fit("cluster", wrappers=Counts)


class Noisy(VectorObservationWrapper):
    def observations(self, observations):
        return observations | {"noise": np.random.default_rng().random((self.num_envs, 1))}


class DrawsATable(VectorObservationWrapper):
    def __init__(self, envs):
        super().__init__(envs)
        self.table = np.random.default_rng().random(8)

    def observations(self, observations):
        return observations | {"code": self.table[observations["query"][:, :1]]}


class ShowsTheAnswer(VectorObservationWrapper):
    def observations(self, observations):
        episodes = self.env.unwrapped.episodes
        return observations | {"answer": episodes.asked[episodes.rows, 2:3]}


@pytest.mark.parametrize("wrapper", [Noisy, DrawsATable, ShowsTheAnswer])
def test_a_wrapper_that_a_forecast_could_not_repeat_is_refused_unless_it_is_for_training_alone(wrapper, fit):
    with pytest.raises(UserError, match=f"{wrapper.__name__} .* cannot follow.*wrap_forecasts=False"):
        fit(wrappers=wrapper)
    assert tkgrl.load_run(fit(wrappers=wrapper, wrap_forecasts=False).path).metrics


def test_a_wrapper_may_not_unmask(fit):
    def unmasks(envs):
        return TransformObservation(envs, lambda seen: seen | {"mask": np.ones_like(seen["mask"])})

    with pytest.raises(UserError, match="TransformObservation lets the policy take an action that is not on"):
        fit(wrappers=unmasks)


def test_a_wrapper_is_shown_the_training_facts_alone_in_forecasts_too(fit):
    held = set()

    def looks(envs):
        held.add(envs.unwrapped.episodes.dataset.num_facts)
        return Unchanged(envs)

    run = fit(wrappers=looks)
    tkgrl.load_run(run.path, looks).score(QUERIES)
    assert held == {len(DATA.train)}


@pytest.mark.parametrize("agent", ["titer", "cluster"])
def test_an_entity_s_column_is_learned_saved_and_survives_new_names(agent, fit):
    """Each new buyer sees five new goods, and then buys the cheapest."""
    rng, rows, prices = np.random.default_rng(0), [], [("name", "price")]
    for n in range(300):
        costs = rng.permutation([1, 5, 6, 7, 8])
        prices += [(f"good {n}-{k}", cost) for k, cost in enumerate(costs)]
        rows += [(f"buyer {n}", "sees", f"good {n}-{k}", n // 10) for k in range(5)]
        rows.append((f"buyer {n}", "buys", f"good {n}-{costs.argmin()}", n // 10 + 1))
    data = tkgrl.load_dataset(rows, entities=prices, relations="buys")
    run = fit(agent, data, features="entity-columns", hops=1, batch_size=32, epochs=2)
    assert run.metrics["test"]["object"]["mrr"] > 0.95  # By chance it would be 0.46.
    reopened = tkgrl.load_run(run.path)
    assert reopened.evaluate()["test"] == run.metrics["test"]
    if agent == "titer":
        cheapest = next(name for name, cost in prices if cost == 1)
        newer = reopened.with_events(
            [("Ann", "sees", name, 40) for name in (cheapest, "novelty")] + [("Ann", "likes", "Bo", 39)]
        )
        assert newer.predict("Ann", "buys", top=1).answers[0].name == cheapest


def widens_the_view(candidates, history):
    later = replace(history, cutoff=candidates.step + 1)
    return later.pair_counts(candidates.subject, candidates.asked, candidates.entity)[1] == candidates.step


def reads_the_batch(candidates, history):
    return np.isin(candidates.entity, candidates.subject[candidates.asked != candidates.asked[0]])


@pytest.mark.slow
def test_the_contract_covers_features():
    given = SMALL["titer"] | {"epochs": 2, "batch_size": 64}
    assert "future" in tkgrl.check_forecaster("titer", DATA, features=[ages], offer=only_relation_0, **given)
    for feature, caught in ((widens_the_view, "future"), (reads_the_batch, "other_queries")):
        with pytest.raises(tkgrl.ContractError) as error:
            tkgrl.check_forecaster("titer", DATA, features=[feature], **given)
        assert caught in error.value.failures


@pytest.mark.slow
def test_the_example_s_feature_lifts_mrr_from_chance_and_a_reopened_run_explains_alike(tmp_path):
    example = runpy.run_path(EXAMPLES / "own_feature.py")
    blind, run = (
        example["train"](tmp_path / str(len(each)), each) for each in ([], [example["just_praised"]])
    )
    chance = np.mean(1 / np.arange(1, 7))
    assert blind.metrics["test"]["object"]["mrr"] < chance + 0.1
    assert run.metrics["test"]["object"]["mrr"] > 0.9
    reopened = tkgrl.load_run(run.path, example["just_praised"])
    asked = {"subject": "Shopper 59-0", "relation": "buys at", "time": 60}
    assert reopened.explain(**asked).to_dict() == run.explain(**asked).to_dict()


@pytest.mark.slow
def test_the_example_s_offer_beats_the_latest_facts_where_few_fit(demo, fit, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    given = {"hops": 1, "first_actions": 5, "batch_size": 512}
    own, latest = (
        fit(data=demo, offer=offer, **given) for offer in ("own_offer:usual_partners_first", "latest")
    )
    assert own.metrics["valid"]["mrr"] > latest.metrics["valid"]["mrr"] + 0.02


# A trained run as a policy


@pytest.mark.parametrize(
    ("agent", "given"),
    [
        ("titer", {}),
        ("titer", {"features": "pair-counts", "offer": only_relation_0, "wrappers": NoSecondRelation}),
        (ByAge, {"wrappers": AddsAges}),
    ],
)
def test_a_run_s_policy_is_the_one_that_it_forecasts_with(agent, given, fit):
    run = fit(agent, jump=0.0, **given)
    result = tkgrl.evaluate_policy(run.policy(), run.environment(16), beam=run.config.beam)
    assert result["test"]["mrr"] == pytest.approx(run.metrics["test"]["mrr"], abs=1e-3)


def success_rate(policy, envs):
    observation, _ = envs.reset(seed=0)
    hits = []
    for _ in range(2 * (observation["path"].shape[1] + 1)):  # On through the step that only resets.
        logits = policy(observation)
        assert (np.isfinite(logits) == (observation["mask"] == 1)).all()
        observation, _, ended, _, info = envs.step(logits.argmax(axis=1))
        hits += info["is_success"][ended].tolist()
    return np.mean(hits)


@pytest.mark.parametrize("agent", ["titer", "cluster", "pathsum", "recurrency"])
def test_any_run_plays_its_environment_about_as_well_as_it_ranks(agent, trained):
    run = trained(agent)
    envs, policy = run.environment(300, "valid"), run.policy()
    assert success_rate(policy, envs) > 0.6 * run.metrics["valid"]["hits@1"] > 0.05
    batch = envs.reset(seed=1)[0]
    one = policy({key: part[3] for key, part in batch.items()})
    np.testing.assert_allclose(one, policy(batch)[3], atol=1e-4)


def test_a_policy_refuses_what_it_cannot_play_or_would_leak_in(fit, trained):
    run = fit(features="pair-counts")
    for given, words in (
        ({"hops": 3}, "takes 2 hop"),
        ({"features": None}, "has none"),
        ({"padded": False}, "padded"),
    ):
        with pytest.raises(UserError, match=words):
            run.policy()(run.environment(2, **given).reset(seed=0)[0])
    with pytest.raises(UserError, match="ids that this run lacks"):
        run.policy()(trained("titer").environment(9).reset(seed=0)[0])
    other = trained("recurrency")
    with pytest.raises(UserError, match='history="multi-step"'):
        tkgrl.evaluate_policy(other.policy(), other.environment(), history="multi-step")


# A critic that is a plain function


def repeats(history, queries):
    scores = np.zeros((len(queries), history.num_entities))
    rows, entities, counts = history.answer_counts(queries[:, 0], queries[:, 1])
    scores[rows, entities] = np.log1p(counts)
    assert history.cutoff <= queries[0, 2]
    return scores


class Repeats(tkgrl.Forecaster):
    def score(self, history, queries):
        return repeats(history, queries)


def test_a_function_is_the_critic_that_its_class_would_be(fit, tmp_path, refused):
    of_class = tkgrl.fit(Repeats, DATA, out=tmp_path / "class", progress=False)
    given = {"critic_use": "teacher", "rerank": True}
    runs = [fit(critic=critic, **given) for critic in (of_class, repeats, f"{HERE}:repeats")]
    runs.append(tkgrl.load_run(runs[1].path, repeats))
    for run in runs[1:]:
        np.testing.assert_array_equal(run.score(QUERIES), runs[0].score(QUERIES))
    assert not np.array_equal(fit().score(QUERIES), runs[0].score(QUERIES))
    assert "name it with --plugin" in refused("evaluate", runs[1].path)
    assert tkgrl.fit(out=runs[1].path, resume=True, critic=repeats, progress=False).metrics == runs[1].metrics

    def paid(critic):
        envs = gymnasium.make_vec("tkgrl/TemporalWalk-v1", 50, dataset=DATA, hops=1, critic=critic)
        envs.reset(seed=0)
        return envs.step(np.zeros(50, dtype=int))[1]

    np.testing.assert_array_equal(paid(repeats), paid(of_class))
    with pytest.raises(UserError, match="must return shape"):
        fit(critic=lambda history, queries: np.zeros(3))
