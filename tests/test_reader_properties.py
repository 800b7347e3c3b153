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
from sheets import NAMES, named_facts, saved

import tkgrl
from tkgrl.data.tables import text
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.source import Layout, Source, cleaned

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


@pytest.mark.parametrize("large", [False, True])
def test_any_spelling_reads_back_the_same_facts(large, tmp_path, request):
    if large:
        request.getfixturevalue("as_if_large")
    for seed in range(40 if large else 200):
        expected, content, suffix, options = random_table(random.Random(seed))
        file = saved(tmp_path / f"events{suffix}", content)
        if not seed % 5:
            (file := tmp_path / f"events{suffix}.gz").write_bytes(gzip.compress(content.encode()))
        assert named_facts(tkgrl.load_dataset(file, **options)) == expected, (seed, content)


def test_duckdb_and_the_row_by_row_reader_agree_on_odd_rows(tmp_path, as_if_large, monkeypatch):
    rng, layout, rejecting = random.Random(0), Layout((0, 1, 2), 1, 4), Counter()
    cells = [
        *"aaaabbbb",
        "",
        "",
        " ",
        " a",
        '"a"',
        '"a,b"',
        '"a""b"',
        '"a" ',
        ' "a"',
        'a"b',
        '"a"b',
        '"',
        "#a",
        "# a",
        "\\",
        '"a\nb"',
    ]

    def outcome(read, delimiter):
        source = text.TextFile(tmp_path / "odd.csv", TableOptions(delimiter=delimiter), 4)
        source.faults = Counter()
        return [
            [cleaned(texts[code]) for code in codes] for texts, codes in read(source, layout)
        ], source.faults

    def counted(source, *given, real=text.TextFile._columns_by_duckdb):
        columns = real(source, *given)
        rejecting[bool(columns and source.faults)] += 1
        return columns

    monkeypatch.setattr(text.TextFile, "_columns_by_duckdb", counted)
    for _ in range(80):
        end, delimiter = rng.choice(["\n", "\r\n"]), rng.choice([",", ",", " ", "::"])
        odd = end.join(delimiter.join(rng.choices(cells, k=rng.choice([2, 3, 4, 4, 5, 6]))) for _ in range(2))
        saved(tmp_path / "odd.csv", (delimiter.join("abcd") + end) * 250 + odd + rng.choice([end, ""]))
        assert outcome(text.TextFile.columns, delimiter) == outcome(Source.columns, delimiter), odd
    assert rejecting[True] > 5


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


@pytest.mark.skipif(sys.platform != "linux", reason="The caps need Linux")
def test_damage_gives_a_dataset_or_a_user_error():
    done = subprocess.run([sys.executable, __file__, "0", "600"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert outcomes["loaded"] > 50 and outcomes["refused"] > 50


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(fuzz(int(sys.argv[1]), int(sys.argv[2]), Path(scratch))))
