"""The commands of the README and the docs work, and the docs agree with the code."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas
import pytest
from support.folders import ROOT

import tkgrl
from tkgrl.registry import FORECASTERS
from tkgrl.training.loop import Trainer

PAGES = {
    page.stem: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", PAGES[page], re.DOTALL)


def run_commands(block, cli):
    """Their output. Installing is left to CI, and `torchrun` itself to test_distributed.py."""
    outputs = ""
    for line in re.split(r"\n|&&", block.strip()):
        program, *arguments = shlex.split(
            re.sub(r"^ ?(torchrun .*|python) -m tkgrl\.", "tkgrl ", line), comments=True
        )
        if program == "python":
            runpy.run_path(ROOT / arguments[0], run_name="__main__")
        elif program not in ("pip", "pytest"):
            status, output, errors = cli(*arguments)
            assert (program, status) == ("tkgrl", 0), (line, errors)
            outputs += output
    return outputs


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_first_command_of_the_readme_explains_a_forecast(cli):
    output = run_commands(blocks("README")[0][1], cli)
    assert " 1. " in output
    assert "-->" in output


def test_the_tutorial_leads_from_a_file_to_the_page(cli, tmp_path):
    outputs = "".join(run_commands(block, cli) for _, block in blocks("tutorial"))
    assert "better than both baselines" in outputs
    assert '"Newhaven","Ship grain to"' in outputs
    assert "Alderbay" in (tmp_path / "alderbay.html").read_text(encoding="utf-8")


@pytest.fixture
def matches():
    """Synthetic stand-ins for the files that the docs suppose their reader to have."""
    teams, days = ["Brazil", "Chile", "Peru"], pandas.date_range("2023-06-01", "2024-11-30", freq="5D")
    rows = [(teams[n % 3], "Friendly", teams[(n + 1) % 3], day.date()) for n, day in enumerate(days)]
    frame = pandas.DataFrame(rows, columns=["home_team", "tournament", "away_team", "date"])
    plain = frame.set_axis(["subject", "relation", "object", "time"], axis=1)
    frame[:-2].to_csv("matches.csv", index=False)
    plain[:40].to_excel("2023.xlsx", index=False)
    plain[40:].to_csv("2024-all.csv.gz", index=False)
    frame[-2:].to_csv("this-week.csv", index=False)
    Path("watchlist.csv").write_text("subject,relation,object\nBrazil,Friendly,\n")
    return frame


@pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")
@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page) and page != "tutorial"))
def test_every_other_command_runs(page, cli, matches, trained, monkeypatch):
    """Without epochs, for speed. A run that a page opens but does not train is lent to it."""
    text, names = PAGES[page], {"frame": matches, "tkgrl": tkgrl}
    for name, agent in {"demo": "titer", "regcn": "regcn"}.items():
        if f"runs/{name}" in text and f"--out runs/{name}" not in text:
            shutil.copytree(trained(agent).path, f"runs/{name}")
    if page == "forecasts":
        Path("this-week.csv").write_text("subject,relation,object,time\nAlderbay,Invite,Dunbay,2024-07-20\n")
        Path("watchlist.csv").write_text("subject,relation,object\nAlderbay,Invite,\n")
    monkeypatch.syspath_prepend(ROOT / "examples")
    if page != "own-model":
        monkeypatch.setattr(Trainer, "_goes_on", lambda *_: False)
    for language, block in blocks(page)[page == "README" :]:
        run_commands(block, cli) if language == "sh" else exec(block, names)


def test_each_model_has_a_page_and_a_row_in_the_readme():
    for model in FORECASTERS:
        assert f"--agent {model}`" in PAGES[model]
        assert f"](docs/{model}.md)" in PAGES["README"]


def test_the_table_of_results_is_what_its_command_prints(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import configs
    from benchmarks.ledger import Ledger
    from benchmarks.table import LEDGER, finished_rows, markdown

    assert markdown(finished_rows(LEDGER)) in PAGES["results"]
    assert all(table in PAGES["results"] for table in configs.markdown(Ledger("configs")))


def test_every_shipped_config_has_a_figure():
    default = re.findall(r"(?m)^\| `(\w+)` \| `([\w-]+)` \| \d", PAGES["results"])
    with_figures = [part for part in PAGES["results"].split("\n#") if re.search(r"\b\d+\.\d\d\b", part)]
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
