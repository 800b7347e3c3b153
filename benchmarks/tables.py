"""Time and memory of loading synthetic event tables, beside any commit. Needs Linux or macOS.

python -m benchmarks.tables --against ba7520a
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.accuracy import timed
from benchmarks.against import ROOT, export
from benchmarks.targets import Target, Verdicts

_WRITE = "import duckdb, sys; duckdb.execute(sys.argv[1])"
_LOAD = "import sys; sys.path.insert(0, sys.argv[1]); import tkgrl; tkgrl.load_dataset(sys.argv[2], {})"
_ENDS = "hash(i, 1) % 50000 AS subject, hash(i, 3) % 50000 AS object"
_NAMES = (
    "'Actor ' || hash(i, 1) % 50000 AS subject, 'Kind ' || hash(i, 2) % 200 AS relation, "
    "'Actor ' || hash(i, 3) % 50000 AS object"
)
_DAY = "DATE '2010-01-01' + (hash(i, 4) % 3650)::INTEGER"
_SECOND = "TIMESTAMP '2010-01-01' + to_seconds(hash(i, 4) % 315000000)"
# One row in 400 each: no time, a word for a time, a cell too few and a cell too many.
_BAD_END = (
    f"CASE i % 400 WHEN 1 THEN ',a' WHEN 2 THEN 'unknown,a' WHEN 3 THEN ({_DAY})::VARCHAR "
    f"WHEN 4 THEN ({_DAY}) || ',a,remark' ELSE ({_DAY}) || ',a remark' END"
)


class Shape(NamedTuple):
    columns: str
    file: str = "events.csv"
    written: str = ""
    options: str = ""


CLEAN = Shape(f"{_NAMES}, {_DAY} AS time, 'a remark' AS note")
AS_FAST = {
    "an edge list": Shape(f"{_ENDS}, epoch({_DAY})::BIGINT", written="(HEADER false, DELIMITER ' ')"),
    "1% bad rows": Shape(
        f'{_NAMES}, {_BAD_END} AS "time,note"', written="(QUOTE '')", options="skip_bad_rows=True"
    ),
}
OTHERS = {
    "gzipped": CLEAN._replace(file="events.csv.gz"),
    "as Parquet": CLEAN._replace(file="events.parquet"),
    "each at its own second": Shape(f"{_NAMES}, {_SECOND} AS time, 'a remark' AS note"),
}


def loads(cases: list[tuple[Path, Shape]], rows: int, rounds: int, scratch: Path) -> list[dict[str, float]]:
    """For each package and shape, the median of `rounds` in turn: whole processes, imports included."""
    files = {shape: scratch / f"{number}-{shape.file}" for number, (_, shape) in enumerate(cases)}
    for shape, file in files.items():  # By another process, whose memory must not count.
        copy = f"COPY (SELECT {shape.columns} FROM range({rows}) numbers(i)) TO '{file}' {shape.written}"
        subprocess.run([sys.executable, "-c", _WRITE, copy], check=True, stdout=subprocess.DEVNULL)
    commands = [
        [sys.executable, "-W", "ignore", "-c", _LOAD.format(shape.options), str(package), str(files[shape])]
        for package, shape in cases
    ]
    results = zip(*([timed(command) for command in commands] for _ in range(rounds)), strict=True)
    return [{unit: median(one[unit] for one in own) for unit in ("seconds", "gigabytes")} for own in results]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", default="HEAD")
    parser.add_argument("--rounds", type=int, default=3)
    options, verdicts, clean = parser.parse_args(), Verdicts(), []
    with TemporaryDirectory() as folder:
        export(options.against, source := Path(folder, "source"))
        for rows in (10**6, 10**7):
            shapes = AS_FAST | (OTHERS if rows == 10**6 else {})
            cases = [(ROOT, CLEAN), (source, CLEAN), *((ROOT, shape) for shape in shapes.values())]
            ours, theirs, *others = loads(cases, rows, options.rounds, Path(folder))
            print(f"{rows:,} rows")
            for unit in ours:
                verdicts.report(
                    f"CSV, {unit}",
                    ours[unit],
                    Target(5, lower=True) if (unit, rows) == ("seconds", 10**6) else None,
                )
                verdicts.report(
                    f"against {options.against}", ours[unit] / theirs[unit], Target(1, lower=True)
                )
            for label, other in zip(shapes, others, strict=True):
                target = Target(1.5, lower=True) if label in AS_FAST else None
                verdicts.report(f"{label}, times as long", other["seconds"] / ours["seconds"], target)
            clean.append(ours)
    for unit in clean[0]:
        verdicts.report(
            f"ten million over one, {unit}", clean[1][unit] / clean[0][unit], Target(12, lower=True)
        )
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
