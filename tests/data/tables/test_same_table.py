"""One table gives the same facts and the same forecast, however it is saved, cut up or added to."""

import json
import random
from datetime import date, timedelta
from itertools import pairwise

import duckdb
import openpyxl
import pandas
import pytest
from support.sheets import HEADER, NAMES, named_facts, refusal, saved

import tkgrl
from tkgrl import UserError, load_dataset

START = date(2023, 12, 4)


def random_rows(rng, days=70):
    """Synthetic events in time order, with some exact duplicates. Every name is there on the first day."""
    rows = [(name, relation, NAMES[0], START) for name in NAMES for relation in ("meets", "07")]
    for day in range(days):
        for _ in range(rng.randint(1, 4)):
            rows.append(
                (rng.choice(NAMES), rng.choice(["meets", "07"]), rng.choice(NAMES), START + timedelta(day))
            )
            rows += rows[-1:] if rng.random() < 0.1 else []
    return rows


def as_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in (HEADER, *rows):
        book.active.append(row)
    book.save(path)
    return path


def as_parquet(path, rows):
    duckdb.from_df(pandas.DataFrame(rows, columns=HEADER)).write_parquet(str(path))
    return path


def as_json_lines(path, rows):
    return saved(
        path, "".join(json.dumps(dict(zip(HEADER, row, strict=True)), default=str) + "\n" for row in rows)
    )


FILES = {
    "csv": lambda path, rows: saved(path, [HEADER, *rows]),
    "tsv": lambda path, rows: saved(path, [HEADER, *rows], delimiter="\t"),
    "parquet": as_parquet,
    "xlsx": as_workbook,
    "jsonl": as_json_lines,
}


def written(folder, rows, kind, rng):
    rows = rng.sample(rows, len(rows))
    if kind == "frame":
        return pandas.DataFrame(rows, columns=HEADER)
    return FILES[kind](folder / f"{rng.random()}.{kind}", rows)


def overlapping_parts(rows, rng):
    """Three periods of whole days, each of which starts up to nine days before the one before it ends."""
    cuts = [0, rng.randint(20, 30), rng.randint(45, 55), 70]
    periods = [range(start - rng.randrange(10), end) for start, end in pairwise(cuts)]
    return [[row for row in rows if (row[3] - START).days in period] for period in periods]


def forecast(predictor):
    answers = predictor.predict(NAMES[1], "meets").answers
    return {answer.entity: pytest.approx(answer.probability, abs=1e-6) for answer in answers}


@pytest.mark.slow
@pytest.mark.parametrize("time_unit", ["day", "week"])
@pytest.mark.parametrize("seed", range(4))
def test_every_form_gives_the_same_facts_and_forecast(seed, time_unit, tmp_path):
    rng = random.Random(seed)
    rows = random_rows(rng)
    days = {"day": 1, "week": 7}[time_unit]
    expected = sorted((*row[:3], str(row[3] - timedelta((row[3] - START).days % days))) for row in rows)
    parts = overlapping_parts(rows, rng)
    forms = [written(tmp_path, rows, kind, rng) for kind in (*FILES, "frame")]
    forms.append([written(tmp_path, part, rng.choice(list(FILES)), rng) for part in rng.sample(parts, 3)])
    datasets = [load_dataset(form, time_unit=time_unit) for form in forms]
    assert all(named_facts(data) == expected for data in datasets)
    assert len({data.fingerprint for data in datasets}) == 1
    whole = forecast(tkgrl.without_training(datasets[0]))
    assert all(forecast(tkgrl.without_training(data)) == whole for data in datasets[-2:])
    in_parts = tkgrl.without_training(written(tmp_path, parts[0], "csv", rng), time_unit=time_unit)
    for part in parts[1:]:
        in_parts = in_parts.with_events(written(tmp_path, part, "frame", rng))
    assert forecast(in_parts) == whole

    first = load_dataset(written(tmp_path, parts[0], "csv", rng), time_unit=time_unit)
    run = tkgrl.load_run(
        tkgrl.fit("recurrency", first, out=tmp_path / "run", progress=False, baselines=False).path
    )
    updated = run
    for part in parts[1:]:
        updated = updated.with_events(written(tmp_path, part, rng.choice([*FILES, "frame"]), rng))
    at_once = run.with_events(forms[0])
    assert named_facts(updated.dataset) == named_facts(at_once.dataset) == expected
    assert forecast(updated) == forecast(at_once)


DAILY = [("A", "calls", "BCD"[day % 3], START + timedelta(day)) for day in range(40)]


def test_a_newer_event_like_one_of_the_same_week_is_new(tmp_path):
    run = tkgrl.fit("recurrency", DAILY[:38], out=tmp_path, time_unit="week", progress=False, baselines=False)
    assert DAILY[38][:3] == DAILY[35][:3]
    newer = run.with_events(DAILY[38:39])
    assert newer.dataset.num_facts == 39 == newer.with_events(DAILY[38:39]).dataset.num_facts


@pytest.mark.slow
def test_an_edition_that_lacks_rows_is_asked_about(tmp_path):
    edition = [row for day, row in enumerate(DAILY) if day >= 10 and day != 20]
    files = [
        saved(tmp_path / "new.csv", [HEADER, *edition]),
        saved(tmp_path / "old.csv", [HEADER, *DAILY[:30]]),
    ]
    assert "repeats 19 event(s)" in refusal(files)
    assert "lacks 1 of its period" in refusal(files)
    run = tkgrl.fit("recurrency", files[1], out=tmp_path / "run", progress=False, baselines=False)
    with pytest.raises(UserError, match="lacks 1 of its period"):
        run.with_events(files[0])
    for overlap, facts in {"merge": 40, "replace": 39, "add": 59}.items():
        together = load_dataset(files, overlap=overlap)
        assert together.num_facts == facts
        assert named_facts(run.with_events(files[0], overlap=overlap).dataset) == named_facts(together)


def test_files_of_one_period_that_share_no_row_are_all_kept(tmp_path):
    files = [saved(tmp_path / f"{n}.csv", [HEADER, *DAILY[n::2]]) for n in range(2)]
    assert load_dataset(files).num_facts == 40


def test_rows_that_chance_could_have_doubled_are_never_dropped_unasked(tmp_path):
    rng = random.Random(0)
    rows = [("A", "calls", rng.choice("BCDEFG"), START + timedelta(rng.randrange(30))) for _ in range(200)]
    files = [saved(tmp_path / f"{n}.csv", [HEADER, *rows[n::2]]) for n in range(2)]
    assert "overlap='add'" in refusal(files)
    assert load_dataset(files, overlap="add").num_facts == 200


def test_describe_accounts_for_the_rows_that_two_files_share(tmp_path, cli):
    files = [saved(tmp_path / f"{n}.csv", [HEADER, *rows]) for n, rows in enumerate([DAILY[:30], DAILY[20:]])]
    assert "50 = 40 facts" in (text := cli("describe", *files)[1])
    assert "+ 10 that give way" in text
