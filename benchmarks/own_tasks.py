"""HIP, Know-Evolve and FTAG on icews14, each on the task that it was made for, and PathSum on those tasks."""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import tkgrl
from benchmarks.accuracy import measure, runs_of
from tkgrl.evaluation.report import metrics_table

_ASSIGNMENTS = 5


def multi_step(out: Path) -> None:
    [folder] = runs_of("hip-icews14", out)
    for label, changes in (("with the rollout", {}), ("without it", {"rollout_steps": 0})):
        run = tkgrl.load_run(folder)
        run.model.config = replace(run.model.config, **changes)
        result = run.evaluate("valid", history="multi-step") | run.evaluate("test", history="multi-step")
        print(f"HIP {label}\n{metrics_table(result, in_parts=False)}\n")


def time(out: Path) -> None:
    [trained], untrained = runs_of("know-evolve-icews14", out), out / "know-evolve-untrained-0"
    measure("--config know-evolve-icews14 --epochs 0 --no-copying-start", 0, untrained)
    for label, folder in (("trained", trained), ("untrained", untrained)):
        result = tkgrl.load_run(folder).evaluate(task="time")
        print(f"Know-Evolve, {label}\n{metrics_table(result, in_parts=False)}\n")


def one_shot(out: Path, model: str = "ftag") -> None:
    runs = [
        measure(f"--config {model}-one-shot --assignment {number}", 0, out / f"{model}-one-shot-{number}")
        for number in range(_ASSIGNMENTS)
    ]
    print(f"{model} over {_ASSIGNMENTS} assignments, the first under {runs[0]['protocol']}")
    print(f"  test queries: {[run['test']['queries'] for run in runs]}")
    print(
        f"  slowest: {max(run['seconds'] for run in runs):.0f} s, {max(r['gigabytes'] for r in runs):.2f} GB"
    )
    for name in ("model", "swapped_support", "recent_partners"):
        parts = [run["test"] if name == "model" else run["test"][name] for run in runs]
        for metric in ("mrr", "mrr_by_relation", "hits@1", "hits@10"):
            values = [100 * part[metric] for part in parts]
            each = ", ".join(f"{value:.2f}" for value in values)
            print(f"  {name:<16} {metric:<16} {fmean(values):6.2f} ± {stdev(values):.2f}  ({each})")


def pathsum(out: Path) -> None:
    [folder] = runs_of("pathsum-icews14", out, seeds=1)
    for task in ("relation", "time"):
        print(
            f"PathSum, {task}\n{metrics_table(tkgrl.load_run(folder).evaluate(task=task), in_parts=False)}\n"
        )
    one_shot(out, "pathsum")


def main() -> None:
    tasks = {"multi-step": multi_step, "time": time, "one-shot": one_shot, "pathsum": pathsum}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="where the runs are kept")
    options = parser.parse_args()
    tasks[options.task](options.out)


if __name__ == "__main__":
    main()
