"""What a forecasting command is given is checked before the work that it would waste. All synthetic."""

import json

import pytest
from support.sheets import HEADER, ROWS, saved

import tkgrl
from tkgrl.data.graph.index import FactIndex

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

ASKED = ("--subject", "a;b", "--relation", "07")


@pytest.fixture
def table(tmp_path):
    return saved(tmp_path / "events.csv", [HEADER, *ROWS])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("predict", *ASKED, "--top", 100_001), "top must be"),
        (("predict", "--relation", "07"), "either a subject or an object"),
        (("predict", *ASKED, "--answer", "a;b", "--new-only"), "not both"),
        (("predict", *ASKED, "--when"), "give the subject, the relation and the object"),
        (("predict", *ASKED, "--object", "042", "--when", "--within", "soon"), "The window must be"),
        (("predict", *ASKED, "--replace"), "is for --events"),
        (("explain", *ASKED, "--paths", 0), "paths must be"),
        (("explain", *ASKED, "--facts", 0), "--facts"),
        (("explain", *ASKED, "--queries", "absent.csv"), "not both"),
        *(
            (("explain", *ASKED, flag, "absent.csv"), "no file")
            for flag in ("--events", "--suppose", "--among")
        ),
        (("outlook", "--top", 100_001), "top must be"),
        (("outlook", "--within", "soon"), "The window must be"),
        (("outlook", "--check", "absent.json"), "absent.json"),
        (("serve", "absent.csv", "--port", 0), "no file or folder absent.csv"),
    ],
)
def test_a_bad_flag_is_refused_before_reading(command, cause, table, refused, monkeypatch):
    monkeypatch.setattr("tkgrl.forecasts.untrained.load_dataset", lambda *_, **__: pytest.fail("It was read"))
    assert cause in refused(command[0], table, *command[1:])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("predict", "--subject", "a;b", "--relation", "sings"), "Unknown relation"),
        (("predict", *ASKED, "--answer", "Atlantis"), "Unknown entity"),
        (("predict", *ASKED, "--time", "1999-01-01"), "before the data"),
        (("predict", *ASKED, "--object", "Atlantis", "--when"), "Unknown entity"),
        (("predict", "--subject", "Atlantis", "--relation", "07", "--without", "STRUCK"), "Unknown entity"),
        (("explain", "--subject", "Atlantis", "--relation", "07", "--json"), "Unknown entity"),
        (("explain", "--subject", "a;b", "--support", "a;b", "Atlantis", "2024-03-02"), "Unknown entity"),
        (("outlook", "--relation", "sings"), "Unknown relation"),
        (("outlook", "--within", "1h"), "shorter than one step"),
    ],
)
def test_a_bad_name_is_refused_before_anything_is_built(command, cause, table, refused, monkeypatch):
    struck = saved(table.with_name("struck.csv"), [HEADER, ROWS[0]])
    monkeypatch.setattr(FactIndex, "__init__", lambda *_: pytest.fail("An index was built"))
    assert cause in refused(
        command[0], table, *(struck if part == "STRUCK" else part for part in command[1:])
    )


def test_a_datasets_folder_answers_as_a_table_does(tmp_path, cli):
    rows = [(f"port{n % 5}", "calls", f"port{n % 3}", n // 2) for n in range(40)]
    for split, part in (("train", rows[:30]), ("valid", rows[30:34]), ("test", rows[34:])):
        saved(tmp_path / f"{split}.txt", part, delimiter="\t")
    status, output, _ = cli("explain", tmp_path, "--subject", "port1", "--json")
    assert status == 0
    assert json.loads(output) == tkgrl.without_training(rows).explain("port1").to_dict()


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("events.csv", "neither a run nor a dataset"),
        ("train.txt", "no test.txt"),
        ("one/run.json", "one of its runs"),
    ],
)
def test_a_folder_that_is_neither_gets_its_true_cause(file, cause, tmp_path, refused):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    saved(tmp_path / file, "a\tcalls\tb\t1\n")
    assert cause in refused("predict", tmp_path, *ASKED)
