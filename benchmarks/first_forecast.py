"""Time the whole command that takes a new, synthetic table to its first explained forecast."""

import csv
import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.accuracy import timed
from benchmarks.scale import synthetic_facts
from benchmarks.targets import Target, Verdicts

_ROWS = 100_000
_ENTITIES = 10_000
_ROUNDS = 3


def write_table(path: Path, rows: int = _ROWS, entities: int = _ENTITIES) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["subject", "relation", "object", "time"])
        for subject, relation, answer, step in synthetic_facts(rows, entities).tolist():
            writer.writerow([f"e{subject}", f"r{relation}", f"e{answer}", step])


def main() -> int:
    with TemporaryDirectory() as scratch:
        os.environ["TKGRL_CACHE_GB"] = "0"  # So that each round is a first question.
        table = Path(scratch, "events.csv")
        write_table(table)
        command = [sys.executable, "-m", "tkgrl", "explain", str(table), "--subject=e0", "--relation=r0"]
        timed(command)  # To compile the kernels.
        seconds = median(timed(command)["seconds"] for _ in range(_ROUNDS))
    verdicts = Verdicts()
    verdicts.report(f"{_ROWS:,} synthetic rows to a forecast, s", seconds, Target(30, 5, lower=True))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
