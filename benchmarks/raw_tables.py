"""Write clean tables again in the raw shapes in which such data is published, then read and train on each.

python -m benchmarks.raw_tables TABLE.csv.gz... [--train FLAG...]

Each table has the columns subject, relation, object and time. What a shape should give is worked out here,
with the standard library alone.
"""

import argparse
import csv
import gzip
import json
import subprocess
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import tkgrl

Event = tuple[str, str, str, int]  # In seconds, or in the table's own steps.
_BROKEN = ["a,b,c,", "a,b,c,unknown", "a,b", "a,b,c,d,e,1", 'a,"b,c,1']


class Shape(NamedTuple):
    file: str
    lines: list[Any]  # Text as it stands, or cells.
    events: list[Event]
    options: dict[str, Any]
    delimiter: str = ","


def clean_events(path: Path) -> tuple[list[Event], bool]:
    """And whether their times are seconds."""
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        rows = [[cell.strip() for cell in row] for row in csv.reader(file)][1:]
    if "-" in rows[0][3]:
        return [
            (s, r, o, int(datetime.fromisoformat(t).replace(tzinfo=UTC).timestamp())) for s, r, o, t in rows
        ], True
    events = [(s, r, o, int(float(t))) for s, r, o, t in rows]
    return events, max(event[3] for event in events) > 10**6


def shapes(events: list[Event], seconds: bool) -> Iterator[Shape]:
    # Seconds from before 1973, or since a study began, do not look like Unix times.
    plain = seconds and min(event[3] for event in events) < 10**8
    times: dict[str, Any] = {"date_format": "%s"} if plain else {}
    ids: dict[str, str] = {}
    edges = [
        (ids.setdefault(s, str(len(ids))), "links", ids.setdefault(o, str(len(ids))), t)
        for s, _, o, t in events
    ]
    in_order = sorted(edges, key=lambda edge: edge[3])
    yield Shape(
        "edges.txt",
        ["% asym", f"% {len(edges)} 1 1", *((s, o, t) for s, _, o, t in in_order)],
        edges,
        times,
        " ",
    )
    moved = [(s, o, r, t) for s, r, o, t in events]
    yield Shape("ratings.tsv", moved, events, times | {"columns": "1,3,2,4", "two_sided": True}, "\t")
    lines: list[Any] = ["# Exported table", ("subject", "relation", "object", "time"), *events]
    for number, line in enumerate(_BROKEN, 1):
        lines.insert(number * len(events) // 6, line)
    yield Shape("broken.csv", lines, events, times | {"skip_bad_rows": True})
    objects = [json.dumps({"ts": t, "src": s, "type": r, "dst": o}) for s, r, o, t in events]
    yield Shape("events.jsonl", objects, events, times)


def write(shape: Shape, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=shape.delimiter, lineterminator="\n")
        for line in shape.lines:
            file.write(f"{line}\n") if isinstance(line, str) else writer.writerow(line)


def holds(data: tkgrl.Dataset, events: list[Event]) -> bool:
    dated = data.timeline.unit is not None
    steps = {
        t: data.timeline.step(datetime.fromtimestamp(t, UTC) if dated else t) for t in {e[3] for e in events}
    }
    found = Counter(
        (data.entities[s], data.relations[r], data.entities[o], t) for s, r, o, t in data.facts.tolist()
    )
    return found == Counter((s, r, o, steps[t]) for s, r, o, t in events if s and o)


def trains(path: Path, options: dict[str, Any], arguments: list[str]) -> tuple[bool, str]:
    flags = [
        f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()
    ]
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "tkgrl.train", "--dataset", str(path), "--out", out, "--json"]
        done = subprocess.run([*command, *flags, *arguments], capture_output=True, text=True)
    if done.returncode:
        return False, done.stderr.splitlines()[-1]
    return True, f"test MRR {100 * json.loads(done.stdout)['test']['mrr']:.1f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument(
        "--train", nargs=argparse.REMAINDER, metavar="FLAG", help="also train, with these flags"
    )
    options, failures = parser.parse_args(), 0
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    for table in options.tables:
        for shape in shapes(*clean_events(table)):
            with TemporaryDirectory() as folder:
                write(shape, path := Path(folder, shape.file))
                data = tkgrl.load_dataset(path, **shape.options)
                right = holds(data, shape.events)
                trained, outcome = (
                    (True, "") if options.train is None else trains(path, shape.options, options.train)
                )
            failures += not (right and trained)
            unit, verdict = data.timeline.unit or "step", "right" if right else "WRONG"
            facts = f"{len(data.facts):,} facts by the {unit}, {verdict}"
            print(f"{table.name} as {shape.file}: {facts}. {outcome}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
