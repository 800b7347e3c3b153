"""Time and memory of loading synthetic event tables of one and ten million rows. Needs Linux or macOS."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.accuracy import timed
from benchmarks.targets import Target, Verdicts

_WRITE = """
import duckdb, sys
duckdb.execute(f'''COPY (
    SELECT 'Actor ' || hash(i, 1) % 50000 AS subject, 'Kind ' || hash(i, 2) % 200 AS relation,
           'Actor ' || hash(i, 3) % 50000 AS object, {sys.argv[3]} AS time, 'a remark' AS note
    FROM range({sys.argv[2]}) numbers(i)) TO '{sys.argv[1]}'
''')
"""
_DAYS = "DATE '2010-01-01' + (hash(i, 4) % 3650)::INTEGER"
_SECONDS = "TIMESTAMP '2010-01-01' + to_seconds(hash(i, 4) % 315000000)"


def load(name: str, rows: int, times: str) -> dict[str, float]:
    """The whole process, imports included. The file is written by another, whose memory must not count."""
    with TemporaryDirectory() as folder:
        path = str(Path(folder, name))
        subprocess.run(
            [sys.executable, "-c", _WRITE, path, str(rows), times], check=True, stdout=subprocess.DEVNULL
        )
        return timed([sys.executable, "-c", "import sys, tkgrl; tkgrl.load_dataset(sys.argv[1])", path])


def main() -> int:
    verdicts, within = Verdicts(), Target(5, lower=True)
    small, large = (load("events.csv", rows, _DAYS) for rows in (10**6, 10**7))
    for unit in ("seconds", "gigabytes"):
        verdicts.report(f"a million rows of CSV, {unit}", small[unit], within if unit == "seconds" else None)
        verdicts.report(f"ten million, {unit}", large[unit], None)
        verdicts.report("ratio", large[unit] / small[unit], Target(12, lower=True))
    for label, name, times in (
        ("gzipped", "events.csv.gz", _DAYS),
        ("as Parquet", "events.parquet", _DAYS),
        ("each at its own second", "events.csv", _SECONDS),
    ):
        verdicts.report(f"a million rows {label}, seconds", load(name, 10**6, times)["seconds"], within)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
