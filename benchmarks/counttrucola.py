"""Time PathSum beside CountTRuCoLa, from the data to the validation and test MRR. Needs Linux or macOS.

Give it your own checkout of JuliaGast/counttrucola, with its datasets already downloaded, and a Python that
has its requirements. That checkout's code is executed. It keeps its own settings, which use one processor.
So PathSum gets one thread too, and both are measured in the processor's seconds.

The peer runs once, and is stopped after 30 minutes. What `counttrucola.csv` already has is not run again.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from benchmarks.ledger import Ledger
from benchmarks.targets import Target, Verdicts

LEDGER = Ledger("counttrucola")
_MOST_SECONDS = 30 * 60
_SEEDS = 3


def on_one_thread(command: list[str], folder: Path) -> tuple[str, float]:
    """What `command` printed, and its processor's seconds. It is stopped if those pass the limit."""
    with TemporaryFile("w+", encoding="utf-8") as printed:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1", "TKGRL_CACHE_GB": "0"},
            stdout=printed,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (_MOST_SECONDS + 1,) * 2),
        )
        _, status, usage = os.wait4(process.pid, 0)
        printed.seek(0)
        seconds = usage.ru_utime + usage.ru_stime
        if status and seconds < _MOST_SECONDS:
            raise SystemExit(f"Failed: {' '.join(command)}")
        return printed.read(), seconds


def run_peer(checkout: Path, python: str, dataset: str) -> dict[str, Any]:
    command = [python, "-u", "rule_based/main.py", "--params", f"DATASET_NAME=tkgl-{dataset}"]
    printed, seconds = on_one_thread(command, checkout)
    test_mrr = re.search(r"mean mrr:?\s+([\d.]+)", printed, re.IGNORECASE)  # It ranks the test split first.
    return {"test_mrr": f"{100 * float(test_mrr[1]):.2f}" if test_mrr else "", "seconds": round(seconds)}


def run_pathsum(dataset: str, seed: int) -> dict[str, Any]:
    with TemporaryDirectory() as out:
        flags = [f"--dataset={dataset}", f"--seed={seed}", f"--out={out}", "--json"]
        printed, seconds = on_one_thread([sys.executable, "-m", "tkgrl.train", *flags], Path.cwd())
    return {"test_mrr": f"{100 * json.loads(printed)['test']['mrr']:.2f}", "seconds": round(seconds)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the one that runs the peer")
    parser.add_argument("--datasets", nargs="+", default=["icews14", "yago"])
    options, verdicts = parser.parse_args(), Verdicts()
    for dataset in options.datasets:
        if not LEDGER.rows(**(case := {"data": dataset, "model": "counttrucola", "seed": 0})):
            LEDGER.add_row(case | run_peer(options.checkout, options.python, dataset))
    for dataset in options.datasets:
        for seed in range(_SEEDS):
            if not LEDGER.rows(**(case := {"data": dataset, "model": "pathsum", "seed": seed})):
                LEDGER.add_row(case | run_pathsum(dataset, seed))
        [theirs], ours = (LEDGER.rows(data=dataset, model=model) for model in ("counttrucola", "pathsum"))
        stopped = float(theirs["seconds"]) >= _MOST_SECONDS
        print(dataset)
        ratio = float(theirs["seconds"]) / median(float(row["seconds"]) for row in ours)
        verdicts.report(f"times as fast{', at least' if stopped else ''}", ratio, Target(3, 20))
        if theirs["test_mrr"]:
            lead = mean(float(row["test_mrr"]) for row in ours) - float(theirs["test_mrr"])
            verdicts.report("lead in test MRR", lead, Target(0))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
