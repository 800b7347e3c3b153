"""Time `train --agent titer --dataset icews14` from the command to the end of its first batch."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.targets import Target, Verdicts

_STOP_AFTER_ONE_UPDATE = """
import os, sys, tkgrl.train
from tkgrl.fitting.optimiser import Optimiser
step = Optimiser.step
Optimiser.step = lambda *arguments: (step(*arguments), os._exit(77))
tkgrl.train.main(["--agent", "titer", "--dataset", "icews14", "--out", sys.argv[1]])
"""


def seconds_to_first_batch(out: Path, kernel_cache: Path) -> float:
    command = [sys.executable, "-c", _STOP_AFTER_ONE_UPDATE, str(out)]
    started = time.perf_counter()
    if subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": str(kernel_cache)}).returncode != 77:
        raise SystemExit("Training ended before its first update.")
    return time.perf_counter() - started


def main() -> int:
    with TemporaryDirectory() as folder:
        first, *later = (
            seconds_to_first_batch(Path(folder, str(i)), Path(folder, "cache")) for i in range(4)
        )
    verdicts, target = Verdicts(), Target(15, 5, lower=True)
    verdicts.report("seconds, first run (compiles the kernels)", first, target)
    verdicts.report("seconds, median of three later runs", median(later), target)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
