"""Tables that are easy to misread without a word. All data here is synthetic."""

import json
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import openpyxl
import pandas
import pytest
from support.sheets import HEADER, named_facts, refusal, saved, text_of

import tkgrl
from tkgrl import DataWarning, load_dataset
from tkgrl.data.splitting import for_interpolation

DAYS = [date(2024, 1, 1) + timedelta(day) for day in range(60)]
ROWS = [(f"Ash{n % 5}", "calls", f"Elm{n * n % 7}", str(day)) for n, day in enumerate(DAYS)]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "events.csv"


def noted(data, words):
    return any(words in note for note in data.notes)


def with_notes(notes, delimiter, place):
    rows = [HEADER, *ROWS]
    cells = ([*row[:place], notes.get(line, "x"), *row[place:]] for line, row in enumerate(rows, 1))
    return "".join(delimiter.join(row) + "\n" for row in cells)


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize("closing", [11, 40])
def test_two_stray_quotes_swallow_no_row(place, closing, file):
    notes = {10: '"so he said', closing: 'a pipe of 5"'}
    assert named_facts(load_dataset(saved(file, with_notes(notes, "\t", place)))) == sorted(ROWS)
    message = refusal(saved(file, with_notes(notes, ",", place)))
    assert "line 10: a quote opens here" in message
    assert f"down to line {closing}" in message


@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_note_of_several_lines_is_one_cell_and_later_lines_keep_their_numbers(place, file):
    text = with_notes({10: '"one, two, three, four, five\n\nsix, seven, eight, nine, ten"'}, ",", place)
    assert named_facts(load_dataset(saved(file, text))) == sorted(ROWS)
    assert "line 64: 1 cell(s)" in refusal(saved(file, text + "Total\n"))


@pytest.mark.parametrize("stray", ["2025-03-01", "2042-02-17", "9999-01-01"])
def test_a_mistyped_year_moves_neither_the_forecast_nor_the_step(stray, file):
    weekly = [(*row[:3], str(DAYS[0] + timedelta(weeks=n // 5))) for n, row in enumerate(ROWS)]
    data = load_dataset(saved(file, [HEADER, *weekly[:7], ("Ash0", "calls", "Elm0", stray), *weekly[7:]]))
    assert data.timeline.step_name == "1 week"
    assert data.timeline.label(data.forecast_step) == "2024-03-25"
    assert "line 9" in data.cautions[0]
    assert not load_dataset(weekly).cautions


def test_a_pause_like_earlier_ones_is_no_stray():
    seasons = [("a", "r", "b", date(year, 5, day)) for year in range(2010, 2020) for day in range(1, 29)]
    data = load_dataset([*seasons, ("a", "r", "b", date(2020, 5, 1))])
    assert data.timeline.label(data.forecast_step) == "2020-05-02"


def test_spells_stop_at_the_last_start():
    spells = [("Ann", "at", "X", 2001, 2060), ("Bob", "at", "X", 2002, ""), ("Cy", "at", "X", 2003, 2004)]
    data = load_dataset(spells, columns="1,2,3,4", end=5)
    years = {"Ann": "123", "Bob": "23", "Cy": "3"}
    assert named_facts(data) == [(who, "at", "X", f"200{y}") for who in years for y in years[who]]
    assert noted(data, "2 that end later, stop at the last start")


@pytest.mark.slow
def test_each_file_settles_its_own_order_of_day_and_month(tmp_path):
    def spelled(name, days, codes):
        return saved(tmp_path / name, [HEADER, *((name, "r", "b", day.strftime(codes)) for day in days)])

    european, american = spelled("a", DAYS, "%d/%m/%Y"), spelled("b", DAYS, "%m/%d/%Y")
    assert [fact[3] for fact in named_facts(load_dataset([european, american]))] == [*map(str, DAYS)] * 2
    files = [spelled("a", DAYS, "%d.%m.%Y"), spelled("b", DAYS[:9], "%m/%d/%Y")]
    assert f"{files[1]}, line" in refusal(files)
    assert "day first or month first" in refusal(files)
    times = [fact[3] for fact in named_facts(load_dataset(files, date_format="%m/%d/%Y"))]
    assert times == list(map(str, DAYS + DAYS[:9]))


@pytest.mark.parametrize("mark", ["\\N", "NA", "NULL", "null", "#N/A", "#REF!", "NaN", "N/A", "<NA>"])
def test_a_mark_for_a_missing_value_is_an_empty_cell(mark, file):
    saved(file, [HEADER, *ROWS, ("Ash0", "calls", mark, ROWS[0][3])])
    with pytest.warns(DataWarning, match="skipped 1 of 61"):
        data = load_dataset(file)
    assert named_facts(data) == sorted(ROWS)
    assert "skipped 1 of 61" in data.cautions[0]
    assert mark in load_dataset(file, missing="none").entities
    with pytest.warns(DataWarning, match="skipped 12 of 61"):
        assert mark in load_dataset(file, missing="Ash1").entities


def test_namibia_stays_among_country_codes_and_in_newer_events(tmp_path):
    rows = [(s, "sells to", o, day) for day, (s, o) in enumerate([("ZA", "NA"), ("NA", "DE"), ("DE", "ZA")])]
    run = tkgrl.fit("recurrency", rows, out=tmp_path, progress=False, baselines=False)
    assert ("NA", "sells to", "NA", 3) in named_facts(run.with_events([("NA", "sells to", "NA", 3)]).dataset)


def test_merged_and_error_cells_of_a_workbook(tmp_path):
    book, rows = openpyxl.Workbook(), [(*row[:3], DAYS[n // 10]) for n, row in enumerate(ROWS)]
    for row in [HEADER, *rows, ("#N/A", "calls", "Elm0", DAYS[0])]:
        book.active.append(row)
    for first in range(2, 62, 10):
        book.active.merge_cells(f"D{first}:D{first + 9}")
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(DataWarning, match="skipped 1 of 61"):
        assert named_facts(load_dataset(tmp_path / "a.xlsx")) == sorted((*r[:3], str(r[3])) for r in rows)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "UTC"])
def test_zoned_midnights_are_their_own_days_in_every_form(zone, tmp_path):
    days = [date(2024, 1, 1) + timedelta(day) for day in range(365)]
    stamps = [datetime(*day.timetuple()[:3], tzinfo=ZoneInfo(zone)) for day in days]
    frame = pandas.DataFrame({"source": "a", "target": "b", "time": stamps})
    duckdb.from_df(frame).write_parquet(str(tmp_path / "a.parquet"))
    frame.to_csv(tmp_path / "a.csv", index=False)
    for table in (frame, tmp_path / "a.parquet", tmp_path / "a.csv"):
        assert [fact[3] for fact in named_facts(load_dataset(table))] == list(map(str, days))


def test_a_time_asked_in_a_zone_is_moved_as_the_rows_were():
    timeline = load_dataset(
        [("a", "r", "b", f"2021-04-09T{hour:02}:30+05:00") for hour in range(24)]
    ).timeline
    assert timeline.step("2021-04-10T00:00+05:00") == timeline.step("2021-04-10T00:01+05:00") == 23


def test_ids_after_a_first_column_of_times_are_no_years(file):
    rows = [(20 * n, 1900 + n % 3, 1901 + n * n % 5) for n in range(1, 40)]
    assert "2,3,1 if the time comes first" in refusal(saved(file, rows, delimiter="\t"))
    assert "2,3,4,1 if" in refusal(saved(file, [(day, n % 3, n % 2, n % 5) for n, day in enumerate(DAYS)]))


@pytest.mark.parametrize("name", [None, "seen"])
def test_the_dated_index_of_a_frame_is_its_time(name):
    columns = {"user": [row[0] for row in ROWS], "item": [row[2] for row in ROWS], "rating": range(60)}
    frame = pandas.DataFrame(columns, index=pandas.DatetimeIndex(DAYS, name=name))
    assert named_facts(load_dataset(frame)) == sorted((s, "links", o, t) for s, _, o, t in ROWS)


CONTACTS = [("Birch", "Elm", day) for day in DAYS] + [("Elm", "Fern", day) for day in DAYS[::15]]


@pytest.mark.slow
def test_an_undirected_contact_counts_from_both_ends(file, tmp_path, cli):
    saved(file, [("source", "target", "time"), *CONTACTS])
    assert noted(load_dataset(file), "--undirected")
    assert not noted(load_dataset([*CONTACTS, ("Elm", "Birch", DAYS[0])]), "--undirected")
    asked = cli("predict", file, "--subject=Elm", "--undirected", "--json")[1]
    assert json.loads(asked)["answers"][0]["entity"] == "Birch"
    assert "64 = 64 events" in cli("describe", file, "--undirected")[1]
    run = tkgrl.fit(
        "recurrency", file, out=tmp_path / "run", undirected=True, progress=False, baselines=False
    )
    run = tkgrl.load_run(run.path)
    newer = run.with_events([("Elm", "Birch", DAYS[-1]), ("Birch", "Fern", "2024-03-01")]).dataset
    assert newer.num_facts == 130
    assert ("Fern", "links", "Birch", "2024-03-01") in named_facts(newer)
    assert "not both" in refusal(file, undirected=True, two_sided=True)


def test_interpolation_holds_out_both_ends_of_an_undirected_fact():
    data = for_interpolation(load_dataset(CONTACTS, undirected=True))
    for facts in (data.train, data.valid, data.test):
        assert sorted(facts.tolist()) == sorted(facts[:, [2, 1, 0, 3]].tolist())


@pytest.mark.parametrize("direction", ["Directed", "Undirected"])
@pytest.mark.parametrize("labelled", [True, False])
def test_gephis_type_is_a_direction(direction, labelled, file):
    rows = [(s, o, direction, n, r if labelled else "", t, 1) for n, (s, r, o, t) in enumerate(ROWS)]
    data = load_dataset(
        saved(file, [("Source", "Target", "Type", "Id", "Label", "Timestamp", "Weight"), *rows])
    )
    assert list(data.relations) == ["calls" if labelled else "links"]
    assert data.num_facts == (120 if direction == "Undirected" else 60)


@pytest.mark.parametrize(
    ("header", "cells", "columns", "expected"),
    [
        ("date,time", "2021-03-01,08:05:00", None, "2021-03-01T08:05"),
        ("date,time", "25/03/2021,8:05 PM", None, "2021-03-25T20:05"),
        ("year,month,day", "2021,3,1", None, "2021-03-01"),
        ("day,month,year", "1,3,2021", None, "2021-03-01"),
        ("year,month,day,time", "2021,3,1,08:05", None, "2021-03-01T08:05"),
        ("y,m,d", "2021,Mar,1", "y+m+d", "2021-03-01"),
        ("y,m,d,h", "2021,3,1,8", "y + m + d + h", "2021-03-01T08:00"),
        ("y,m,d,hhmm", "2021,3,1,805", "4+5+6+7", "2021-03-01T08:05"),
        ("y,m,d,h,min", "2021,3,1,8,5", "y+m+d+h+min", "2021-03-01T08:05"),
        ("a+b,a,b", "2021-03-01,x,y", "a+b", "2021-03-01"),
    ],
)
def test_a_time_of_several_columns(header, cells, columns, expected, file):
    saved(file, f"source,type,target,{header}\nA,r,B,{cells}\n")
    data = load_dataset(file, columns=columns and f"source,type,target,{columns}", time_unit="minute")
    assert data.timeline.label(0).removesuffix("T00:00") == expected


def test_newer_events_and_watchlists_join_their_times_as_the_run_did(file, tmp_path, cli):
    def table(days):
        return [("who", "whom", "y", "m", "d"), *(("A", "B", *day.timetuple()[:3]) for day in days)]

    options = {"columns": "who,whom,y+m+d", "progress": False, "baselines": False}
    run = tkgrl.load_run(
        tkgrl.fit("recurrency", saved(file, table(DAYS[:50])), out=tmp_path / "r", **options).path
    )
    assert run.with_events(saved(file, table(DAYS[50:]))).dataset.num_steps == 60
    asked = cli("predict", run.path, "--queries", saved(file, "who,y,m,d\nA,2024,2,25\n"), "--json")[1]
    assert json.loads(asked)["query"]["time"] == "2024-02-25"


@pytest.mark.parametrize("columns", [None, "actor1,event_type,actor2,event_date", "3,2,4,1"])
def test_an_export_keeps_its_events_of_one_actor_and_skips_its_tags(columns, file):
    top = "event_date,event_type,actor1,actor2,note\n#date+occurred,#event+type,#group +name,#group+second,\n"
    saved(file, top + "2021-03-01,Protests,Crowd,,x\n2021-03-02,Battles,Army,Rebels,x\n")
    data = load_dataset(file, columns=columns)
    assert ("Crowd", "Protests", "(no other actor)", "2021-03-01") in named_facts(data)
    assert data.num_facts == 2
    with pytest.warns(DataWarning, match="skipped 1 of 2"):
        assert load_dataset(file, columns=columns, blank_actor="").num_facts == 1


def test_ucdps_columns_are_known(file):
    saved(file, "year,month,day,country,type_of_violence,side_a,side_b\n1989,1,2,X,State-based,Army,Rebels\n")
    assert named_facts(load_dataset(file)) == [("Army", "State-based", "Rebels", "1989-01-02")]


@pytest.mark.parametrize(
    ("times", "labels"),
    [
        (["0.75", "0.01", "2.5"], ["0.01", "0.75", "2.50"]),
        (["2002/03", "1999/00", "2001/2002"], ["1999", "2001", "2002"]),
        (["Tue Mar 2 09:16:07 2021 +0100", "Mon Mar 1 09:16:07 2021 +0100"], ["2021-03-01", "2021-03-02"]),
    ],
)
def test_fractions_seasons_and_gits_dates(times, labels):
    data = load_dataset([("a", "r", "b", time) for time in times])
    assert [data.timeline.label(step) for step in data.facts[:, 3]] == labels
    assert [data.timeline.step(label) for label in labels] == data.facts[:, 3].tolist()


@pytest.mark.parametrize("ids", ["{:08}", "{}", "person{}"])
def test_a_static_graph_is_never_read_as_events(ids, tmp_path):
    triples = [
        (ids.format(10_000_000 + n % 7), "part_of", ids.format(10_000_000 + n * n % 7)) for n in range(30)
    ]
    for name in ("train.txt", "valid.txt", "test.txt"):
        saved(tmp_path / name, triples, delimiter="\t")
    assert tkgrl.load_dataset(tmp_path).static
    assert "static graph" in refusal(tmp_path / "train.txt")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(b"a,b\0,c,2024-01-01\n", "a NUL byte"), (b"\0" * 99, "a NUL byte"), (b"\xff\xfe\x81\x01", "no text")],
)
def test_damage_is_named_with_its_line(damage, cause, file):
    file.write_bytes(text_of([HEADER, *ROWS]).encode() + damage)
    assert "line 62: the file is damaged" in refusal(file)
    assert cause in refusal(file)


def test_one_run_tells_of_all_that_is_wrong(file, tmp_path):
    saved(file, [HEADER, *ROWS])
    assert all(f"'{name}'" in refusal(file, columns="who,relation,whom,time") for name in ("who", "whom"))
    message = refusal(saved(file, "a,b,c,03/04/2024\na,,c,04/04/2024\na,b,c,05/04/2024\n"))
    assert "day first or month first" in message
    assert "line 2: the relation is empty" in message
    message = refusal([saved(tmp_path / "a.csv", "1,2\n"), saved(tmp_path / "b.csv", "")])
    assert "a.csv has 2 column(s)" in message
    assert "b.csv holds no rows" in message


@pytest.mark.parametrize("twin", ["New\xa0York", "\uff2eew York", "New York\u200b", "New\u202fYork"])
def test_names_that_look_the_same_are_one(twin):
    data = load_dataset([("New York", "r", "Oslo", 1), (twin, "r", "Oslo", 2)])
    assert list(data.entities) == ["New York", "Oslo"]
    assert data.entities.ids_of([twin]) == [0]


def test_further_columns_of_an_entity_list_are_pointed_out():
    assert noted(
        load_dataset(ROWS, entities=[("name", "size"), ("Ash0", "big")]), "'size' (it has 'big') are not read"
    )
