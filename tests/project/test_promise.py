"""What the last release's manual shows still works, and all that today's manual names exists."""

import json
import re
from pathlib import Path

import pytest
from released.write_interface import COMMANDS, FLAG, flags_of, manual, public_names
from support.folders import ROOT

import tkgrl

RELEASED = json.loads((ROOT / "tests" / "released" / "interface-2.json").read_text(encoding="utf-8"))
CHANGELOG = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
PAGES = manual(ROOT)
# Those of pytest, TensorBoard, torchrun and the examples.
OTHER_PROGRAMS_FLAGS = {
    *("--nnodes", "--node-rank", "--master-addr", "--rdzv-backend"),
    "--vector",
    "--edges",
    "--baseline-share",
    "--dist",
    "--logdir",
    "--standalone",
    "--nproc-per-node",
    "--max-restarts",
}


def broken_calls(then, now):
    """The arguments of `then` that a call could no longer give or leave out as it did."""

    def parsed(arguments):
        star = next((place for place, text in enumerate(arguments) if text[0] == "*"), len(arguments))
        pairs = enumerate(text.partition("=") for text in arguments if text != "*")
        return {name: (place if place < star else None, default) for place, (name, _, default) in pairs}

    then, now = parsed(then), parsed(now)
    broken = [
        name for name, (_, default) in now.items() if name not in then and name[0] != "*" and not default
    ]
    for name, (place, default) in then.items():
        new_place, new_default = now.get(name, (-1, None))
        same_default = default in ("", new_default) or (bool(new_default) and default == "...")
        if name not in now or place not in (None, new_place) or not same_default:
            broken.append(name)
    return broken


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (["a", "b=1", "d=0", "*", "c=2", "e=3"], []),
        (["a=0", "b=1", "c=2"], []),
        (["b", "a=1", "*", "c=2"], ["a", "b"]),
        (["a", "b=2", "*", "c=2"], ["b"]),
        (["a", "*", "b=1", "c=2"], ["b"]),
        (["a", "b=1", "*", "d"], ["d", "c"]),
    ],
)
def test_the_comparison_of_arguments_sees_each_kind_of_break(now, broken):
    assert broken_calls(["a", "b=1", "*", "c=2"], now) == broken


def test_each_released_name_takes_its_arguments_or_has_an_upgrade_step():
    names = public_names()
    assert not RELEASED["names"].keys() - names.keys()
    called = {name: arguments for name, arguments in RELEASED["names"].items() if arguments}
    broken = [f"`{name}({key}=)`" for name in called for key in broken_calls(called[name], names[name])]
    assert not [change for change in broken if change not in CHANGELOG]


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_each_released_flag_is_there_or_has_an_upgrade_step(command):
    gone = set(RELEASED["flags"][command]) - flags_of(command)
    assert not {flag for flag in gone if f"`{flag}` is gone" not in CHANGELOG}


def test_each_released_config_is_still_shipped():
    shipped = {path.stem for path in Path(tkgrl.__file__).parent.glob("configs/*.toml")}
    assert shipped >= set(RELEASED["configs"]["shipped"])


@pytest.mark.parametrize("page", PAGES)
def test_each_flag_of_the_manual_exists(page):
    known = OTHER_PROGRAMS_FLAGS.union(*map(flags_of, COMMANDS), ["--help"])
    if "benchmarks." in PAGES[page]:
        scripts = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("benchmarks/*.py"))
        known |= set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', scripts))
    assert set(FLAG.findall(PAGES[page])) <= known


@pytest.mark.parametrize("page", sorted(PAGES.keys() - {"api"}))
def test_each_python_name_and_keyword_of_the_manual_exists(page):
    names = public_names()
    modules = {
        "tkgrl.VERB",
        "tkgrl.extend",
        "tkgrl.envs.sb3",
        "tkgrl.envs.tools",
        *(f"tkgrl.{command}" for command in COMMANDS),
    }
    assert set(re.findall(r"\btkgrl(?:\.\w+)+", PAGES[page])) <= names.keys() | modules

    # A function that takes further keywords passes them on as settings or options, which are flags too.
    settings = {flag[2:].replace("-", "_") for command in COMMANDS for flag in flags_of(command)}
    for owner, function, call in re.findall(r"\b(tkgrl|run)\.(\w+)\(([^()]*)", PAGES[page]):
        if function[0].islower():
            arguments = names[f"tkgrl.{function}" if owner == "tkgrl" else f"tkgrl.Run.{function}"]
            taken = {argument.partition("=")[0] for argument in arguments}
            taken |= settings if any(argument.startswith("**") for argument in arguments) else set()
            assert set(re.findall(r"(\w+)=", call)) <= taken, function
