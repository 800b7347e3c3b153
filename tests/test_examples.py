"""The examples and the README's commands do what they say."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from graphs import Popularity

import tkgrl

ROOT = Path(__file__).parent.parent


def test_the_rule_of_thumb_beats_chance_in_the_environment():
    example = runpy.run_path(ROOT / "examples" / "walk_the_environment.py")
    by_chance, by_rule = (example["success_rate"](example[name]) for name in ("at_random", "repeat_the_past"))
    assert by_rule > 2 * by_chance > 0


def test_the_plug_in_trains_and_reopens(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert cli("train", "--agent", "own_forecaster:Latest", "--out", tmp_path)[0] == 0
    popularity = tkgrl.fit(Popularity, out=tmp_path / "popularity", progress=False).metrics
    reopened = tkgrl.load_run(tmp_path, plugin="own_forecaster:Latest").evaluate()
    assert reopened["test"]["mrr"] > popularity["test"]["mrr"] + 0.05


def test_one_call_passes_the_plug_in_and_catches_the_leaks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert {"future", "other_queries", "seed"} < set(
        tkgrl.check_forecaster("own_forecaster:Latest", epochs=1)
    )
    for cheat, caught in (("ReadsTheBatch", {"other_queries"}), ("WidensTheView", {"future", "cutoff"})):
        with pytest.raises(tkgrl.ContractError) as error:
            tkgrl.check_forecaster(f"leaky_forecasters:{cheat}")
        assert set(error.value.failures) == caught


class Careless(tkgrl.Forecaster):
    """It draws from no seeded stream, keeps the result outside its buffers, and claims to be normalised."""

    normalised, favourites = True, 0.0

    def phases(self, context):
        self.favourites = np.random.default_rng().random(self.num_entities) * 1e-2
        return []

    def score(self, history, queries):
        return self.favourites - np.tile(
            history.degree(np.arange(self.num_entities)) // 99, (len(queries), 1)
        )


def test_the_other_checks_can_fail_too():
    with pytest.raises(tkgrl.ContractError) as error:
        tkgrl.check_forecaster(Careless)
    assert set(error.value.failures) == {"distribution", "reloading", "usefulness", "seed"}


def test_the_first_command_of_the_readme_explains_a_forecast(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    block = re.search(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    install, *commands = (shlex.split(part) for part in block.replace("\\\n", "").split("&&"))
    assert install == ["pip", "install", "."]
    for program, *arguments in commands:
        status, output, _ = cli(*arguments)
        assert (program, status) == ("tkgrl", 0)
    assert " 1. " in output and "-->" in output


def test_the_tutorial_leads_from_a_file_to_the_page(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, outputs = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), ""
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            runpy.run_path(ROOT / arguments[0], run_name="__main__")
            continue
        status, output, errors = cli(*arguments)
        assert (program, status) == ("tkgrl", 0), errors
        outputs += output
    assert "better than both baselines" in outputs and '"Newhaven","Ship grain to"' in outputs
    assert "Alderbay" in (tmp_path / "alderbay.html").read_text(encoding="utf-8")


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
