"""Benchmark folders as people save them."""

import pytest

import tkgrl
from tkgrl import DataWarning, UserError
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.registry import FORECASTERS

IDS = {
    "train": [(0, 0, 1, 0), (1, 1, 2, 24), (2, 0, 0, 24), (0, 0, 1, 96)],
    "valid": [(0, 1, 2, 120), (3, 0, 1, 120)],
    "test": [(0, 0, 1, 168), (1, 0, 3, 192)],
}
NAMES = {
    "train": [("NA", "meets", "null", "2014-01-03"), ("042", "pays, late", "NA", "2014-01-06")],
    "valid": [("Côte d'Ivoire", "meets", "042", "2014-01-20")],
    "test": [("null", "meets", "NA", "2014-01-21")],
}


def write(folder, splits, separator="\t", cell="{}", end="\n", top="", encoding="utf-8", **others):
    folder.mkdir(exist_ok=True)
    for split, rows in splits.items():
        lines = [separator.join(map(cell.format, row)) + end for row in rows]
        (folder / f"{split}.txt").write_text(top + "".join(lines), encoding=encoding, newline="")
    for name, text in others.items():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    return folder


def load(folder, splits, **style):
    return tkgrl.load_dataset(write(folder, splits, **style))


def test_ids_are_kept_and_gaps_stay_gaps(tmp_path):
    data = load(tmp_path, IDS, entity2id="B\t1\t1900\nA\t0\nC\t2\nD\t3\nE\t4\n", stat="5\t2\t0")
    assert data.train.tolist() == [[0, 0, 1, 0], [1, 1, 2, 1], [2, 0, 0, 1], [0, 0, 1, 4]]
    assert (list(data.entities), list(data.relations), data.timeline.label(4)) == (
        list("ABCDE"),
        ["0", "1"],
        96,
    )


def test_names_are_text_and_dates_keep_their_gaps(tmp_path):
    data = load(tmp_path, NAMES)
    assert list(data.entities) == ["042", "Côte d'Ivoire", "NA", "null"]
    assert data.facts[:, 3].tolist() == [0, 3, 17, 18]  # Friday to Monday is three days.
    assert data.timeline.label(19) == "2014-01-22"


@pytest.mark.slow
@pytest.mark.parametrize("splits", [IDS, NAMES], ids=["ids", "names"])
@pytest.mark.parametrize(
    "style",
    [
        {"end": "\r\n"},
        {"end": "\n\n \n"},
        {"end": "\t0\n"},
        {"encoding": "utf-8-sig"},
        {"cell": " {} "},
        {"separator": ";"},
        {"separator": "|"},
        {"separator": ",", "cell": '"{}"'},
        {"top": " Subject \tRELATION\tobject\tTime\n"},
        {"top": "Events of 2014\n\nhead\trelation\ttail\tdate\n"},
    ],
    ids=str,
)
def test_a_file_as_people_save_it_gives_the_clean_result(splits, style, tmp_path):
    assert load(tmp_path / "a", splits, **style).fingerprint == load(tmp_path / "b", splits).fingerprint


@pytest.mark.parametrize("splits", [IDS, NAMES], ids=["ids", "names"])
def test_row_order_changes_nothing(splits, tmp_path):
    shuffled = {split: rows[::-1] for split, rows in splits.items()}
    assert shuffled != splits
    assert load(tmp_path / "a", shuffled).fingerprint == load(tmp_path / "b", splits).fingerprint


@pytest.mark.parametrize(
    "spelling", ["{d}/01/2014", "01/{d}/2014", "201401{d}", "{d} Jan 2014", "2014/01/{d} 00:00"]
)
def test_date_spellings(spelling, tmp_path):
    respelt = {
        split: [(*row[:3], spelling.format(d=row[3][-2:])) for row in rows] for split, rows in NAMES.items()
    }
    assert load(tmp_path / "a", respelt).fingerprint == load(tmp_path / "b", NAMES).fingerprint


def test_time_may_start_at_one(tmp_path):
    data = load(
        tmp_path, {split: [(*row[:3], row[3] // 24 + 1) for row in rows] for split, rows in IDS.items()}
    )
    assert (data.train[:, 3].tolist(), data.timeline.label(0)) == ([0, 1, 1, 4], 1)


def test_a_missing_validation_split_is_cut_from_training_by_time(tmp_path):
    with pytest.warns(DataWarning, match="no valid.txt"):
        data = load(tmp_path, {"train": IDS["train"], "test": IDS["test"]})
    assert (len(data.train), data.valid.tolist(), len(data.test)) == (3, [[0, 0, 1, 4]], 2)


def test_rows_without_an_actor_are_counted(tmp_path):
    with pytest.warns(DataWarning, match="skipped 1 of 5 row"):
        data = load(tmp_path, NAMES | {"test": [*NAMES["test"], ("NA", "meets", "", "2014-01-21")]})
    assert len(data.test) == 1


@pytest.mark.parametrize(
    ("splits", "style", "cause"),
    [
        ({"train": IDS["train"]}, {}, "has no test.txt"),
        (IDS | {"test": []}, {}, "test.txt holds no rows"),
        (IDS | {"test": [*IDS["test"], (0, 1)]}, {}, r"test.txt, line 3: 2 cell.* where 4"),
        (IDS | {"test": [*IDS["test"], (0, 1, 2, "soon")]}, {}, "line 3: the time 'soon'"),
        (
            IDS | {"test": [*IDS["test"], (0, 1, 10**12, 192)]},
            {},
            "line 3: the entity id 1000000000000 is past",
        ),
        (IDS | {"test": [*IDS["test"], (0, 1, 2, 10**15 + 1)]}, {}, "line 3: .* the limit is"),
        (
            IDS,
            {"entity2id": "A\t0\nB\t1\nC\t2\n"},
            "valid.txt, line 2: the entity id 3 is not in entity2id.txt",
        ),
        (IDS, {"entity2id": "A\t0\nB\t0\n"}, "line 2: the id 0 is listed twice"),
        (IDS, {"stat": "2\t2"}, "past the 2 that stat.txt counts"),
        (NAMES, {"encoding": "cp1252"}, "valid.txt is not UTF-8"),
        (NAMES | {"test": [("a", "b", "c", "03/04/2014")]}, {}, "day first or month first"),
        (
            NAMES | {"test": [("a", "b", "c", "2014-02-30")]},
            {},
            "line 1: the time '2014-02-30' is not a date",
        ),
    ],
)
def test_bad_input_names_its_cause(splits, style, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        load(tmp_path, splits, **style)


def test_a_file_cut_inside_its_last_number_is_refused(tmp_path):
    train = write(tmp_path, IDS) / "train.txt"
    train.write_bytes(train.read_bytes()[:-2])
    with pytest.raises(UserError, match="line 4: the file stops inside this row"):
        tkgrl.load_dataset(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("agent", FORECASTERS)
def test_a_stray_date_in_the_year_9999_costs_nothing(agent, tmp_path):
    data = load(tmp_path / "data", NAMES | {"test": [*NAMES["test"], ("NA", "meets", "null", "9999-01-01")]})
    run = tkgrl.fit(agent, data, out=tmp_path / "run", progress=False)
    assert run.predict("NA", "meets").query.time == "9999-01-02"


@pytest.mark.parametrize(
    ("timeline", "step", "label"),
    [
        (Timeline("2014-11-01", "month"), 3, "2015-02"),
        (Timeline("1786-01-01", "year"), 200, "1986"),
        (Timeline("2014-01-06", "week"), 2, "2014-01-20"),
        (Timeline("2014-01-01", "minute", 15), 5, "2014-01-01T01:15"),
        (Timeline(48, None, 24), 2, 96),
    ],
)
def test_steps_and_labels_are_inverse(timeline, step, label):
    assert (timeline.label(step), timeline.step(label)) == (label, step)


def test_finding_a_name():
    names = Vocabulary("entity", ["Barack_Obama", "Osama", "<Paris>", "US", "us"])
    assert [names.find(name) for name in ("barack obama", "paris", "US", "us")] == [0, 2, 3, 4]
    with pytest.raises(UserError, match="Did you mean 'Barack_Obama' or 'Osama'"):
        names.find("Obama")
    with pytest.raises(UserError, match="could be 'US' or 'us'"):
        names.find("Us")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "first"),
    [
        ("icews14", (74_845, 8_514, 7_371, 7_128, 230), "2014-01-01"),
        ("icews14-titer", (63_685, 13_823, 13_222, 7_128, 230), "2014-01-01"),
        ("icews14-interpolation", (72_826, 8_941, 8_963, 7_128, 230), "2014-01-01"),
        ("icews18", (373_018, 45_995, 49_545, 23_033, 256), "2018-01-01"),
        ("yago", (161_540, 19_523, 20_026, 10_623, 10), 0),
        ("wiki", (539_286, 67_538, 63_110, 12_554, 24), "1786"),
    ],
)
def test_the_published_benchmarks(name, sizes, first, real):
    data = real(name)
    assert (len(data.train), len(data.valid), len(data.test), data.num_entities, data.num_relations) == sizes
    assert (data.timeline.label(0), data.split_by_time) == (first, "interpolation" not in name)


def test_a_name_may_have_a_stray_quote_or_end_in_a_no_break_space(tmp_path):
    data = load(tmp_path, NAMES | {"test": [('"Al', "meets", "NA\xa0", "2014-01-21")]})
    assert {'"Al', "NA\xa0", "NA"} <= set(data.entities)
