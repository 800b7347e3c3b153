"""TITer's policy under each algorithm. It trains what `algorithms.csv` lacks, and prints the table.

python -m benchmarks.algorithms icews14 --seeds 0 1 2 --plot docs/algorithms.png
"""

import argparse
import json
import math
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tkgrl
from benchmarks.ledger import WALK, Ledger
from benchmarks.targets import Target, Verdicts
from tkgrl.algorithms.base import algorithm_class
from tkgrl.data.columns import OBJECT
from tkgrl.extend import Floats, Ints
from tkgrl.registry import ALGORITHMS

LEDGER = Ledger("algorithms")
_POINTS = 4  # Validations in a run.


def fine_for_a_miss(facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
    return np.where(entity == facts[:, OBJECT], 1.0, -0.1)


# The defaults of the others take about five minutes on icews14, and log-reward gets as long.
CASES: dict[str, dict[str, dict[str, Any]]] = {
    "icews14": {name: {"algorithm": name} for name in ALGORITHMS}
    | {"log-reward": {"algorithm": "log-reward", "epochs": 8}},
    "demo": {name: {"algorithm": name} for name in ALGORITHMS}
    | {"ppo, fined": {"algorithm": "ppo", "reward": fine_for_a_miss}},
}
BEST = "grpo, scaled by the mean"  # The best of the four on validation, given up to 15 minutes.
CASES["icews14"][BEST] = {"algorithm": "grpo", "group_scale": "mean", "rollouts": 32, "entropy_bonus": 0.01}
TARGETS = {
    BEST: (Target(43, 46), Target(900, lower=True)),
    "icews14": (Target(39, 44), Target(300, lower=True)),
    "demo": (Target(45, 52), Target(120, lower=True)),
}


def train(dataset: str, case: str, seed: int) -> None:
    settings = CASES[dataset][case]
    epochs = settings.get("epochs") or algorithm_class(settings["algorithm"], {}).defaults.get(
        "epochs", _POINTS
    )
    given = {"seed": seed, "validate_every": math.ceil(epochs / _POINTS), "patience": 0} | WALK | settings
    with tempfile.TemporaryDirectory() as out:
        run = tkgrl.fit("titer", dataset, out=out, progress=False, baselines=False, **given)
        events = EventAccumulator(str(run.path / "environment_steps")).Reload()
        points = zip(events.Scalars("valid/train_seconds"), events.Scalars("valid/mrr"), strict=True)
        curve = [[round(time.value), mrr.step, round(100 * mrr.value, 2)] for time, mrr in points]
        LEDGER.add({"dataset": dataset, "case": case, "seed": seed}, run.metrics, curve=json.dumps(curve))


def markdown() -> str:
    lines = [
        "| Data | Algorithm | Seeds | Valid MRR | **Test MRR** | By seed | Training | Environment steps |",
        "|---" * 8 + "|",
    ]
    for dataset, cases in CASES.items():
        for case in cases:
            if rows := LEDGER.rows(dataset=dataset, case=case):
                valid, test, seconds = (
                    fmean(float(row[key]) for row in rows)
                    for key in ("valid_mrr", "test_mrr", "train_seconds")
                )
                each, steps = ", ".join(row["test_mrr"] for row in rows), json.loads(rows[0]["curve"])[-1][1]
                figures = f"{valid:.2f} | **{test:.2f}** | {each} | {seconds:.0f} s | {steps / 1e6:.1f} M"
                lines.append(f"| `{dataset}` | {case} | {len(rows)} | {figures} |")
    return "\n".join(lines)


def plot(dataset: str, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    by_time, by_steps = figure.subplots(1, 2, sharey=True)
    for number, case in enumerate(CASES[dataset]):
        for place, row in enumerate(LEDGER.rows(dataset=dataset, case=case)):
            seconds, steps, mrr = np.array(json.loads(row["curve"])).T
            style: dict[str, Any] = {
                "color": f"C{number}",
                "marker": "osD^v<"[number],
                "markersize": 4,
                "linewidth": 1,
            }
            by_time.plot(seconds, mrr, label=None if place else case, **style)
            by_steps.plot(steps, mrr, **style)
    by_time.set(xlabel="Seconds of training", ylabel="Validation MRR", xlim=(0, None))
    by_steps.set(xlabel="Environment steps", xscale="log")
    figure.legend(loc="outside right center", frameon=False)
    figure.suptitle(f"TITer's policy on {dataset}: a line for each seed")
    for axes in (by_time, by_steps):
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=CASES)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0])
    parser.add_argument("--plot", type=Path)
    options, verdicts = parser.parse_args(), Verdicts()
    for seed in options.seeds:
        for case in options.cases or CASES[options.dataset]:
            if not LEDGER.rows(dataset=options.dataset, case=case, seed=seed):
                train(options.dataset, case, seed)
    print(markdown())
    for case in CASES[options.dataset]:
        mrr, seconds = TARGETS.get(case, TARGETS[options.dataset])
        if rows := LEDGER.rows(dataset=options.dataset, case=case):
            verdicts.report(f"{case}: test MRR", fmean(float(row["test_mrr"]) for row in rows), mrr)
            verdicts.report(
                f"{case}: seconds, slowest seed", max(float(row["train_seconds"]) for row in rows), seconds
            )
    if options.plot:
        plot(options.dataset, options.plot)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
