"""The whole `train` command of PathSum on icews14, in turns with another way to run it.

python -m benchmarks.whole_train against COMMIT      beside that commit, on all cores
python -m benchmarks.whole_train processes           two processes against one, with a thread each

Each round has a seed of its own, and each command starts with an empty cache.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.against import ROOT, export
from benchmarks.targets import Target, Verdicts

_TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")


class Way(NamedTuple):
    label: str
    source: Path = ROOT
    launcher: tuple[str, ...] = ()
    threads: int | None = None

    def train(self, *flags: str) -> dict[str, float]:
        with TemporaryDirectory() as scratch:
            variables = {
                "PYTHONPATH": str(self.source),
                "TKGRL_CACHE": scratch,
                "PYTHONDONTWRITEBYTECODE": "",
            }
            variables |= {"OMP_NUM_THREADS": str(self.threads)} if self.threads else {}
            command = [sys.executable, *self.launcher, "-m", "tkgrl.train", "--out=run", "--json", *flags]
            started = time.perf_counter()
            done = subprocess.run(
                command, cwd=scratch, env=os.environ | variables, capture_output=True, check=True
            )
            seconds, metrics = time.perf_counter() - started, json.loads(done.stdout)
        mrrs = {f"{split} MRR": 100 * metrics[split]["mrr"] for split in ("valid", "test")}
        return {"seconds": seconds, "seconds of updates": metrics["train_seconds"], **mrrs}


def in_turns(ways: list[Way], rounds: int, verdicts: Verdicts) -> dict[str, float]:
    """Print what each of two `ways` gives, and return the median of the first's times over the second's."""
    results: dict[Way, list[dict[str, float]]] = {way: [] for way in ways}
    for way in ways:
        way.train("--epochs=1", "--no-baselines")  # On the demo, to compile the kernels.
    for seed in range(rounds):
        for way in reversed(ways) if seed % 2 else ways:
            results[way].append(way.train("--dataset=icews14", f"--seed={seed}"))
            print(way.label, results[way][-1], file=sys.stderr, flush=True)
    for way, own in results.items():
        for figure in own[0]:
            middle = mean if "MRR" in figure else median
            verdicts.report(f"{way.label}: {figure}", middle(each[figure] for each in own), None)
    pairs = list(zip(*results.values(), strict=True))
    return {key: median(first[key] / second[key] for first, second in pairs) for key in pairs[0][0]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comparison", choices=("against", "processes"))
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--rounds", type=int, default=3)
    options, verdicts = parser.parse_args(), Verdicts()
    if options.comparison == "processes":
        ways = [Way("one", threads=1), Way("two", launcher=_TORCHRUN, threads=1)]
        ratios = in_turns(ways, options.rounds, verdicts)
        verdicts.report("two, times as fast in their updates", ratios["seconds of updates"], None)
        verdicts.report("two, times as fast", ratios["seconds"], Target(1.6, 1.9))
        return verdicts.exit_status
    with TemporaryDirectory() as folder:
        export(options.commit, Path(folder))
        ratios = in_turns([Way("this"), Way(options.commit, Path(folder))], options.rounds, verdicts)
    verdicts.report(f"as a share of {options.commit}", ratios["seconds"], Target(0.6, 0.25, lower=True))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
