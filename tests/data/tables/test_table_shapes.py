"""Tables of other shapes than four named columns, and their bad rows. All data here is synthetic."""

import json
import zipfile
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import openpyxl
import pytest
from support.sheets import HEADER, ROWS, named_facts, refusal, saved, text_of

from tkgrl import DataWarning, load_dataset
from tkgrl._utils import limits

EDGES = [(str(i % 4 + 1), str((i * i + 1) % 5 + 1), 1_700_006_400 + 86_400 * i) for i in range(10)]
EDGE_FACTS = sorted(
    (s, "links", o, str(date(2023, 11, 15) + timedelta(i))) for i, (s, o, _) in enumerate(EDGES)
)
SPACED = text_of(EDGES, delimiter=" ")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "events.csv"


def noted(data, words):
    return any(words in note for note in data.notes)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (SPACED, {}),
        (SPACED.replace(" ", "   ").replace("\n", " \n "), {}),
        (SPACED.replace(" 17", "\t17"), {}),
        ("from to time\n" + SPACED, {}),
        ("buyer,bought,date\n" + text_of(EDGES), {}),
        ("ts,dst,src\n" + text_of(row[::-1] for row in EDGES), {}),
        (",u,i,ts\n" + text_of((n, *row) for n, row in enumerate(EDGES)), {}),
        ("% sym unweighted\n% 10 4\n" + SPACED, {}),
        ('# A "graph\n' * 300 + SPACED + "# and more of it\n", {}),
        ("#Made by hand\n# time src dst\n" + text_of(((t, s, o) for s, o, t in EDGES), delimiter=" "), {}),
        ("# Nodes: 5, Edges: 10\n# FromNodeId\tToNodeId\tTime\n" + text_of(EDGES, delimiter="\t"), {}),
        ("% a\n% 10 4 4\n" + SPACED.replace(" 17", " 1 17"), {"columns": "1,2,4"}),
        (SPACED.replace(" ", "::"), {}),
        (SPACED.replace(" ", "<>"), {"delimiter": "<>"}),
        ("a,b,t,more\n" + text_of((*row, 0.1, 0.2) for row in EDGES), {"columns": "a,b,t"}),
        (
            "a,b,t,more\n" + text_of((*row, *[0.1] * (2 + n % 3)) for n, row in enumerate(EDGES)),
            {"columns": "1,2,3"},
        ),
    ],
    ids=lambda value: None if isinstance(value, dict) else value[:30],
)
def test_an_edge_list(text, options, file):
    assert named_facts(load_dataset(saved(file, text), **options)) == EDGE_FACTS


def test_a_hashtag_is_a_name_and_a_comment_is_counted(file):
    data = load_dataset(saved(file, "# tags\n#a,#b,2024-01-01\n# more\n%c,#b,2024-01-02\n"))
    assert list(data.entities) == ["#a", "#b", "%c"]
    assert noted(data, "2 comment line(s)")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (text_of((100 + i, 200 + i % 11, i % 3 - 1, 1_700_000_000 + i) for i in range(20)), "1,3,2,4"),
        (text_of((f"p{i}", f"p{15 + i % 11}", "ab"[i % 2], 2000 + i) for i in range(20)), "1,3,2,4"),
        (text_of((s, o, (7 * n) % 5 + 1) for n, (s, o, _) in enumerate(EDGES)), "static graph"),
        (text_of((20 * n, s, o) for n, (s, o, _) in enumerate(EDGES)), "2,3,1 if the time comes first"),
        ("source,target,weight,time\n" + text_of((s, o, 1, t) for s, o, t in EDGES), "Which columns"),
        ("actor,action,date\n" + text_of(EDGES), "Which columns"),
    ],
    ids=["weights", "kinds", "no time", "time first", "a fourth column", "no object"],
)
def test_two_plausible_readings_are_asked_about(text, cause, file):
    assert cause in refusal(saved(file, text))


def test_row_numbers_without_a_header_cell_would_shift_the_columns(file):
    saved(file, "a,b,t,more\n" + text_of((n, *row, 0) for n, row in enumerate(EDGES, 1)))
    assert "row numbers" in refusal(file, columns="a,b,t")


def test_json_lines(tmp_path):
    lines = [
        json.dumps({"time": t, "who": {"id": s}, "whom": o, "did": r, "tags": [1]}) for s, r, o, t in ROWS
    ]
    file, columns = saved(tmp_path / "a.jsonl", "\n".join([*lines, "", "{"])), "who.id,did,whom,time"
    assert "line 42: this is no JSON object" in refusal(file, columns=columns)
    with pytest.warns(DataWarning, match="1 with no JSON object"):
        assert named_facts(load_dataset(file, columns=columns, skip_bad_rows=True)) == sorted(ROWS)
    assert "JSON Lines" in refusal(saved(file, "[\n1]"))


def test_ids_that_pandas_saved_as_floats(file):
    with pytest.warns(DataWarning, match="1 of 3"):
        data = load_dataset(saved(file, "1,r,2.0,1\n2,r,,2\n2,r,1.0,3\n"))
    assert list(data.entities) == ["1", "2"]
    assert noted(data, "end in .0")
    versions = load_dataset(saved(file, "1,r,1.0,1\n1.0,r,1.5,2\n"))
    assert list(versions.entities) == ["1", "1.0", "1.5"]


def test_two_unicode_forms_are_one_name_and_a_lone_form_stays():
    data = load_dataset([("caf\xe9", "r", "cafe\u0301", 1), ("Zoe\u0308", "r", "caf\xe9", 2)])
    assert list(data.entities) == ["Zoe\u0308", "caf\xe9"]


@pytest.mark.parametrize(
    ("width", "added", "time"), [(61, 59, "2020-03-18"), (58, 56, "2020-03-18"), (57, 56, "2019-03-19")]
)
def test_a_gdelt_event_dates_from_its_report(width, added, time, file):
    cells = {0: "1", 1: "20190319", 2: "201903", 3: "2019", 6: "A", 16: "B", 26: "042", added: "20200318"}
    data = load_dataset(saved(file, [[cells.get(p, "") for p in range(width)]], delimiter="\t"))
    assert named_facts(data) == [("A", "042", "B", time)]
    assert noted(data, "DATEADDED") == (width > 57)


def test_and_so_it_does_under_a_header_unless_the_user_chooses(file):
    saved(file, "SQLDATE,Actor1Name,Actor2Name,EventCode,DATEADDED\n20190319,A,B,042,20200318\n")
    assert load_dataset(file).timeline.label(0) == "2020-03-18"
    assert load_dataset(file, columns="2,4,3,1").timeline.label(0) == "2019-03-19"


def test_parquet_columns_of_other_kinds(tmp_path):
    unused = "'\\xFF'::BLOB AS picture, [TIMESTAMP '2020-01-01'] AS seen"
    events = "'a' AS subject, 'r' relation, 'b' AS object, (20200104 + t)::DECIMAL(12, 2) AS time"
    duckdb.execute(f"COPY (SELECT {events}, {unused} FROM range(2) r(t)) TO '{tmp_path}/a.parquet'")
    assert [fact[3] for fact in named_facts(load_dataset(tmp_path / "a.parquet"))] == [
        "2020-01-04",
        "2020-01-05",
    ]


def test_a_strict_workbook(tmp_path):
    openpyxl.Workbook().save(tmp_path / "a.xlsx")
    usual, strict = (
        b"schemas.openxmlformats.org/officeDocument/2006/relationships",
        b"purl.oclc.org/ooxml/officeDocument/relationships",
    )
    with zipfile.ZipFile(tmp_path / "a.xlsx") as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(usual, strict))
    assert "ordinary Excel workbook" in refusal(tmp_path / "b.xlsx")


def test_one_actor_only(file):
    saved(
        file,
        [HEADER, ("A", "riots", "", 1), ("", "riots", "B", 2), ("", "riots", "", 3), ("A", "hits", "B", 3)],
    )
    with pytest.warns(DataWarning, match="3 of 4.*--blank-actor"):
        load_dataset(file)
    with pytest.warns(DataWarning, match="1 of 4"):
        data = load_dataset(file, blank_actor="None")
    assert named_facts(data) == [("A", "hits", "B", 3), ("A", "riots", "None", 1), ("None", "riots", "B", 2)]
    saved(file, "who,what,year\nA,riots,7\n")
    assert named_facts(load_dataset(file, columns="who,what,,year", blank_actor="-")) == [
        ("A", "riots", "-", 7)
    ]
    assert "--blank-actor" in refusal(file, columns="who,what,,year")


SPELLS = "s,r,o,from,until\nAnn,at,X,2001,2003\nBob,at,Y,2003,\nAnn,at,Z,2005,present\nCy,at,X,2002,2002\n"


def test_a_spell_is_a_fact_at_each_step(file, cli, monkeypatch):
    options = {"columns": "1,2,3,from", "end": "until"}
    years = {("Ann", "X"): "123", ("Ann", "Z"): "5", ("Bob", "Y"): "345", ("Cy", "X"): "2"}
    expected = [(s, "at", o, f"200{year}") for (s, o), own in years.items() for year in own]
    assert named_facts(load_dataset(saved(file, SPELLS), **options)) == expected
    named = saved(file.with_name("named.csv"), SPELLS.replace("from", "Start date"))
    assert named_facts(load_dataset(named, end="until")) == expected
    assert "--end" in refusal(named)
    assert "4 = 4 spells" in cli("describe", file, "--columns=1,2,3,4", "--end=5")[1]
    assert "line 6: it ends before" in refusal(saved(file, SPELLS + "Di,at,X,2004,2003\n"), **options)
    assert "line 6: the end 'soon'" in refusal(saved(file, SPELLS + "Di,at,X,2004,soon\n"), **options)
    assert f"limit is {limits.ROWS:,}" in refusal(
        saved(file, SPELLS + "Di,at,X,1904,2100\n"), time_unit="minute", **options
    )


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Europe/London", "Australia/Sydney"])
def test_local_midnights_are_days(zone):
    days = [date(2021, 1, 1) + timedelta(day) for day in range(365)]
    stamps = [int(datetime(*day.timetuple()[:3], tzinfo=ZoneInfo(zone)).timestamp()) for day in days]
    data = load_dataset([("a", "r", "b", stamp) for stamp in stamps])
    assert [fact[3] for fact in named_facts(data)] == list(map(str, days))


def test_two_hours_of_the_day_stay_hours():
    stamps = [datetime(2021, 1, day, 9 + day % 2, tzinfo=UTC).timestamp() for day in range(1, 29)]
    assert load_dataset([("a", "r", "b", stamp) for stamp in stamps]).timeline.unit == "hour"


def test_a_clock_with_fractions():
    data = load_dataset([("a", "r", "b", time) for time in (0, 6.3, 7.9, 5000.5)])
    assert data.facts[:, 3].tolist() == [0, 6, 7, 5000]
    assert noted(data, "fractions")


BAD = [
    "a,b,c,",
    "a,,c,2024-03-02",
    "a,b,c,soon",
    "a,b,c,2024-02-30",
    "a,b",
    "a,b,c,d,2024-03-02",
    'a,"b,c,2024-03-02',
]


def test_bad_rows_are_all_counted_and_can_be_skipped(file, cli):
    saved(file, text_of([HEADER, *ROWS]) + "\n".join(BAD) + "\n")
    message = refusal(file)
    assert "7 of 47 row(s)" in message
    assert "skip_bad_rows=True" in message
    assert all(f"line {line}: " in message for line in range(42, 47))
    assert "; and more" in message
    with pytest.warns(DataWarning, match="2 with a time that cannot be read"):
        data = load_dataset(file, skip_bad_rows=True)
    assert data.fingerprint == load_dataset(ROWS).fingerprint
    causes = {
        "no time": 1,
        "no relation": 1,
        "a time that cannot be read": 2,
        "too few cells": 1,
        "too many cells": 1,
        "a quote that is not closed": 1,
    }
    assert data.table.bad_rows == causes
    assert "+ 1 with too many cells" in cli("describe", file, "--skip-bad-rows")[1]


def test_the_rows_after_an_open_quote_are_kept(file):
    saved(file, 'a,"b,c,1\nd,e,f,2\nd,"e",f,3\n')
    with pytest.warns(DataWarning, match="1 of 3"):
        assert named_facts(load_dataset(file, skip_bad_rows=True)) == [("d", "e", "f", 2), ("d", "e", "f", 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,c,2024-01-01\n" + "a,b,c,\n" * 2, "too many to skip"),
        ("a,b,c,03/04/2024\na,b,c,soon\na,b,c,04/04/2024\n", "day first or month first"),
        ("a,b,c,23/04/2024\na,b,c,24/04/2024\na,b,c,04/25/2024\n", "another order"),
    ],
)
def test_skipping_hides_no_doubt_about_the_whole_file(text, cause, file):
    assert cause in refusal(saved(file, text), skip_bad_rows=True)


def folder_of(path, times, **files):
    path.mkdir(exist_ok=True)
    rows = [f"{n % 3}\t0\t{(n + 1) % 3}\t{time}\n" for n, time in enumerate(times)]
    texts = {"train.txt": "".join(rows[:-2]), "valid.txt": rows[-2], "test.txt": rows[-1]}
    for name, text in (texts | {name.replace("_", "."): text for name, text in files.items()}).items():
        saved(path / name, text)
    return path


def test_masked_dates_are_read_to_the_unit_that_all_state(tmp_path):
    spells = [
        "1990-##-##\t1992-##-##",
        "1991-06-##\t####-##-##",
        "1992-03-04\t1992-03-04",
        "1993-##-##\t1993-##-##",
    ]
    data = load_dataset(folder_of(tmp_path, spells))
    assert [data.timeline.label(step) for step in data.facts[:, 3]] == ["1990", "1991", "1992", "1993"]
    assert noted(data, "--end 5")
    assert load_dataset(tmp_path, end=5).facts[:, 3].tolist() == [0, 1, 1, 2, 2, 2, 3, 3]
    assert (
        load_dataset([("a", "r", "b", t) for t in ("800-06-XX", "0801-01-05")]).timeline.label(7) == "0801-01"
    )


def test_a_folder_can_be_split_again(tmp_path, refused):
    folder = folder_of(tmp_path / "data", [0, 1, 2, 2, 3])
    assert "--split" in refused("train", "--dataset", folder, "--out", tmp_path / "run")
    data = load_dataset(folder, split="2,3")
    assert [len(data.train), len(data.valid), len(data.test)] == [2, 2, 1]
    assert data.name == "data-resplit"


WEEKS = [str(date(2021, 1, 3) + timedelta(weeks=week)) for week in range(4)]


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        ({"time2id_txt": "step,week\n" + text_of(enumerate(WEEKS))}, WEEKS),
        ({"ts2id_json": json.dumps({week: n for n, week in enumerate(WEEKS)})}, WEEKS),
        ({"time2id_txt": "0 1990\n1 1991\n2 1995\n3 1996\n"}, ["1990", "1991", "1995", "1996"]),
    ],
)
def test_the_maps_of_a_folder(files, labels, tmp_path):
    names = {"entity2id_json": '{"Ash": 1, "Birch": 0, "Cedar": 2}', "relation2id_json": '{"0": "shades"}'}
    data = load_dataset(folder_of(tmp_path, range(4), **files, **names))
    assert [data.timeline.label(step) for step in data.facts[:, 3]] == labels
    assert (list(data.entities), list(data.relations)) == (["Birch", "Ash", "Cedar"], ["shades"])


def test_a_map_that_lacks_a_time_is_not_used(tmp_path):
    with pytest.warns(DataWarning, match="is not used"):
        data = load_dataset(folder_of(tmp_path, range(4), time2id_txt="2021-01-01\t0\n"))
    assert data.timeline.label(3) == 3
