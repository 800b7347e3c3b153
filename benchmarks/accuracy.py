"""Run whole `train` commands, and report their accuracy, time and peak memory. Needs Linux or macOS."""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean
from typing import Any

import tkgrl
from benchmarks.targets import Target, Verdicts
from tkgrl.registry import FORECASTERS


@dataclass(frozen=True)
class Case:
    flags: str
    seeds: int = 1
    mrr: Target | None = None
    seconds: Target | None = None
    gigabytes: Target | None = None
    multi_step_mrr: Target | None = None


def _within(floor: float, aim: float | None = None) -> Target:
    return Target(floor, aim, lower=True)


_TITER, _PAPER = "--agent titer --dataset", "--config titer-paper --dataset"
_PATHSUM, _MEMORY = "--agent pathsum --dataset", _within(4)
_MATCHES = Path(os.environ.get("TKGRL_DATA", ""), "events", "football-results.csv")
_FOOTBALL = f"--dataset {shlex.quote(str(_MATCHES))} --columns home_team,tournament,away_team,date"
_HEAVY = Case("", seconds=_within(3600), gigabytes=_within(6))
_TABLE_TARGETS = {
    "pathsum-icews14": Case("", 3, Target(49, 52), _within(600), _MEMORY),
    "pathsum-yago": Case("", 3, Target(91.8, 93), _within(600), _MEMORY),
    "titer-icews14": Case("", 3, Target(45.2, 46.5), _within(300), _within(1.5, 1)),
    "cluster-icews14": Case("", 1, Target(40, 46), _within(1800), _MEMORY),
    "recurrency-icews14": Case("", 1, Target(36.7, 37.2), _within(60)),
    "recurrency-yago": Case("", 1, Target(90.4, 90.9), _within(60)),
    "regcn-icews14": Case("", 1, Target(41, 42.1), _within(3600), _MEMORY),
    "cygnet-icews14": Case("", 1, None, _within(1200), _MEMORY, Target(35.5, 36.1)),
    "hip-icews14": replace(_HEAVY, mrr=Target(38)),
    "lgh-hkf-icews14": replace(_HEAVY, mrr=Target(42.5, 44), seconds=_within(7200)),
    "lgh-hkf-yago": replace(_HEAVY, mrr=Target(87, 88.2)),
}
TABLE_DATASETS = ("icews14", "yago")
CASES = {
    name: replace(_TABLE_TARGETS.get(name, _HEAVY), flags=f"--config {name}")
    for name in (f"{model}-{data}" for data in TABLE_DATASETS for model in FORECASTERS)
} | {
    "pathsum-demo": Case("", seconds=_within(60)),
    "pathsum-no-review": Case(
        "--config pathsum-plain --dataset icews14 --no-review", 3, Target(47.5, 50), _within(120, 20), _MEMORY
    ),
    "pathsum-icews18": Case(f"{_PATHSUM} icews18", 1, Target(36.5, 39), _within(2700), _MEMORY),
    "pathsum-wiki": Case(f"{_PATHSUM} wiki", 3, Target(82.7, 84), _within(1200), _MEMORY),
    "pathsum-football": Case(_FOOTBALL, 1, Target(30), _within(600), _within(2)),
    "titer-demo": Case("--agent titer", seconds=_within(60)),
    "titer-unshaped": Case(f"{_TITER} icews14 --no-shaping", 3),
    "titer-sparse": Case(f"{_TITER} icews14 --sparse-updates"),
    "titer-icews14-titer": Case(f"{_TITER} icews14-titer"),
    "titer-icews18": Case(f"{_TITER} icews18"),
    "paper-icews14": Case(f"{_PAPER} icews14", 1, Target(40.3, 41), _within(1200), _within(1.5, 1)),
    "paper-unshaped": Case(f"{_PAPER} icews14 --no-shaping"),
    "paper-icews14-titer": Case(f"{_PAPER} icews14-titer"),
    "paper-icews18": Case(f"{_PAPER} icews18"),
    "paper-yago": Case(f"{_PAPER} yago"),
    "recurrency-icews18": Case("--agent recurrency --dataset icews18"),
    "recurrency-wiki": Case("--agent recurrency --dataset wiki"),
    "hip-counted": Case("--config hip-icews14 --repeats count"),
    "lgh-hkf-forward-only": Case("--config lgh-hkf-yago --no-backward-pass"),
    "lgh-hkf-no-frequency": Case("--config lgh-hkf-yago --frequency 0"),
    "targcn-interpolation": replace(_HEAVY, flags="--config targcn-interpolation", mrr=Target(58, 62)),
}


def peak_gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def timed(command: list[str]) -> dict[str, float]:
    """The seconds and peak gigabytes of a command, and the threads that it was allowed."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"Failed: {shlex.join(command)}")
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    return {"seconds": time.perf_counter() - started, "gigabytes": peak_gigabytes(usage), "threads": threads}


def measure(flags: str, seed: int, out: Path) -> dict[str, Any]:
    """Train into `out`. What was measured is kept there, so a finished run is not trained again."""
    record = out / "measured.json"
    if not record.exists():
        command = [sys.executable, "-m", "tkgrl.train", *shlex.split(flags), f"--seed={seed}", f"--out={out}"]
        record.write_text(json.dumps(timed(command)))
    return json.loads(record.read_text()) | json.loads((out / "metrics.json").read_text())


def runs_of(name: str, out: Path, seeds: int | None = None) -> dict[Path, dict[str, Any]]:
    """What was measured of the case `name`, by the folder of each seed."""
    folders = [out / f"{name}-{seed}" for seed in range(seeds or CASES[name].seeds)]
    return {folder: measure(CASES[name].flags, seed, folder) for seed, folder in enumerate(folders)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="CASE", help=f"names or patterns: {', '.join(CASES)}")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="where the runs are kept")
    parser.add_argument("--seeds", type=int, help="how many, from 0 (default: the case's own number)")
    options, verdicts = parser.parse_args(), Verdicts()
    for pattern in options.cases:
        if not any(fnmatch(name, pattern) for name in CASES):
            parser.error(f"no case is called {pattern}")
    for name in (name for pattern in options.cases for name in CASES if fnmatch(name, pattern)):
        case, folders = CASES[name], runs_of(name, options.out, options.seeds)
        runs = list(folders.values())
        by_seed = ", ".join(f"{100 * run['test']['mrr']:.2f}" for run in runs)
        print(f"{name}: train {case.flags} (test MRR by seed: {by_seed})\n  {runs[0]['protocol']}")
        verdicts.report("validation MRR", 100 * fmean(run["valid"]["mrr"] for run in runs), None)
        for metric in ("mrr", "hits@1", "hits@3", "hits@10"):
            mean = 100 * fmean(run["test"][metric] for run in runs)
            verdicts.report(f"test {metric}", mean, case.mrr if metric == "mrr" else None)
        if case.multi_step_mrr:
            results = (tkgrl.load_run(out).evaluate(history="multi-step") for out in folders)
            mean = 100 * fmean(result["test"]["mrr"] for result in results)
            verdicts.report("multi-step test mrr", mean, case.multi_step_mrr)
        verdicts.report("seconds, slowest seed", max(run["seconds"] for run in runs), case.seconds)
        verdicts.report("peak memory, GB", max(run["gigabytes"] for run in runs), case.gigabytes)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
