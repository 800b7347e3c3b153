"""Every name, argument and flag of a release still works, at the place where it was released."""

import json
from importlib import import_module
from pathlib import Path

import pytest
from released.write_names import described, flags, parser_of

from tkgrl.runs.config_file import read_config

RELEASED = json.loads((Path(__file__).parent / "released" / "names-0.1.0.json").read_text(encoding="utf-8"))


def broken_calls(then, now, is_config=False):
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
        same_default = default in ("", new_default) or (bool(new_default) and (is_config or default == "..."))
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


@pytest.mark.parametrize("path", RELEASED["modules"])
def test_each_name_is_at_its_path_and_takes_its_arguments(path):
    module, names, broken = import_module(path), dict(RELEASED["modules"][path]), {}
    for name, home in names.pop("imports").items():
        source = import_module(home)
        expected = getattr(source, name) if hasattr(source, name) else import_module(f"{home}.{name}")
        assert getattr(module, name) is expected or getattr(module, name) == expected
    for name, then in names.items():
        now = described(getattr(module, name))
        if isinstance(then, list):
            broken[name] = broken_calls(then, now)
        for member, arguments in then.items() if isinstance(then, dict) else ():
            if member not in now:
                broken[f"{name}.{member}"] = ["is gone"]
            elif arguments is not None:
                broken[f"{name}.{member}"] = broken_calls(arguments, now[member], "seed" in then)
    assert not {name: causes for name, causes in broken.items() if causes}


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_each_flag_takes_what_it_took(command):
    parser = parser_of(*command.split())
    now = flags(parser)
    for flag, (destination, count, choices, default) in RELEASED["commands"][command].items():
        assert [now[flag][0], now[flag][1], now[flag][3]] == [destination, count, default], flag
        if flag.startswith("--") and flag != "--help":
            needed = ["run"] * ("run" in now or "describe" in command) + ["--out", "study"] * (
                command == "tune"
            )
            for value in choices or ["1"]:
                given = [str(value)] * (count if isinstance(count, int) else 1)
                assert destination in parser.read([*needed, flag, *given])


def test_each_shipped_config_is_still_there():
    assert all("agent" in read_config(name) for name in RELEASED["configs"]["shipped"])
