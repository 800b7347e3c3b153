"""Steps a second on icews14: of each algorithm as it trains TITer, and of the vector environment."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np

import tkgrl
from benchmarks.devices import shortened
from benchmarks.targets import Verdicts
from tkgrl.registry import ALGORITHMS
from tkgrl.runs.checkpoint import load_training_state
from tkgrl.runs.folder import RunFolder

_ROUNDS, _UPDATES, _STEPS = 3, 40, 300_000


def training_rate(data: tkgrl.Dataset, algorithm: str) -> float:
    """Over the first updates of a run with that algorithm's defaults. Each walk of a merged row counts."""
    given: dict[str, Any] = {"algorithm": algorithm, "progress": False, "baselines": False}
    with TemporaryDirectory() as out:
        run = tkgrl.fit(shortened("titer", _UPDATES), data, out=out, **given)
        return load_training_state(RunFolder(run.path)).environment_steps / run.metrics["train_seconds"]


def environment_rate(data: tkgrl.Dataset, size: int, padded: bool) -> float:
    """With its default settings, always taking the first action."""
    envs = gymnasium.make_vec("tkgrl:tkgrl/TemporalWalk-v0", size, dataset=data, padded=padded)
    envs.reset(seed=0)
    turns, actions, started = min(_STEPS // size, 2000), np.zeros(size, dtype=int), time.perf_counter()
    for _ in range(turns):
        envs.step(actions)
    return turns * size / (time.perf_counter() - started)


def main() -> None:
    whole = tkgrl.load_dataset("icews14")
    data = replace(whole, valid=whole.valid[:20], test=whole.test[:20])
    jobs: dict[str, Callable[[], float]] = {}
    for name in ALGORITHMS:
        jobs[name] = partial(training_rate, data, name)
    for size, padded in ((16, True), (1024, True), (1024, False)):
        jobs[f"{size:,} environments, {'padded' if padded else 'ragged'}"] = partial(
            environment_rate, data, size, padded
        )
    rounds = [[job() for job in jobs.values()] for _ in range(_ROUNDS)]
    for name, rates in zip(jobs, zip(*rounds, strict=True), strict=True):
        Verdicts().report(f"{name}, thousand steps a second", median(rates) / 1000, None)


if __name__ == "__main__":
    main()
