"""Forecasts of when a fact next happens: the questions, the baselines and `predict --when`."""

import json

import numpy as np
import pytest

from tkgrl._kernels.model_scores import fit_processes
from tkgrl.data.graph.history import History
from tkgrl.evaluation.tasks.time import Waits, fit_calibration, likeliest_scale, wait_quantiles
from tkgrl.models.simple import hawkes_hazard

FACT = ("--subject", "Alderbay", "--relation", "Invite", "--object", "Dunbay")


def test_a_fact_is_asked_from_its_previous_occurrence_or_the_start():
    asked = Waits.of(np.array([[0, 0, 1, 10], [0, 0, 1, 10], [2, 0, 1, 12], [0, 0, 1, 14], [0, 1, 1, 19]]))
    assert asked.events.tolist() == [[0, 0, 1, 10], [0, 1, 1, 10], [2, 0, 1, 10], [0, 0, 1, 11]]
    assert asked.waits.tolist() == [1, 10, 3, 4]
    assert asked.horizons.tolist() == [10, 10, 10, 9]


def test_no_forecast_of_a_date_sees_a_fact_from_its_own_start_on():
    facts = np.array([[0, 0, 1, t] for t in (3, 10, 14, 15)])

    def facts_seen(history, events):
        return lambda steps: np.full(len(events), len(history.facts()))

    assert Waits.of(facts[1:]).hazard(facts_seen, History.of(facts, 2, 1))(np.ones(3)).tolist() == [1, 2, 3]


def test_quantiles_are_those_of_the_wait_given_that_it_ends_in_time():
    rates, horizons = np.array([0.1, 1e-12, 50, 0.1]), np.array([10**6, 99, 20, 1])
    expected = [[2, 7, 24], [10, 50, 90], [1, 1, 1], [1, 1, 1]]  # -log(1 - share) / 0.1, rounded up; uniform.
    assert wait_quantiles(lambda steps: rates * steps, horizons).tolist() == expected


def test_the_scale_of_the_hazard_is_recovered():
    waits = np.ceil(np.random.default_rng(0).exponential(10, 4000))
    waits = waits[waits <= 15]
    assert likeliest_scale(waits - 1, waits, np.full(len(waits), 15.0)) == pytest.approx(0.1, rel=0.15)


def test_the_hawkes_fit_recovers_a_simulated_process():
    rng = np.random.default_rng(0)
    times = parents = rng.uniform(0, 40_000, 800)  # A base rate of 0.02.
    while len(parents := np.repeat(parents, rng.poisson(0.6, len(parents)))):
        parents = parents + rng.exponential(4, len(parents))
        times = np.append(times, parents)
    ages = np.sort(times.max() - times)
    [(base, children, decay)] = fit_processes(np.array([0, len(ages)]), ages, 40_000.0, 2.0 ** -np.arange(8))
    assert decay == 0.25
    assert base == pytest.approx(0.02, rel=0.15)
    assert children == pytest.approx(0.6 * np.exp(-ages / 4).sum(), rel=0.1)


def test_a_recent_burst_of_the_same_fact_raises_the_hawkes_hazard():
    bursts = [[0, r, o, start + t] for r, o, start in ((0, 1, 96), (1, 1, 10)) for t in range(4)]
    events = np.array([[0, 0, 1, 100], [0, 1, 1, 100], [1, 0, 0, 100]])
    recent, old, never = hawkes_hazard(History.of(np.array(bursts), 2, 2), events)(np.full(3, 3))
    assert recent > 5 * old > 5 * never > 0


@pytest.mark.slow
def test_the_time_task_reports_slices_and_baselines(trained, cli):
    run = trained("know-evolve")
    result = json.loads(cli("evaluate", run.path, "--task=time", "--json")[1])
    test, slices = result["test"], result["test"]["slices"]
    assert result["protocol"]["task"] == "time"
    assert test["mrr"] == run.metrics["test"]["mrr"]
    assert len(slices) == 12
    assert slices[-1]["to"] == "2024-07-18"
    sizes = [part["queries"] for part in slices]
    for name in ("mean_rank", "hits@10"):
        assert np.average([part[name] for part in slices], weights=sizes) == pytest.approx(test[name])

    data, asked, errors = run.dataset, Waits.of(run.dataset.test), []
    for (s, r, o, t), wait, horizon in zip(*asked, strict=True):
        forecast = run.when(
            data.entities[s], data.relations[r], data.entities[o], data.timeline.label(t), int(horizon)
        )
        errors.append(abs(data.timeline.step(forecast.time) - (t + wait - 1)))
    assert test["time"]["model"]["mae"] == pytest.approx(np.mean(errors), abs=0.01)
    output = cli("evaluate", run.path, "--task=time")[1]
    assert all(words in output for words in ("mean rank", "median gap", "Hawkes", "time task"))


@pytest.mark.slow
def test_predict_when_gives_a_date_within_an_interval(trained, cli, refused):
    folder = trained("know-evolve").path
    forecast = json.loads(cli("predict", folder, *FACT, "--when", "--within=10", "--json")[1])
    assert forecast["query"] == {
        "subject": "Alderbay",
        "relation": "Invite",
        "object": "Dunbay",
        "time": "2024-07-19",
    }
    assert (
        "2024-07-19"
        <= forecast["earliest"]
        < forecast["time"]
        < forecast["latest"]
        <= forecast["horizon"]
        == "2024-07-28"
    )
    assert f"Next on {forecast['time']}" in cli("predict", folder, *FACT, "--when", "--within=10")[1]
    assert "the relation and the object" in refused("predict", folder, *FACT[:4], "--when")
    assert "shorter than one step" in refused("predict", folder, *FACT, "--when", "--within=0")
    assert "is for --when" in refused("predict", folder, *FACT[:4], "--within=3")


@pytest.mark.parametrize("power", [1.0, 0.55])
def test_calibration_recovers_a_known_scale_and_power(power):
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(0, 1.5, 20_000))
    waits = np.ceil((rng.exponential(size=len(rates)) / 0.1) ** (1 / power) / rates).astype(int)
    rates, waits = rates[waits <= 60], waits[waits <= 60]
    asked = Waits(np.zeros((len(waits), 4)), waits, np.full(len(waits), 60))
    assert fit_calibration(lambda steps: rates * steps, asked) == (pytest.approx(0.1, rel=0.15), power)
