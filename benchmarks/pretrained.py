"""PathSum zero-shot, trained from the shipped weights and from random ones. It runs what its ledger lacks.

python -m benchmarks.pretrained zero-shot default --data icews14 yago enron.csv.gz
python -m benchmarks.pretrained zero-shot default random --data icews14 --facts 500 2000 --plot FILE
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import tkgrl
from benchmarks.ledger import Ledger

LEDGER = Ledger("pretrained")
CASES: dict[str, dict[str, Any]] = {
    "zero-shot": {"epochs": 0},
    "default": {},
    "random": {"start": "random"},
    "recurrency": {"agent": "recurrency"},
}
# Their times are seconds since each began.
_READING = {"enron": {"date_format": "%s"}, "copenhagen-messages": {"date_format": "%s"}}


def read(source: str) -> tkgrl.Dataset:
    return tkgrl.load_dataset(source, **_READING.get(Path(source).name.partition(".")[0], {}))


def plot(name: str, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for marker, case in zip("osD^", CASES, strict=True):
        if points := sorted(
            (int(row["facts"]), float(row["test_mrr"])) for row in LEDGER.rows(data=name, case=case)
        ):
            axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, linewidth=1, label=case)
    axes.set(
        xscale="log",
        xlabel="Training facts: the latest before validation",
        ylabel="Test MRR",
        title=f"PathSum on {name}",
    )
    axes.legend(frameon=False)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument(
        "--data", nargs="+", default=["icews14"], help="benchmarks, or tables with the usual header"
    )
    parser.add_argument(
        "--facts", nargs="+", type=int, default=[0], help="training facts to keep (default: all)"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    for source in options.data:
        name = Path(source).name.partition(".")[0]
        whole = read(source)
        for facts, case, seed in product(options.facts, options.cases, options.seeds):
            data = replace(whole, train=whole.train[-facts:])
            key = {"data": name, "facts": len(data.train), "case": case, "seed": seed}
            if LEDGER.rows(**key):
                continue
            with tempfile.TemporaryDirectory() as out:
                started = time.perf_counter()
                run = tkgrl.fit(
                    dataset=data, out=out, seed=seed, progress=False, baselines=False, **CASES[case]
                )
                LEDGER.add(key, run.metrics, seconds=round(time.perf_counter() - started))
        if options.plot:
            plot(name, options.plot)


if __name__ == "__main__":
    main()
