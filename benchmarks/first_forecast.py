"""PathSum's whole commands: beside an earlier commit's default, and from a new table to its forecast."""

import argparse
import csv
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.accuracy import timed
from benchmarks.scale import synthetic_facts
from benchmarks.targets import Target, Verdicts

_ROOT, _ROWS = Path(__file__).parents[1], 100_000


def _seconds(source: Path, *arguments: object) -> float:
    with chdir(source):  # `python -m` takes the package from there.
        return timed([sys.executable, "-m", "tkgrl", *map(str, arguments)])["seconds"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", help="without one, only the table is timed")
    commit, verdicts = parser.parse_args().commit, Verdicts()
    os.environ.pop("PYTHONPATH", None)
    with TemporaryDirectory() as scratch:
        table, old = Path(scratch, "events.csv"), Path(scratch, "old")
        with table.open("w", newline="") as file:
            rows = ((f"e{s}", f"r{r}", f"e{o}", t) for s, r, o, t in synthetic_facts(_ROWS, 10_000).tolist())
            csv.writer(file).writerows([("subject", "relation", "object", "time"), *rows])
        _, *times = (_seconds(_ROOT, "explain", table, "--subject=e0", "--relation=r0") for _ in range(4))
        verdicts.report(
            f"{_ROWS:,} synthetic rows to a forecast, s", median(times), Target(30, 5, lower=True)
        )
        if commit is None:
            return verdicts.exit_status
        old.mkdir()
        archive = subprocess.run(
            ["git", "archive", commit], cwd=_ROOT, check=True, capture_output=True
        ).stdout
        subprocess.run(["tar", "-x"], cwd=old, check=True, input=archive)
        for source in (old, _ROOT):  # To compile the kernels.
            _seconds(source, "train", "--epochs=1", "--out", Path(scratch, f"warm-{source.name}"))
        train = ("train", "--dataset=icews14", "--out")
        before = _seconds(old, *train, Path(scratch, "before"))
        verdicts.report(f"the default at {commit}, s", before, None)
        for name, flags, target in (
            ("zero-shot", ["--epochs=0"], Target(15, 5, lower=True)),
            ("default", [], Target(60, lower=True)),
        ):
            seconds = _seconds(_ROOT, *train, Path(scratch, name), *flags)
            verdicts.report(f"{name}: {seconds:.0f} s, in % of that", 100 * seconds / before, target)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
