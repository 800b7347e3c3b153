"""The estimate by which a run is refused, beside measured peaks of memory. Needs Linux or macOS.

`recorded` takes the peaks of whole runs from table.csv and configs.csv. `synthetic` measures a short `fit` of
each model, with its defaults, on a graph of many relations and on one of many entities.
"""

import argparse
import csv
import json
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import tkgrl
from benchmarks.accuracy import timed
from benchmarks.configs import CASES, OWN_TASKS
from benchmarks.scale import synthetic_dataset
from benchmarks.targets import Target, Verdicts
from tkgrl.interfaces.training import Phase
from tkgrl.models.memory import estimate_memory
from tkgrl.registry import FORECASTERS
from tkgrl.training.loop import Trainer
from tkgrl.training.plan import Request, plan_run

_SHAPES = {"20,000 relations": (20_000, 2_000, 20_000), "20,000 entities": (20_000, 20_000, 20)}
_UPDATES = 3

_Peak = tuple[str, Request, float]  # A label, the run, and its gigabytes.


def _rows(file: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()))


def recorded_peaks() -> Iterator[_Peak]:
    for row in _rows("table.csv"):
        yield row["config"], Request().over(row["config"]), float(row["gigabytes"])
    for row in _rows("configs.csv"):
        config, dataset, _ = CASES[row["case"]]
        request = Request(dataset=dataset, task=OWN_TASKS.get(row["case"])).over(config)
        yield f"{config} on {dataset}", request, float(row["gigabytes"])


def synthetic_peaks() -> Iterator[_Peak]:
    for agent, (label, shape) in product(FORECASTERS, _SHAPES.items()):
        usage = timed([sys.executable, "-m", "benchmarks.memory", "--worker", json.dumps([agent, shape])])
        request = Request(agent, synthetic_dataset(*shape), settings=_settings(agent))
        yield f"{agent}, {label}", request, usage["gigabytes"]


def _settings(agent: str) -> dict[str, Any]:
    return {"epochs": 1} | ({"review_queries": 500} if agent == "pathsum" else {})


def _short_fit(agent: str, shape: list[int]) -> None:
    """Every phase, checkpoint and ranking, but only the first updates of an epoch."""
    run_epoch = Trainer._run_epoch

    def cut_short(trainer: Trainer, phase: Phase, *more: Any) -> str:
        short = replace(phase, run_epoch=lambda *given: islice(phase.run_epoch(*given), _UPDATES))
        return run_epoch(trainer, short if phase.optimisation else phase, *more)

    with TemporaryDirectory() as out, patch.object(Trainer, "_run_epoch", cut_short):
        tkgrl.fit(agent, synthetic_dataset(*shape), out=out, progress=False, **_settings(agent))


def main() -> int:
    sources = {"recorded": recorded_peaks, "synthetic": synthetic_peaks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peaks", nargs="+", choices=sources, default=list(sources))
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options, verdicts = parser.parse_args(), Verdicts()
    os.environ["TKGRL_MEMORY_GB"] = str(math.inf)
    if options.worker:
        _short_fit(*options.worker)
        return 0
    print("The estimate, as a multiple of the peak")
    for source in options.peaks:
        for label, request, peak in sources[source]():
            plan = plan_run(request)
            estimate = sum(estimate_memory(plan.agent, plan.config, plan.data)) / 1e9
            verdicts.report(f"{label}: {peak:.2f} GB", estimate / peak, Target(1))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
