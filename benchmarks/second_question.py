"""Two `explain` commands on a synthetic table of a million rows, the first with an empty cache."""

import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.accuracy import timed
from benchmarks.first_forecast import write_table
from benchmarks.targets import Target, Verdicts

_ROWS, _ENTITIES, _ROUNDS = 10**6, 50_000, 3


def main() -> int:
    rounds, verdicts = [], Verdicts()
    with TemporaryDirectory() as scratch:
        write_table(small := Path(scratch, "small.csv"), 20_000, 1_000)
        write_table(table := Path(scratch, "events.csv"), _ROWS, _ENTITIES)

        def asked(file: Path, number: int) -> dict[str, float]:
            question = [f"--subject=e{number}", f"--relation=r{number}"]  # The busiest of each.
            return timed([sys.executable, "-m", "tkgrl", "explain", str(file), *question])

        for number in range(_ROUNDS):
            os.environ["TKGRL_CACHE"] = str(cache := Path(scratch, f"cache-{number}"))
            if not number:
                asked(small, 0)  # To compile the kernels.
            rounds.append((asked(table, 0), asked(table, 1)))
        size = sum(file.stat().st_size for file in cache.rglob("*") if file.is_file())
    for label, usages in zip(("first", "second"), zip(*rounds, strict=True), strict=True):
        for unit in ("seconds", "gigabytes"):
            verdicts.report(f"the {label} question, {unit}", median(usage[unit] for usage in usages), None)
    verdicts.report("the cache, gigabytes", size / 1e9, None)
    share = median(second["seconds"] / first["seconds"] for first, second in rounds)
    verdicts.report("the second, as a share of the first", share, Target(0.3, 0.1, lower=True))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
