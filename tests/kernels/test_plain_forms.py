"""Each kernel against its plain form on the calls that real work makes, and the kernels' switch and cache."""

import copy
import os
import pkgutil
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from gymnasium.vector import VectorWrapper
from released.write_runs import RUNS, SMALL, events
from support.folders import STORED
from support.stored_runs import ANSWERS, assert_answers

import tkgrl
from tkgrl import _kernels
from tkgrl._kernels import candidates, compiling, scans
from tkgrl._kernels.compiling import Kernel
from tkgrl.data.graph.history import History

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

MODULES = [import_module(f"tkgrl._kernels.{found.name}") for found in pkgutil.iter_modules(_kernels.__path__)]
KERNELS = {value for module in MODULES for value in vars(module).values() if isinstance(value, Kernel)}


def arrays_in(value):
    if isinstance(value, tuple):
        return [array for part in value for array in arrays_in(part)]
    return [] if value is None else [np.asarray(value)]


def compare_forms(kernel, arguments):
    """Run both forms, compare what they return and what they write, and return the compiled one's result."""
    copies = copy.deepcopy(arguments)
    ours, expected = (kernel.compiled(*arguments), *arguments), (kernel.plain(*copies), *copies)
    if kernel is scans.copy_windows:  # Its spare slots may hold anything.
        spare, offsets, out = copies[-3:]
        unset = np.ones(out.shape[1], dtype=bool)
        for first, end in zip(offsets[:-1] + spare, offsets[1:], strict=True):
            unset[first:end] = False
        out[:, unset] = arguments[-1][:, unset]
    if kernel is candidates.copy_unhidden:  # Its output has room for what is hidden.
        copies[-1][:, copies[-2][-1] :] = arguments[-1][:, copies[-2][-1] :]
    for found, plain in zip(arrays_in(ours), arrays_in(expected), strict=True):
        assert (found.dtype, found.shape) == (plain.dtype, plain.shape), kernel.source
        tolerance = 1e-4 * (found.dtype.kind == "f")
        if not np.array_equal(found, plain):
            np.testing.assert_allclose(found, plain, tolerance, tolerance / 100, err_msg=str(kernel.source))
    return ours[0]


@pytest.mark.slow
def test_every_kernel_equals_its_plain_form(demo, tmp_path, monkeypatch):
    calls = Counter()

    def checked(kernel, *arguments):
        calls[kernel] += 1  # Early calls, and then ever fewer of those that training makes.
        sampled = calls[kernel] < 20 or not calls[kernel] % int(calls[kernel] ** 0.8)
        return compare_forms(kernel, arguments) if sampled else kernel.compiled(*arguments)

    monkeypatch.setattr(Kernel, "__call__", checked)
    habits = tkgrl.load_dataset(events())
    shadowed = replace(habits, background=habits.train[:9, :3])
    for name, (agent, data, given) in {
        "critic": ("recurrency", habits, {}),
        "paid": ("titer", habits, {"critic": tmp_path / "critic", "critic_use": "reward"}),
        "repeats": ("cluster", habits, {"reach_repeats": 2, "hops": 2}),
        "time": ("know-evolve", habits, {"task": "time"}),
        "counts": ("cygnet", habits, {}),
        "guided": ("titer", demo, {}),
        "wrapped": ("titer", habits, {"features": "pair-counts", "wrappers": VectorWrapper}),
        "sparse": ("titer", habits, {"sparse_updates": True, "weight_decay": 0.01}),
        "summed": ("pathsum", demo, {"epoch_queries": 500, "review_queries": 300}),
        "deep": ("pathsum", shadowed, {"hops": 3, "states": 4, "state_facts": 5, "walk_queries": 64}),
    }.items():
        settings = {"epochs": 1, "progress": False, "baselines": False} | SMALL[agent] | given
        tkgrl.fit(agent, data, out=tmp_path / name, **settings)
    assert set(calls) == KERNELS
    assert len(KERNELS) > 25


def test_a_hub_is_weighed_alike_by_both_forms(monkeypatch):
    rng = np.random.default_rng(0)
    facts = np.column_stack([np.zeros(9000, int), *(rng.integers(1, high, 9000) for high in (4, 300, 50))])
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, *arguments: compare_forms(kernel, arguments))
    history, before = History.of(facts, 300, 4), np.array([50, 30, 10])
    assert len(history.strongest_partners(np.zeros(3, int), np.arange(3), before, 20, 2.0)[1]) > 40


@pytest.fixture
def switch(monkeypatch):
    """Sets the variable as if the process had started with it."""
    compiling.kernels_enabled.cache_clear()
    yield partial(monkeypatch.setenv, "TKGRL_KERNELS")
    compiling.kernels_enabled.cache_clear()


@pytest.fixture
def switched_off(switch, monkeypatch):
    """Any compiled code that still runs is then a failure."""

    def refuse(*_):
        pytest.fail("A kernel ran")

    switch("off")
    monkeypatch.setattr(Kernel, "compiled", property(refuse))
    for module in MODULES:
        for fused in vars(module).keys() & {"_kernel", "_kernels", "_forward", "gated_loops", "lstm_loops"}:
            monkeypatch.setattr(module, fused, refuse)


@pytest.mark.parametrize("name", RUNS)
def test_without_kernels_a_stored_run_answers_the_same(name, switched_off):
    assert_answers(tkgrl.load_run(STORED / "format-1" / name), ANSWERS[f"format-1/{name}"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unfinished-titer", "unfinished-pathsum"])
def test_without_kernels_training_ends_the_same(name, switched_off, tmp_path):
    resumed = tkgrl.fit(
        out=shutil.copytree(STORED / "format-1" / name, tmp_path / name), resume=True, progress=False
    )
    assert_answers(resumed, ANSWERS[f"format-1/{name}, resumed"], 1e-2)


def test_a_mistyped_switch_is_refused(switch):
    switch("of")
    with pytest.raises(tkgrl.UserError, match=r"TKGRL_KERNELS.*'off'"):
        compiling.kernels_enabled()


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, and a way to run a script with it."""
    package = tmp_path / "tkgrl"
    shutil.copytree(Path(tkgrl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}

    def run(script, **more):
        command = [sys.executable, "-B", "-c", script]
        return subprocess.run(command, cwd=tmp_path, env=environment | more, capture_output=True, text=True)

    return package, run


BEST_TWO = """
import numpy as np
from tkgrl._kernels.walks import largest
print(largest(np.array([0, 4]), np.array([1, 4, 2, 3], np.float32), np.array([2])))
"""


@pytest.mark.slow
def test_the_cache_follows_an_edit_of_another_file(installed):
    package, run = installed
    assert run(BEST_TWO).stdout == "[1 3]\n"
    assert list(package.rglob("walks.*.nbi"))
    heap = package / "_kernels" / "heap.py"
    heap.write_text(heap.read_text().replace("heap[slot] = value", "heap[slot] = value + 100"))
    assert run(BEST_TWO).stdout not in ("[1 3]\n", "")


@pytest.mark.slow
def test_without_any_place_for_the_cache_it_runs_with_a_note(installed, tmp_path):
    (package, run), blocked = installed, str(tmp_path / "home")
    for place in (package / "_kernels" / "__pycache__", Path(blocked)):
        place.touch()  # A file where a folder is needed stops even root.
    homes = {"HOME": blocked, "XDG_CACHE_HOME": blocked}
    done = run(BEST_TWO + "from tkgrl.describe import main; main(['demo'])", **homes)
    assert done.stdout.startswith("[1 3]\ndemo")
    assert done.stderr.count("NUMBA_CACHE_DIR") == 1
