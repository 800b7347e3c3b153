"""Event tables as people save and type them."""

import gzip
import json
import os
from collections import namedtuple
from datetime import date
from pathlib import Path

import duckdb
import openpyxl
import pandas
import pytest
from support.sheets import HEADER, ROWS, named_facts, refusal, saved, text_of

import tkgrl
from tkgrl._utils import limits

CLEAN = text_of([HEADER, *ROWS])
BODY = text_of(ROWS)
WIDE = [("date", "home", "away", "score", "cup", "note"), *((t, s, o, "1", r, "x") for s, r, o, t in ROWS)]
BY_NAME = {"columns": "home,cup,away,date"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "events.csv"


def assert_whole(source, **options):
    data = tkgrl.load_dataset(source, **options)
    assert named_facts(data) == sorted(ROWS)
    assert data.fingerprint == tkgrl.load_dataset(ROWS).fingerprint
    return data


SAVED = {
    "clean": CLEAN,
    "no header": BODY,
    "no last line break": CLEAN.rstrip(),
    "bom and crlf": "\ufeff" + text_of([HEADER, *ROWS], lineterminator="\r\n"),
    "old mac": text_of([HEADER, *ROWS], lineterminator="\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 7),
    "all quoted": text_of([HEADER, *ROWS], quoting=1),
    "padded quotes": text_of([HEADER, *ROWS], quoting=1).replace('","', '" ,  "'),
    "padded cells": text_of([HEADER, *([f" {cell} " for cell in row] for row in ROWS)]),
    "shuffled": text_of([HEADER, *ROWS[1::2], *ROWS[::2][::-1]]),
    "header case": " Subject ,RELATION,Object_Name,Event Date\n" + BODY,
    "other order": text_of(row[::-1] for row in [HEADER, *ROWS]),
    "title": "Events, as of 2024\n\n" + CLEAN,
    "padded title": "Events,,,\n,,,\n" + CLEAN,
    "title without header": "Events\n" + BODY,
    "separator hint": "sep=;\n" + text_of([HEADER, *ROWS], delimiter=";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n", 5) + "\n,,,\n",
    "trailing separators without header": BODY.replace("\n", ",\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below": text_of([HEADER]) + BODY.replace("\n", ",\n"),
    "joined files": text_of([HEADER, *ROWS[:9]]) + "\ufeff" + text_of([HEADER, *ROWS[9:]]),
    "header sorted down": text_of([*ROWS[:9], HEADER, *ROWS[9:]]),
    "optional last column": text_of([(*HEADER, "note"), (*ROWS[0], "two\nlines"), *ROWS[1:]]),
    "index column": text_of([("", *HEADER), *((n, *row) for n, row in enumerate(ROWS))]),
    "acled": text_of(
        [("EVENT_DATE", "YEAR", "EVENT_TYPE", "ACTOR1", "ACTOR2", "SOURCE", "TIMESTAMP")]
        + [(date.fromisoformat(t).strftime("%d %B %Y"), 2024, r, s, o, "AP", 1) for s, r, o, t in ROWS]
    ),
} | {f"separated by {mark!r}": text_of([HEADER, *ROWS], delimiter=mark) for mark in "\t;| "}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it(form, file):
    assert_whole(saved(file, SAVED[form]))


@pytest.mark.parametrize("columns", ["home,cup,away,date", " Home, CUP ,away,1", "2,5,3,1", [2, "cup", 3, 1]])
@pytest.mark.parametrize("top", ["", "Matches\nsince 2024,by us\n"])
def test_columns_by_name_or_position(columns, top, file):
    assert_whole(saved(file, top + text_of(WIDE)), columns=columns)


def test_a_header_may_hold_digits(file):
    assert_whole(saved(file, "actor 1,kind,actor 2,Date (2024)\n" + BODY), columns="1,2,3,4")


def test_each_guess_has_a_flag(file):
    rows = [(s, r, o, date.fromisoformat(t).strftime("%j of %Y")) for s, r, o, t in ROWS]
    saved(file, [HEADER[::-1], ("w", "x", "y", "z"), *rows], "utf-16", delimiter="~")
    assert_whole(
        file, encoding="utf-16", delimiter="~", header_row=2, columns="1,2,3,4", date_format="%j of %Y"
    )


def test_quotes_inside_a_bare_name_stay(file):
    names = ['"Weird Al" Yankovic', '5" disk', 'Al "the" Pal']
    saved(file, "".join(f"{name}\tmeets\tB\t2024-03-0{day}\n" for day, name in enumerate(names, 1)))
    assert set(tkgrl.load_dataset(file).entities) == {*names, "B"}


def test_gzip_and_a_name_that_looks_like_a_pattern(tmp_path):
    (tmp_path / "year=1").mkdir()
    saved(tmp_path / "year=1" / "events1.csv.gz", "not this one")
    (packed := tmp_path / "year=1" / "events[1].csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_whole(packed)
    packed.write_bytes(gzip.compress((CLEAN + BODY * 3000).encode())[:-30])
    assert "cut short" in refusal(packed)


@pytest.mark.slow
def test_several_files_in_different_forms(tmp_path, cli):
    first = saved(tmp_path / "a.csv", [HEADER, *ROWS[:25]])
    second = saved(tmp_path / "b.csv", [row[::-1] for row in (HEADER, *ROWS[25:])], delimiter=";")
    assert assert_whole([first, second, first]).name == "a.csv and 1 more"
    assert_whole(str(tmp_path / "*.csv"))
    assert json.loads(cli("describe", first, second, "--json")[1])["rows"] == len(ROWS)
    saved(second, [HEADER, ROWS[0], ("a", "b", "c", "soon")])
    assert "b.csv, line 3: the time 'soon'" in refusal([first, second])


def test_parquet(tmp_path):
    text, file = saved(tmp_path / "events.csv", CLEAN), tmp_path / "events.parquet"
    typed = f"SELECT * REPLACE (time::DATE AS time) FROM read_csv('{text}', all_varchar = true)"
    duckdb.execute(f"COPY ({typed}) TO '{file}'")
    assert_whole(file)
    ids = "SELECT 1.0::DOUBLE subject, 2 relation,"
    ids += " if(t, 3, 'nan'::DOUBLE) AS object, t ts FROM range(4) r(t)"
    duckdb.execute(f"COPY ({ids}) TO '{file}'")
    with pytest.warns(tkgrl.DataWarning, match="1 of 4"):
        assert named_facts(tkgrl.load_dataset(file)) == [("1", "2", "3", t) for t in (1, 2, 3)]
    file.write_bytes(file.read_bytes()[:-9])
    assert "cannot be read as Parquet" in refusal(file)


@pytest.mark.slow
def test_a_workbook(tmp_path):
    book, file = openpyxl.Workbook(), tmp_path / "events.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Events")
    for row in (["Our events"], [], HEADER, *((*row[:3], date.fromisoformat(row[3])) for row in ROWS)):
        sheet.append(row)
    for cell in (cell for row in sheet.iter_rows() for cell in row if cell.value == "042"):
        cell.value, cell.number_format = 42, "000"
    book.save(file)
    assert any("'Events' of 2" in note for note in assert_whole(file).notes)
    book.copy_worksheet(sheet)["D9"] = None
    book.save(file)
    assert "--sheet" in refusal(file)
    assert "Events Copy" in refusal(file, sheet="nope")
    assert_whole(file, sheet="events")
    assert "row 9: the time is empty" in refusal(file, sheet=3)
    assert "not an Excel workbook" in refusal(saved(file, CLEAN))


def test_python_tables():
    assert_whole(pandas.DataFrame(ROWS))
    assert_whole(pandas.DataFrame([HEADER, *ROWS]))
    frame = pandas.DataFrame(WIDE[1:], columns=WIDE[0], index=range(40, 0, -1))
    assert_whole(
        frame.assign(date=pandas.to_datetime(frame["date"]), cup=frame["cup"].astype("category")), **BY_NAME
    )
    assert_whole([(*row[:3], date.fromisoformat(row[3])) for row in ROWS])
    assert_whole(dict(zip(HEADER[::-1], row[::-1], strict=True)) for row in ROWS)
    assert_whole([namedtuple("Match", WIDE[0])(*row) for row in WIDE[1:]], **BY_NAME)
    frame = pandas.DataFrame({"head": [1, None, 2, 2], "relation": 5, "tail": [2, 1, 1, 3], "step": range(4)})
    with pytest.warns(tkgrl.DataWarning, match="1 of 4"):
        assert list(tkgrl.load_dataset(frame).entities) == ["1", "2", "3"]
    assert "row 3: 3 cell(s)" in refusal([*ROWS[:2], ROWS[2][:3], *ROWS])
    assert "no rows" in refusal([])
    assert "not a tuple" in refusal([1, 2])


def test_describe_accounts_for_every_row(file, cli):
    saved(
        file,
        [HEADER, *ROWS, ("", "meets", "None", ROWS[0][3]), HEADER, ROWS[0], ("None", "", " ", ROWS[0][3])],
    )
    status, output, errors = cli("describe", file)
    assert status == 0
    assert "skipped 2 of 44" in errors
    assert "44 = 41 facts + 2 with an empty subject or object + 1 repeated headers" in output
    for flag in ("--delimiter", "--columns", "--header-row", "--date-format", "--time-unit", "--split"):
        assert flag in output


def lines_changed(text, line, new):
    lines = text.splitlines()
    lines[line - 1 : line] = [new]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (lines_changed(CLEAN, 7, "Korea, South,meets,None,2024-03-02"), {}, "line 7: 5 cells where 4"),
        (lines_changed(CLEAN, 7, "None,meets,2024-03-02"), {}, "line 7: 3 cell(s) where 4"),
        (lines_changed(BODY, 1, "None,meets,2024-03-02"), {}, "line 1: 3 cell(s)"),
        (lines_changed(BODY, 1, "None,meets,nil,unknown"), {}, "line 1: the time 'unknown'"),
        (lines_changed(text_of(WIDE), 9, "2024-03-02,None,nil,meets,x"), BY_NAME, "line 9: 5 cell(s)"),
        (lines_changed(text_of(WIDE), 9, '2024-03-02,None,nil,1,meets,"x'), BY_NAME, "line 9: a quote"),
        (lines_changed(CLEAN, 7, "None,,nil,2024-03-02"), {}, "line 7: the relation is empty"),
        ("Title\n\n" + lines_changed(CLEAN, 7, "\nNone,meets,nil,"), {}, "line 10: the time is empty"),
        ("Report,made,on,2024-01-01\n" + CLEAN, {}, "line 1: this looks like an event"),
        (CLEAN + "Total: 40\n", {}, "line 42: 1 cell(s)"),
        (CLEAN + "a,b,c,2024-03-02,d\n", {}, "line 42: 5 cells"),
        (CLEAN + "a,b,c," + "x" * 200_000, {}, "line 42: longer than"),
        (CLEAN + "a,b,c,9999-01-01\n", {"time_unit": "minute"}, "line 42: The time"),
        ("a,b,c,03/04/2024\n", {}, "--date-format '%d/%m/%Y'"),
        (text_of(WIDE), {}, "--columns"),
        (text_of((s, o, r, t) for s, r, o, t in ROWS), {}, "--columns"),
        ("from,to,type,subject,object,date\na,b,c,d,e,2024-03-02\n", {}, "--columns"),
        (text_of(WIDE), {"columns": "hom,cup,away,date"}, "Did you mean 'home'?"),
        (text_of(WIDE), {"columns": "home,cup,home,date"}, "twice"),
        (text_of(WIDE), {"columns": "1,2"}, "or without a relation"),
        (text_of(WIDE), {"columns": "0,1,2,3"}, "from 1"),
        (text_of(WIDE), {"columns": "2,5,9,1"}, "none is number 9"),
        (text_of(WIDE).replace("score", "home"), BY_NAME, "columns 2 and 4"),
        ("a,2024-03-02\n", {}, "has 2 column(s)"),
        ("", {}, "no rows"),
        (text_of([HEADER]), {}, "only a header"),
        (CLEAN, {"encoding": "base64"}, "Unknown encoding"),
        (CLEAN, {"delimiter": "colons"}, "up to four characters"),
        (CLEAN, {"date_format": "dd/mm/yyyy"}, "strftime codes"),
        (CLEAN, {"date_format": "%d/%m/%Y"}, "line 2: the time '2024-03-01' does not fit"),
        (CLEAN, {"time_unit": "days"}, "Did you mean 'day'?"),
        (CLEAN, {"colums": "1,2,3,4"}, "Did you mean 'columns'?"),
        (CLEAN, {"split": "80,20,10"}, "add up to 100"),
        (CLEAN, {"split": "2024-03-15,2024-03-10"}, "no valid facts"),
    ],
    ids=lambda value: None if isinstance(value, dict) else value[-25:],
)
@pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")
def test_a_fault_is_named(text, options, cause, file):
    assert cause in refusal(saved(file, text), **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("repeats", [1, 100_000])
def test_another_encoding_is_never_guessed(encoding, repeats, file):
    saved(file, "a,b,c,1\n" * repeats + "Zoë,b,c,2\n", encoding)
    assert "--encoding" in refusal(file)
    assert "Zoë" in tkgrl.load_dataset(file, encoding=encoding).entities


def test_what_is_no_table(tmp_path):
    assert "no file" in refusal(tmp_path / "missing.csv")
    assert "Save it as .xlsx" in refusal(saved(tmp_path / "old.xls", CLEAN))
    assert "Leave out --columns" in refusal("demo", columns="1,2,3,4")


@pytest.mark.parametrize("limit", ["ROWS", "ENTITIES", "RELATIONS"])
def test_limits(limit, file, monkeypatch):
    monkeypatch.setattr(limits, limit, 1)
    assert "limit" in refusal(saved(file, CLEAN))


def test_names_that_differ_only_in_case_are_pointed_out():
    data = tkgrl.load_dataset([*ROWS, ("Nil", "meets", "None", ROWS[0][3])])
    assert {"nil", "Nil"} <= set(data.entities)
    assert any("'Nil' and 'nil'" in note for note in data.notes)


def test_an_early_stray_date_is_pointed_out(file):
    with pytest.warns(tkgrl.DataWarning, match="line 42: '1024-01-01' lies far"):
        assert len(tkgrl.load_dataset(saved(file, CLEAN + "a,b,c,1024-01-01\n")).facts) == 41


@pytest.mark.parametrize(
    ("split", "sizes"),
    [
        (None, [32, 4, 4]),
        ("50%,25%,25%", [20, 10, 10]),
        ((0.62, 0.2, 0.18), [24, 8, 8]),
        ("98/1/1", [36, 2, 2]),
        ("2024-03-03,2024-03-20", [4, 34, 2]),
    ],
)
def test_the_split_is_by_time_and_never_inside_a_step(split, sizes):
    data = tkgrl.load_dataset(ROWS, split=split)
    assert [len(data.train), len(data.valid), len(data.test)] == sizes
    assert data.split_by_time


def test_too_little_history_is_described_but_not_trained_on(file, cli, refused, tmp_path):
    saved(file, [HEADER, *ROWS[:4]])
    assert "too few times" in cli("describe", file)[1]
    assert "2 time step(s), and at least 3" in refused("train", "--dataset", file, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")
@pytest.mark.parametrize(
    ("name", "columns", "positions", "header"),
    [
        ("football-results.csv", "home_team,tournament,away_team,date", [1, 5, 2, 0], 0),
        ("icews-export-2018.tab", None, [2, 5, 8, 1], 0),
        ("gdelt2-export.tsv", "7,27,17,2", [6, 26, 16, 1], None),
    ],
)
def test_real_exports_match_what_pandas_reads(name, columns, positions, header):
    file = Path(os.environ.get("TKGRL_DATA", ""), "events", name)
    if not file.is_file():
        pytest.skip(f"events/{name} is not in $TKGRL_DATA")
    frame = pandas.read_csv(
        file, sep="," if name.endswith(".csv") else "\t", header=header, dtype=str, keep_default_na=False
    )
    rows = frame.iloc[:, positions].itertuples(index=False)
    expected = [
        (s or "(no other actor)", r, o or "(no other actor)", str(date.fromisoformat(t)))
        for s, r, o, t in rows
        if s or o
    ]
    data = tkgrl.load_dataset(file, columns=columns)
    assert named_facts(data) == sorted(expected)
    assert data.table.rows == len(frame) == len(expected) + data.table.empty_actor_rows
