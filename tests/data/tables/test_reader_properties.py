"""Random tables in random spellings read back the same, and random damage gives a dataset or a UserError.

`python tests/test_reader_properties.py SEED ROUNDS` fuzzes for longer, under caps on time and memory.
"""

import csv
import gzip
import io
import json
import random
import signal
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support.sheets import NAMES, named_facts, saved

import tkgrl

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

SPELLINGS = [
    "%Y-%m-%d",
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d %b %Y",
    "%B %d, %Y",
    "%Y-%m-%dT00:00:00Z",
    "unix",
]
HEADERS = [
    ("subject", "relation", "object", "time"),
    ("Head", " REL", "Tail", "Date"),
    ("from", "type", "to", "ts"),
]
PIECES = [
    *'",;\t|#% \n\r-/:.0',
    "::",
    "\0",
    "\ufeff",
    "9" * 30,
    "1e9",
    "##",
    "T",
    "Z",
    "+25:00",
    "mon ",
    "²",
    "٣",
    "time",
    "{",
    "0000",
]


def random_table(rng):
    """Some facts, the text of a file that holds them and some bad rows, and the options that it needs."""
    names, has_relation = rng.sample([*NAMES, "#tag", "1.5", "a::b", "x|y"], 6), rng.random() < 0.6
    days = [
        datetime(2021, 3, 13, tzinfo=UTC) + timedelta(day)
        for day in (0, 1, *rng.choices(range(60), k=rng.randrange(8, 40)))
    ]
    facts = [
        (rng.choice(names), rng.choice(["meets", "07"]) if has_relation else "links", rng.choice(names), day)
        for day in days
    ]
    spelling, wanted = rng.choice(SPELLINGS), [0, 1, 2, 3] if has_relation else [0, 2, 3]
    stamp = (lambda day: int(day.timestamp())) if spelling == "unix" else (lambda day: day.strftime(spelling))
    rows = [[*fact[:3], stamp(fact[3]), "a, remark"] for fact in facts]
    rows += [
        ["a", "b", "c", rng.choice(["", "unknown", "2021-13-45"]), "bad"]
        for _ in range(rng.choice([0, 0, 1, 3]))
    ]
    rows[1:] = rng.sample(rows[1:], len(rows) - 1)
    header, order = [*rng.choice(HEADERS), "remark"], rng.sample([*wanted, 4], len(wanted) + 1)
    options = {
        "columns": [order.index(column) + 1 for column in wanted],
        "skip_bad_rows": len(rows) > len(facts),
    }
    expected = sorted((*fact[:3], str(fact[3].date())) for fact in facts)
    if rng.random() < 0.15:
        return (
            expected,
            "".join(json.dumps({header[p]: row[p] for p in order}) + "\n" for row in rows),
            ".jsonl",
            options,
        )
    if has_header := rng.random() < 0.6:
        rows.insert(0, header)
        options["columns"] = None if has_relation else [header[column] for column in wanted]
    out, end, delimiter = io.StringIO(), rng.choice(["\n", "\r\n", "\n\n"]), rng.choice(",;\t| ")
    out.write(
        rng.choice(["", "\ufeff"]) + rng.choice(["", f"% made up{end}#{end}", f"Events{end}" * has_header])
    )
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(
        [row[p] for p in order] for row in rows
    )
    return expected, out.getvalue(), ".txt", options | ({"delimiter": " "} if delimiter == " " else {})


@pytest.mark.slow
def test_any_spelling_reads_back_the_same_facts(tmp_path):
    for seed in range(100):
        expected, content, suffix, options = random_table(random.Random(seed))
        file = saved(tmp_path / f"events{suffix}", content)
        if not seed % 5:
            (file := tmp_path / f"events{suffix}.gz").write_bytes(gzip.compress(content.encode()))
        assert named_facts(tkgrl.load_dataset(file, **options)) == expected, (seed, content)


@pytest.mark.slow
def test_any_cells_that_python_writes_are_read_back(tmp_path):
    """The standard library's writer is the oracle for quotes and line breaks within cells."""
    pieces = [*"abc", '"', '""', ",", ";", "\t", "\n", "\n\n", " ", "#", "\\", "'", "é"]
    for seed in range(30):
        rng = random.Random(seed)
        names = [f"{rng.choice('ab')}{''.join(rng.choices(pieces, k=3))}z" for _ in range(8)]
        rows = [(rng.choice(names), "r", rng.choice(names), f"2024-01-{day:02}") for day in range(1, 29)]
        delimiter = rng.choice(",;\t|")
        file = saved(tmp_path / "a.csv", [HEADERS[0], *rows], delimiter=delimiter)
        assert named_facts(tkgrl.load_dataset(file, delimiter=delimiter)) == sorted(rows), seed


def damaged(content, rng):
    for _ in range(rng.choice([1, 2, 10])):
        start = rng.randrange(rng.choice([min(60, len(content)), len(content)]) + 1)
        content = (
            content[:start]
            + rng.choice(["", *PIECES]) * rng.choice([1, 1, 2, 400])
            + content[start + rng.choice([0, 1, 4, 500]) :]
        )
    return content


def fuzz(seed, rounds, folder):
    """How often a damaged table, or a folder of them, loaded and was refused."""
    outcomes = Counter()
    extras = [
        {"end": 1},
        {"end": 4},
        {"keep": "1,2"},
        {"two_sided": True},
        {"blank_actor": "-"},
        {"undirected": True},
        {"missing": "a,b"},
        {"columns": "1,2,3+4"},
        {"columns": None},
        {"columns": None},
    ]
    extras += [
        {"skip_bad_rows": True},
        {"header_row": 2},
        {"time_unit": "month"},
        {"date_format": "%s"},
        {"date_format": "number"},
    ]
    for number in range(seed, seed + rounds):
        rng = random.Random(number)
        _, content, suffix, options = random_table(rng)
        for extra in rng.sample(extras, 2):
            options |= extra
        source = saved(folder / f"events{suffix}", damaged(content, rng))
        if rng.random() < 0.2:
            (source := folder / str(number)).mkdir()
            ids = "".join(f"{n % 3}\t0\t{n % 2}\t{n}\n" for n in range(6))
            maps = {
                "entity2id.txt": "A\t0\nB\t1\nC\t2\n",
                "ts2id.json": json.dumps({2000 + n: n for n in range(6)}),
                "stat.txt": "3 1",
            }
            for name, whole in ({"train.txt": ids, "test.txt": ids} | maps).items():
                saved(source / name, damaged(whole, rng) if rng.random() < 0.3 else whole)
            options = rng.choice(extras)
        signal.alarm(20)
        try:
            outcomes["loaded"] += bool(len(tkgrl.load_dataset(source, **options).facts))
        except tkgrl.UserError:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"Seed {number}, options {options}")
            raise
    signal.alarm(0)
    return outcomes


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The caps need Linux")
@pytest.mark.parametrize("files", [150, pytest.param(600, marks=pytest.mark.thorough)])
def test_damage_gives_a_dataset_or_a_user_error(files):
    done = subprocess.run([sys.executable, __file__, "0", str(files)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert outcomes["loaded"] > files / 12
    assert outcomes["refused"] > files / 12


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(fuzz(int(sys.argv[1]), int(sys.argv[2]), Path(scratch))))
