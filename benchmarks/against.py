"""Time this checkout beside any commit, in one run: python -m benchmarks.against ba7520a

Each side is a process of its own that uses only the public API. They take turns, so that a drift of the
machine's speed falls on both alike. A figure is the median, over the rounds, of this checkout's time
divided by the commit's. Run it on a quiet machine.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.targets import Target, Verdicts

ROOT = Path(__file__).parent.parent
JOBS = {
    "train_titer": "TITer, an epoch on 15,000 facts",
    "train_pathsum": "PathSum, a short epoch of each phase",
    "beam_search": "TITer's beam search, 1,000 queries",
    "explain_titer": "TITer, 50 warm explains",
    "explain_pathsum": "PathSum, 50 warm explains",
    "explain_command": "the explain command, kernels cached",
}
_WITHIN = Target(1.1, lower=True)


class Side:
    """A running `against_worker.py` that imports tkgrl from `source`."""

    def __init__(self, source: Path, scratch: Path, dataset: str, **variables: str) -> None:
        worker = Path(__file__).with_name("against_worker.py")
        environment = os.environ | variables | {"PYTHONPATH": str(source)}
        environment["NUMBA_CACHE_DIR"] = str(scratch / "kernels")
        environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, str(worker), str(source), str(scratch), dataset]
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def seconds(self, job: str) -> float:
        assert self._process.stdin
        assert self._process.stdout
        print(job, file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"The job {job} failed.")
        return float(line)

    def close(self) -> None:
        self._process.communicate()


def export(commit: str, folder: Path) -> None:
    archive = subprocess.run(
        ["git", "archive", commit, "tkgrl"], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


def take_turns(job: str, first: Side, second: Side, rounds: int) -> tuple[list[float], list[float]]:
    """The seconds of each side in each round. They alternate in going first."""
    times: dict[Side, list[float]] = {first: [], second: []}
    for number in range(rounds):
        for side in (second, first) if number % 2 else (first, second):
            times[side].append(side.seconds(job))
    return times[first], times[second]


def report_ratio(
    verdicts: Verdicts, label: str, ours: list[float], theirs: list[float], target: Target
) -> None:
    ratios = [new / old for new, old in zip(ours, theirs, strict=True)]
    print(f"  {label}: {median(ours):.3f} s and {median(theirs):.3f} s")
    verdicts.report(f"ratio (from {min(ratios):.2f} to {max(ratios):.2f})", median(ratios), target)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--dataset", default="icews14")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options, verdicts = parser.parse_args(), Verdicts()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        export(options.commit, folder / "source")
        ours, theirs = (
            Side(ROOT, folder / "ours", options.dataset),
            Side(folder / "source", folder / "theirs", options.dataset),
        )
        for job in options.jobs:
            print(JOBS[job])
            take_turns(job, ours, theirs, 1)  # To warm up.
            times = take_turns(job, ours, theirs, options.rounds)
            report_ratio(verdicts, f"against {options.commit}", *times, _WITHIN)
        ours.close()
        theirs.close()
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
