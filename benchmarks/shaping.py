"""When Dirichlet shaping helps TITer. It trains what `shaping.csv` lacks, and prints the table.

OMP_NUM_THREADS=1 python -m benchmarks.shaping icews14-sample yago-sample --epochs 1 6
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product, starmap
from statistics import fmean
from typing import Any, NamedTuple, get_args

import torch

import tkgrl
from benchmarks.ledger import WALK, Ledger, device_name
from tkgrl._utils.devices import Device
from tkgrl.data.dataset import SPLITS
from tkgrl.registry import ALGORITHMS

LEDGER = Ledger("shaping")


class Case(NamedTuple):
    dataset: str
    algorithm: str
    epochs: int
    strength: float


def sampled(name: str) -> tkgrl.Dataset:
    """A benchmark, or for `NAME-sample` a small part of it that keeps its gaps in time."""
    data = tkgrl.load_dataset(name.removesuffix("-sample"))
    if name == "icews14-sample":  # The last 20,000 training facts, split again.
        latest = replace(data, train=data.train[-20_000:], valid=data.valid[:0], test=data.test[:0])
        return tkgrl.load_dataset(latest, split="80,10,10")
    if name == "yago-sample":  # The facts of every tenth subject.
        parts: dict[str, Any] = {
            split: data.split(split)[data.split(split)[:, 0] % 10 == 0] for split in SPLITS
        }
        return replace(data, **parts)
    return data


def train(case: Case, seed: int, device: Device) -> None:
    """Add one run to the ledger."""
    chosen: dict[str, Any] = {"shaping": case.strength > 0, "shaping_strength": case.strength}
    chosen |= {"algorithm": case.algorithm, "epochs": case.epochs, "validate_every": case.epochs}
    with tempfile.TemporaryDirectory() as out:
        run = tkgrl.fit(
            "titer",
            sampled(case.dataset),
            out=out,
            seed=seed,
            device=device,
            progress=False,
            baselines=False,
            **chosen | WALK,
        )
        LEDGER.add(case._asdict() | {"seed": seed}, run.metrics, device=device_name(run.model.device))
    torch.cuda.empty_cache()  # Other workers share the card.


def markdown(cases: list[Case]) -> str:
    """Each shaped case beside the unshaped one, over the seeds that both have."""
    lines = [
        "| Data | Algorithm | Epochs | Strength | Valid MRR without | **Gain** | By seed | Gain on test |",
        "|---" * 8 + "|",
    ]
    for case in (case for case in cases if case.strength):
        off, on = (
            {int(row["seed"]): row for row in LEDGER.rows(**each._asdict())}
            for each in (case._replace(strength=0.0), case)
        )
        if seeds := sorted(off.keys() & on.keys()):
            valid, test = (
                [float(on[seed][key]) - float(off[seed][key]) for seed in seeds]
                for key in ("valid_mrr", "test_mrr")
            )
            without = fmean(float(off[seed]["valid_mrr"]) for seed in seeds)
            each = ", ".join(f"{gain:+.2f}" for gain in valid)
            lines.append(
                f"| `{case.dataset}` | {case.algorithm} | {case.epochs} | {case.strength:g} | {without:.2f} "
                f"| **{fmean(valid):+.2f}** | {each} | {fmean(test):+.2f} |"
            )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "datasets", nargs="+", choices=("icews14", "yago", "demo", "icews14-sample", "yago-sample")
    )
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--epochs", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--strengths", nargs="+", type=float, default=[0, 1], help="0 turns it off")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0])
    parser.add_argument("--device", choices=get_args(Device), default="auto")
    parser.add_argument("--workers", type=int, default=1, help="runs at once; set OMP_NUM_THREADS=1 too")
    options = parser.parse_args()
    parts = options.datasets, options.algorithms, options.epochs, map(float, options.strengths)
    cases = list(starmap(Case, product(*parts)))
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(train, case, seed, options.device)
            for seed, case in product(options.seeds, cases)
            if not LEDGER.rows(**case._asdict(), seed=seed)
        ]
    print(markdown(cases))
    for run in runs:
        run.result()


if __name__ == "__main__":
    main()
