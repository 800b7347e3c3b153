"""The manual's examples run and print what it shows, and the manual agrees with the code."""

import contextlib
import re
import shutil

import pandas
import pytest
from support.folders import EXAMPLES, ROOT
from support.manual import PAGES, examples, is_shown_by, printed_by

from tkgrl.registry import FORECASTERS

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

FIRST_PAGES = ("README", "tutorial")  # The others use their files and runs.
SHOWN = "Training on demo\n...\nepoch 2/2: 1.5 s, reward 0.350\n 1.  52.70%  Dunbay, in 14 cases\n"
PRINTED = "Training on demo\nepoch 1/2\nepoch 2/2: 9.0 s, reward 0.362\n 1. 51.20%  Dunbay, in 14 cases\n"


@pytest.mark.parametrize(
    ("old", "new", "matches"),
    [
        ("", "", True),
        ("Dunbay", "Elmbay", False),
        ("14 cases", "15 cases", False),
        ("51.20%", "41.20%", False),
        ("0.362", "0.120", False),
        ("\n 1.", "\nA new line\n 1.", False),
        ("Training on demo\n", "", False),
    ],
)
def test_only_measured_numbers_may_differ_from_the_page_and_only_a_little(old, new, matches):
    assert is_shown_by(SHOWN, PRINTED.replace(old, new)) == matches


def outputs_of(page):
    """Each example of `page` beside what it prints, in the current folder."""
    names = {"__name__": "manual"}
    return [(example, printed_by(example, names)) for example in examples(page)]


@pytest.fixture(scope="module")
def first_pages(tmp_path_factory):
    """The folder of a reader who has followed the first pages, and what those printed."""
    folder = tmp_path_factory.mktemp("reader")
    teams, days = ["Brazil", "Chile", "Peru"], pandas.date_range("2023-06-01", "2024-11-30", freq="5D")
    rows = [(teams[n % 3], "Friendly", teams[(n + 1) % 3], day.date()) for n, day in enumerate(days)]
    # A synthetic stand-in for the table that the README supposes its reader to have.
    matches = pandas.DataFrame(rows, columns=["home_team", "tournament", "away_team", "date"])
    matches.to_csv(folder / "matches.csv", index=False)
    with contextlib.chdir(folder):
        return folder, {page: outputs_of(page) for page in FIRST_PAGES}


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(page for page in PAGES if examples(page)))
def test_each_example_prints_what_its_page_shows(page, first_pages, tmp_path, monkeypatch):
    folder, outputs = first_pages
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "reader"))
    monkeypatch.syspath_prepend(EXAMPLES)
    results = outputs[page] if page in outputs else outputs_of(page)
    assert any(example.shown for example, _ in results)
    for example, printed in results:
        assert is_shown_by(example.shown, printed), f"{example.code}\nprinted:\n{printed}"


@pytest.mark.slow
def test_the_tutorial_writes_its_page(first_pages):
    assert "Kelpford" in (first_pages[0] / "alderbay.html").read_text(encoding="utf-8")


def test_no_output_stands_without_the_example_that_prints_it():
    for page, text in PAGES.items():
        assert text.count("```text") == sum(bool(example.shown) for example in examples(page)), page


def test_each_model_has_a_page_and_a_row_in_the_readme():
    for model in FORECASTERS:
        assert f"--agent {model}`" in PAGES[model]
        assert f"](docs/{model}.md)" in PAGES["README"]


def test_the_table_of_results_is_what_its_command_prints(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import configs, depth, observations
    from benchmarks.ledger import Ledger
    from benchmarks.table import LEDGER, finished_rows, markdown

    assert markdown(finished_rows(LEDGER)) in PAGES["results"]
    assert all(table in PAGES["results"] for table in configs.markdown(Ledger("configs")))
    assert all(table in PAGES["results"] for table in (*depth.markdown(), *observations.markdown()))


def test_every_shipped_config_has_a_figure():
    default = re.findall(r"(?m)^\| `(\w+)` \| `([\w-]+)` \| \d", PAGES["results"])
    an_mrr = r"\b\d+\.\d\d\b|\b\d+\.\d ± "  # With two decimals, or with one and its deviation.
    with_figures = [part for part in PAGES["results"].split("\n#") if re.search(an_mrr, part)]
    named = {f"{model}-{data}" for data, model in default}
    named |= set(re.findall(r"([\w-]+)(?=`| --)", "".join(with_figures)))
    assert {file.stem for file in (ROOT / "tkgrl" / "configs").glob("*.toml")} <= named


def test_the_docs_link_only_to_what_exists():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, section in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if section:
                headings = re.findall("(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
                assert section in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
