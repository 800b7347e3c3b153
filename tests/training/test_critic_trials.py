"""By default a critic is used only as far as validation finds that it helps. All data here is synthetic."""

import numpy as np
import pytest
import torch
from released.write_runs import SMALL, events, stopping_after

import tkgrl
from tkgrl import Forecaster
from tkgrl.data.dataset import with_inverses
from tkgrl.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

DATA = tkgrl.load_dataset(events())
QUERIES = [[subject, 1, DATA.num_steps] for subject in range(4)]


class Misleading(Forecaster):
    """Is sure that a subject will answer its own query, which never happens."""

    normalised = True

    def score(self, history, queries):
        scores = torch.zeros(len(queries), self.num_entities)
        scores[np.arange(len(queries)), queries[:, 0]] = 20
        return scores.log_softmax(dim=1).numpy()


class Told(Forecaster):
    """Has been given the answers."""

    def score(self, history, queries):
        scores = np.zeros((len(queries), self.num_entities), dtype=np.float32)
        for subject, relation, answer, step in with_inverses(DATA.facts, DATA.num_relations):
            scores[(queries == [subject, relation, step]).all(axis=1), answer] = 20
        return scores


def fit(agent, out, **settings):
    small = SMALL.get(agent, {}) | {"epochs": 1, "batch_size": 64, "progress": False, "baselines": False}
    return tkgrl.fit(agent, DATA, out=out, **small | settings)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def misleading(tmp_path_factory):
    return tkgrl.fit(Misleading, DATA, out=tmp_path_factory.mktemp("critic"), progress=False, baselines=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [("titer", {}), ("cluster", {"hops": 2}), ("pathsum", {"start": "random", "review": False})],
)
def test_a_harmful_critic_leaves_the_run_as_it_is_without_one(agent, settings, misleading, tmp_path, capsys):
    alone = fit(agent, tmp_path / "alone", **settings)
    run = fit(agent, tmp_path / "run", critic=misleading, progress=True, **settings)
    trial = run.metrics["critic_trial"]
    assert (
        trial["valid_mrr_with"] < trial["valid_mrr_without"] == pytest.approx(alone.metrics["valid"]["mrr"])
    )
    assert not trial["kept"]
    assert "The critic is left out of training: validation MRR is" in capsys.readouterr().err
    assert_same_weights(tkgrl.load_run(run.path).model, alone.model)
    assert run.metrics["test"] == alone.metrics["test"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "use"),
    [
        ({"critic_use": "teacher"}, "teacher"),
        ({"teacher_share": 0.9}, "teacher"),
        ({"critic_weight": 0.9}, "reward"),
    ],
)
def test_a_use_that_is_chosen_has_no_trial(settings, use, misleading, tmp_path):
    run = fit("titer", tmp_path, critic=misleading, **settings)
    assert run.config.critic_use == use
    assert "critic_trial" not in run.metrics
    assert not (tmp_path / "with_critic").exists()


def teaching(monkeypatch, helps):
    """Makes the critic help or harm for certain: without help, the agent is taught to stay where it is."""

    def taught(facts, config, critic, rng):
        return facts if (critic is not None) == helps else facts[:, [0, 1, 0, 3]]

    monkeypatch.setattr("tkgrl.agents.stepping.taught", taught)


@pytest.mark.slow
@pytest.mark.parametrize("helps", [False, True])
def test_the_outcome_holds_through_resuming_and_a_refit(helps, misleading, tmp_path, monkeypatch):
    expected = fit("titer", tmp_path / "expected", epochs=2, refit=True)
    teaching(monkeypatch, helps)
    resume = {"out": tmp_path / "run", "resume": True, "plugin": Misleading, "progress": False}
    with stopping_after(1), pytest.raises(KeyboardInterrupt):  # In the training without the critic.
        fit("titer", tmp_path / "run", epochs=2, critic=misleading)
    with stopping_after(3), pytest.raises(KeyboardInterrupt):  # After an epoch of the one with it.
        tkgrl.fit(**resume)
    assert (tmp_path / "run" / "with_critic" / "state.safetensors").exists()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # After the choice.
        patch.setattr(RunFolder, "finish", lambda *_: 1 / 0)
        tkgrl.fit(**resume)
    assert tkgrl.fit(**resume).metrics["critic_trial"]["kept"] == helps
    tkgrl.fit(**resume, refit=True)

    run = tkgrl.load_run(tmp_path / "run")
    assert run.metrics["test"] == expected.metrics["test"]
    assert_same_weights(run.model, expected.model)
    assert np.array_equal(run.score(QUERIES), expected.score(QUERIES))  # These come from the refit.


@pytest.mark.slow
def test_a_critic_that_cannot_improve_the_order_gets_no_share(misleading, tmp_path):
    alone = fit("titer", tmp_path / "alone")
    fit("titer", tmp_path / "pair", critic=misleading, critic_use="none", rerank=True)
    pair = tkgrl.load_run(tmp_path / "pair", plugin=Misleading)
    assert pair.model.share == 0
    assert np.array_equal(pair.score(QUERIES), alone.score(QUERIES))


@pytest.mark.slow
def test_a_critic_that_improves_the_order_gets_a_share(tmp_path):
    told = tkgrl.fit(Told, DATA, out=tmp_path / "critic", progress=False, baselines=False)
    alone = fit("titer", tmp_path / "alone")
    pair = fit("titer", tmp_path / "pair", critic=told, critic_use="none", rerank=True)
    assert pair.model.share > 0
    assert pair.metrics["valid"]["mrr"] > alone.metrics["valid"]["mrr"] + 0.1
