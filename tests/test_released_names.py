"""Every name, argument and flag of a release still works, at the place where it was released."""

import json
import pickle
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from released.write_names import described, flags, parser_of

from tkgrl.fitting.config_file import read_config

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
    del names["imports"]  # What a module only imported was never its own to offer.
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


def test_an_old_path_behaves_as_a_module_did(monkeypatch):
    import tkgrl

    with monkeypatch.context() as patch:
        patch.setattr("tkgrl.limits.TOP", 1)
        assert import_module("tkgrl.core.limits").TOP == 1
    assert tkgrl.limits.TOP == 100_000 and tkgrl.runs.fitting.fit is tkgrl.fit
    assert pickle.loads(b"ctkgrl.training\nUpdate\n.") is import_module("tkgrl.extend").Update
    exec("from tkgrl.runs.board import *", names := {})
    assert "Board" in names and not hasattr(tkgrl.limits, "MISSING")


def test_adapters_and_renamed_members_do_what_was_released(demo, trained, tmp_path, capsys):
    old = {
        name: import_module(f"tkgrl.{name}") for name in ("runs.loop", "runs.with_critic", "arrays", "tasks")
    }
    run, folder = trained("recurrency"), import_module("tkgrl.runs.folder").RunFolder(tmp_path)
    folder.start("recurrency", {}, demo)
    model = type(run.model)(run.config, run.model.names)
    assert old["runs.loop"].Trainer(model, demo, folder, show_progress=True).train().best["mrr"] > 0.1
    assert "search epoch 1/1" in capsys.readouterr().err
    agent = trained("titer")
    beliefs, _ = old["runs.with_critic"].training_beliefs(run, agent.config, demo, progress=False)
    assert (beliefs.entities == run.beliefs(demo, "train", "single-step", 16).entities).all()
    assert agent.model.network.wanted is agent.model.network.expected_action
    assert import_module("tkgrl.distributed").Team(1, 2).share(np.arange(4)).tolist() == [1, 3]
    assert [old["tasks"].trained_as(task) for task in old["tasks"].TASKS[2:4]] == ["entity", "interpolation"]
    assert old["arrays"].kernel(lambda heap: heap.sum())(np.ones(3)) == 3


def number_the_threads(out):
    for item in numba.prange(len(out)):
        out[item] = numba.get_thread_id()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_released_parallel_kernel_keeps_to_the_threads_of_torch(threads):
    kernel, out = import_module("tkgrl.nn.threads").parallel_kernel(number_the_threads), np.full(64, -1)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        kernel(out)
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert set(out.tolist()) == set(range(min(threads, numba.config.NUMBA_NUM_THREADS)))
