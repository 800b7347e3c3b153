"""Time training and evaluation on a CUDA card and on the CPU, in turns. Run it on a quiet machine.

OMP_NUM_THREADS=2 python -m benchmarks.devices
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

import tkgrl
from benchmarks.ledger import device_name
from tkgrl._utils.devices import Device
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.extend import Context, Phase
from tkgrl.registry import forecaster_class

# Beside the defaults. PathSum would otherwise prepare far more examples than its review then learns from.
SETTINGS: dict[str, dict[str, Any]] = {"pathsum": {"review_queries": 30_000}, "titer": {}, "regcn": {}}


def shortened(agent: str, updates: int) -> type[tkgrl.Forecaster]:
    """The class of `agent`, with each phase cut to the first `updates` of one epoch."""
    whole: Any = forecaster_class(agent)

    def cut(phase: Phase) -> Phase:
        return replace(phase, epochs=1, run_epoch=lambda *given: islice(phase.run_epoch(*given), updates))

    class Shortened(whole):
        def phases(self, context: Context) -> list[Phase]:
            return list(map(cut, super().phases(context)))

    return Shortened


def measured(agent: str, data: tkgrl.Dataset, device: Device, updates: int) -> str:
    """A row of the table. Each timed step ends by reading numbers back, so none leaves the card at work."""
    barely_ranked = replace(data, valid=data.valid[:50], test=data.test[:50])
    given: dict[str, Any] = {"progress": False, "baselines": False} | SETTINGS[agent]
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    with tempfile.TemporaryDirectory() as out:
        run = tkgrl.fit(shortened(agent, updates), barely_ranked, out=out, device=device, **given)
        training = run.metrics["train_seconds"]
    evaluator, started = Evaluator(data, "test"), time.perf_counter()
    mrr = evaluator.metrics(run.model.log_probabilities)["mrr"]
    figures = f"{training:.2f} | {time.perf_counter() - started:.2f} | {100 * mrr:.2f}"
    peak = f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if device == "cuda" else ""
    return f"| `{agent}` | {device_name(run.model.device)} | {figures} | {peak} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="icews14")
    parser.add_argument("--agents", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--devices", nargs="+", choices=("cuda", "cpu"), default=["cuda", "cpu"])
    parser.add_argument("--updates", type=int, default=100, help="of each phase, at most an epoch's")
    options = parser.parse_args()
    data, demo = tkgrl.load_dataset(options.dataset), tkgrl.load_dataset("demo")
    print(f"{data.name}, torch {torch.__version__}, {torch.get_num_threads()} thread(s)\n")
    print("| Model | Device | Training, s | Ranking the test split, s | Test MRR | Card GB |")
    print("|---" * 6 + "|")
    for agent in options.agents:
        for device in options.devices:
            measured(agent, demo, device, 3)  # Compiles kernels, and starts the card.
            print(measured(agent, data, device, options.updates), flush=True)


if __name__ == "__main__":
    main()
