"""What follows training: the baselines, and the refit."""

import numpy as np
import pytest
import torch
from support.graphs import Popularity, TwoPhase, dataset_of, random_facts

import tkgrl
from tkgrl.evaluation.report import verdict_text
from tkgrl.registry import FORECASTERS
from tkgrl.training.loop import Refitter

DATA = dataset_of(random_facts(0))
LATER, EARLIER = [[0, 0, 20], [1, 4, 25]], [[0, 0, 19], [1, 4, 15]]


def fit(agent, out, data=DATA, **settings):
    return tkgrl.fit(agent, data, out=out, progress=False, device="cpu", **settings)


@pytest.mark.slow
@pytest.mark.parametrize("agent", FORECASTERS)
def test_a_refit_changes_only_forecasts_past_the_data(agent, tmp_path):
    plain = fit(agent, tmp_path, epochs=1, baselines=False)
    metrics, refitted = (
        plain.metrics,
        tkgrl.fit(resume=True, refit=True, out=tmp_path, progress=False, device="cpu"),
    )
    reopened = tkgrl.load_run(tmp_path, device="cpu")
    assert np.array_equal(reopened.score(LATER), refitted.score(LATER))
    assert np.array_equal(reopened.score(EARLIER), plain.score(EARLIER))
    assert reopened.metrics == metrics
    assert reopened.evaluate()["test"] == metrics["test"]
    # All that recurrency learns is chosen on validation.
    assert np.array_equal(reopened.score(LATER), plain.score(LATER)) == (agent == "recurrency")


class Counter(tkgrl.Forecaster):
    """Counts the facts that it is given. It validates best after its second epoch."""

    def __init__(self, config, names):
        super().__init__(config, names)
        self.register_buffer("seen", torch.zeros(2))  # Epochs, facts.

    def phases(self, context):
        def run_epoch(epoch, rng):
            self.seen += self.seen.new_tensor([1, len(context.facts)])
            yield tkgrl.interfaces.training.Update(None, 1)

        return [tkgrl.interfaces.training.Phase("model", 5, 1, run_epoch)]

    def score(self, history, queries):
        return np.tile(np.arange(12.0) * (-1 if self.seen[0] == 2 else 1), (len(queries), 1))


def test_it_trains_on_every_fact_for_the_epochs_that_were_kept(tmp_path):
    data = dataset_of([[0, 0, 1, step] for step in range(20)])
    run = fit(Counter, tmp_path, data, refit=True)
    assert run.model.seen.tolist() == [2, 2 * 14]
    assert run._model_at(20).seen.tolist() == [2, 2 * 20]
    assert run._model_at(20).temperature == run.model.temperature != 1


def test_an_interrupted_refit_is_not_used_and_resumes_exactly(tmp_path, monkeypatch):
    whole = fit(TwoPhase, tmp_path / "whole", refit=True)

    def interrupt(self, phase):
        if self._at.phase:
            raise KeyboardInterrupt
        return ""

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Refitter, "_end_epoch", interrupt)
        fit(TwoPhase, tmp_path / "broken", refit=True)
    with pytest.warns(tkgrl.DataWarning, match="refit .* is unfinished"):
        assert not np.array_equal(
            tkgrl.load_run(tmp_path / "broken", TwoPhase).score(LATER), whole.score(LATER)
        )
    assert np.array_equal(fit(TwoPhase, tmp_path / "broken", resume=True).score(LATER), whole.score(LATER))


@pytest.mark.slow
def test_a_pair_is_refitted_and_takes_new_names(tmp_path):
    critic = fit("recurrency", tmp_path / "critic")
    fit("titer", tmp_path / "pair", epochs=1, critic=critic, rerank=True, refit=True)
    with pytest.warns(tkgrl.DataWarning, match="new entity"):
        newer = tkgrl.load_run(tmp_path / "pair").with_events([("new", "r0", "e3", t) for t in (20, 21)])
    forecast = newer.predict("new", "r0", top=13)
    assert forecast.answers[0].entity == "e3"
    assert sum(a.probability for a in forecast.answers) == pytest.approx(1)


@pytest.mark.slow
def test_the_baselines_are_what_their_own_runs_give(trained, demo, tmp_path):
    metrics, popular = trained("pathsum").metrics, fit(Popularity, tmp_path, demo).metrics
    for name, own in (("recurrency", trained("recurrency").metrics), ("popularity", popular)):
        baseline = metrics["baselines"][name]
        assert baseline["mrr"] == pytest.approx(own["test"]["mrr"], abs=0.002)
        assert baseline["lead"] == pytest.approx(metrics["test"]["mrr"] - baseline["mrr"])
    assert "pathsum is better than both baselines" in verdict_text(metrics).replace("\n", " ")
    assert "is worse than recurrency" in verdict_text(popular).replace("\n", " ")


@pytest.mark.parametrize(("queries", "words"), [(600, "could be chance"), (20, "So few test events")])
def test_a_small_lead_is_not_called_one(queries, words):
    row = {"mrr": 0.3, "hits@1": 0.2, "hits@3": 0.3, "hits@10": 0.5, "queries": queries, "lead_error": 0.01}
    baselines = {"recurrency": row | {"lead": 0.015}, "popularity": row | {"lead": 0.2}}
    assert words in verdict_text({"agent": "titer", "test": row, "baselines": baselines}).replace("\n", " ")
