"""The examples do what they say."""

import runpy

import numpy as np
import pytest
from support.folders import ROOT
from support.graphs import Popularity

import tkgrl


def test_the_rule_of_thumb_beats_chance_in_the_environment():
    example = runpy.run_path(ROOT / "examples" / "walk_the_environment.py")
    by_chance, by_rule = (example["success_rate"](example[name]) for name in ("at_random", "repeat_the_past"))
    assert by_rule > 2 * by_chance > 0


@pytest.mark.slow
def test_the_plug_in_trains_and_reopens(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert cli("train", "--agent", "own_forecaster:Latest", "--out", tmp_path)[0] == 0
    popularity = tkgrl.fit(Popularity, out=tmp_path / "popularity", progress=False).metrics
    reopened = tkgrl.load_run(tmp_path, plugin="own_forecaster:Latest").evaluate()
    assert reopened["test"]["mrr"] > popularity["test"]["mrr"] + 0.05


@pytest.mark.slow
def test_one_call_passes_the_plug_in_and_catches_the_leaks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert {"future", "other_queries", "seed"} < set(
        tkgrl.check_forecaster("own_forecaster:Latest", epochs=1)
    )
    for cheat, caught in (("ReadsTheBatch", {"other_queries"}), ("WidensTheView", {"future", "cutoff"})):
        with pytest.raises(tkgrl.ContractError) as error:
            tkgrl.check_forecaster(f"leaky_forecasters:{cheat}")
        assert set(error.value.failures) == caught


class Careless(tkgrl.Forecaster):
    """It draws from no seeded stream, keeps the result outside its buffers, and claims to be normalised."""

    normalised, favourites = True, 0.0

    def phases(self, context):
        self.favourites = np.random.default_rng().random(self.num_entities) * 1e-2
        return []

    def score(self, history, queries):
        return self.favourites - np.tile(
            history.degree(np.arange(self.num_entities)) // 99, (len(queries), 1)
        )


def test_the_other_checks_can_fail_too():
    with pytest.raises(tkgrl.ContractError) as error:
        tkgrl.check_forecaster(Careless)
    assert set(error.value.failures) == {"distribution", "reloading", "usefulness", "seed"}
