"""Time training on a busy machine and on an idle one: python -m benchmarks.against_busy ba7520a

Busy: another process keeps one core busy, and default threads are set against one thread.
Idle: default threads here are set against default threads at the commit.
The sides take turns, and a figure is the median of the rounds' ratios. Run it on a quiet machine.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.against import ROOT, Side, export, report_ratio, take_turns
from benchmarks.targets import Target, Verdicts

JOBS = {
    "fit_titer": "fit, TITer",
    "fit_pathsum": "fit, PathSum",
    "fit_cygnet": "fit, CyGNet",
    "train_command": "the train command, TITer on the demo",
}
_BUSY, _IDLE = Target(1.25, lower=True), Target(1.1, lower=True)


@contextmanager
def one_core_busy() -> Iterator[None]:
    """The busy process also ends if this one is killed."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--dataset", default="icews14")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--scratch", type=Path, help="a folder that keeps compiled kernels for the next time")
    options, verdicts = parser.parse_args(), Verdicts()
    if os.environ.get("OMP_NUM_THREADS"):
        raise SystemExit("This measures the default number of threads. Unset OMP_NUM_THREADS.")
    with TemporaryDirectory() as temporary:
        folder = options.scratch or Path(temporary)
        export(options.commit, folder / "source")
        ours = Side(ROOT, folder / "ours", options.dataset)
        one_thread = Side(ROOT, folder / "ours", options.dataset, OMP_NUM_THREADS="1")
        theirs = Side(folder / "source", folder / "theirs", options.dataset)
        for job in options.jobs:
            print(JOBS[job])
            for side in (ours, one_thread, theirs):
                side.seconds(job)  # To warm up.
            with one_core_busy():
                times = take_turns(job, ours, one_thread, options.rounds)
            report_ratio(verdicts, "busy, against one thread", *times, _BUSY)
            times = take_turns(job, ours, theirs, options.rounds)
            report_ratio(verdicts, f"idle, against {options.commit}", *times, _IDLE)
        for side in (ours, one_thread, theirs):
            side.close()
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
