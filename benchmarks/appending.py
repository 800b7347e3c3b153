"""Append 1,000 events to ten million synthetic facts and answer a query, against building everything anew.

Each round adds a later step, and one of its names is new. The weights are untrained, which costs the same.
"""

import warnings
from functools import partial
from statistics import median

import numpy as np

import tkgrl
from benchmarks.scale import clocked, synthetic_dataset
from benchmarks.targets import Target, Verdicts
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.forecasts.predictor import Predictor
from tkgrl.interfaces.forecaster import build_model
from tkgrl.registry import forecaster_class

_FACTS, _ENTITIES, _EVENTS, _ROUNDS = 10**7, 50_000, 1000, 3
Event = tuple[str, str, str, int]


def _next_events(data: tkgrl.Dataset, rng: np.random.Generator) -> list[Event]:
    names, step = data.entities, data.num_steps
    events = [(names[s], data.relations[r], names[o], step) for s, r, o, _ in rng.choice(data.train, _EVENTS)]
    return [*events[1:], (f"newcomer {step}", *events[0][1:])]


def _answered(predictor: Predictor, events: list[Event]) -> tuple[Predictor, list[float]]:
    newer = predictor.with_events(events)
    return newer, [answer.probability for answer in newer.predict(*events[0][:2]).answers]


def main() -> int:
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    data, rng, verdicts = synthetic_dataset(_FACTS, _ENTITIES), np.random.default_rng(0), Verdicts()
    for agent in ("titer", "pathsum"):
        kind = forecaster_class(agent)
        model = build_model(kind, kind.config_class(), data, "cpu").eval()
        if isinstance(model, PathSum):
            model.time_scales.fit(data.train[-_FACTS // 10 :])
        warm, rounds = Predictor(data, {0: model}), []
        for _ in range(2):  # Builds the base, and loads the kernels that read a tail.
            warm, _ = _answered(warm, _next_events(warm.dataset, rng))
        for _ in range(_ROUNDS):
            events, cold = _next_events(warm.dataset, rng), Predictor(warm.dataset, warm._models)
            (_, expected), rebuilding = clocked(partial(_answered, cold, events))
            (warm, found), appending = clocked(partial(_answered, warm, events))
            np.testing.assert_allclose(found, expected, rtol=1e-3)
            rounds.append((rebuilding, appending))
        rebuilding, appending = map(median, zip(*rounds, strict=True))
        verdicts.report(f"{agent}: rebuilding, s", rebuilding, None)
        verdicts.report(f"{agent}: appending, s", appending, None)
        verdicts.report("ratio", rebuilding / appending, Target(20, 200))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
