import os
from functools import cache
from pathlib import Path

import filelock
import pytest
from support.browser import chromium, page  # noqa: F401

import tkgrl
from tkgrl.__main__ import main

# So that the processes that tests start can import `support` and `released` too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])
)
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # The workers share the cores. Torch reads this when it is imported.

SMALLER = {
    "regcn": {"width": 64, "channels": 8, "learning_rate": 3e-3},
    "cluster": {"width": 32},
    "hip": {"width": 16, "window": 2, "layers": 1, "rollout_steps": 3},
    "lgh-hkf": {"width": 32, "channels": 4, "window": 1, "layers": 1},
    "targcn": {"width": 64},
    "ftag": {"width": 16, "window": 3, "feed_forward": 32, "negatives": 16},
}


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads or fills the user's cache."""
    os.environ["TKGRL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def demo():
    return tkgrl.load_dataset("demo")


@pytest.fixture(scope="session")
def trained(demo, tmp_path_factory):
    """The run of any agent on the demo, trained once for all tests. Copy its folder before changing it."""
    import torch

    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    @cache
    def train(agent, has_card):  # Under `no_card` it is another run.
        out = shared / f"trained-{has_card}" / agent
        with filelock.FileLock(shared / f"{agent}.lock"):
            if (out / "metrics.json").exists():
                return tkgrl.load_run(out)
            return tkgrl.fit(agent, demo, out=out, epochs=2, progress=False, **SMALLER.get(agent, {}))

    return lambda agent: train(agent, torch.cuda.is_available())


@pytest.fixture
def no_card(monkeypatch):
    """Makes `auto` the CPU, here and in child processes, for a test of what only a CPU promises."""
    import torch

    if torch.cuda.is_available():  # This also has CUDA read the variable before it is changed.
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def real():
    """Loads a published benchmark from $TKGRL_DATA, or skips the test."""

    def load(name):
        if not os.environ.get("TKGRL_DATA") or not Path(os.environ["TKGRL_DATA"], name).is_dir():
            pytest.skip(f"{name} is not in $TKGRL_DATA")
        return tkgrl.load_dataset(name)

    return load


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail as a user's mistake, and returns its message."""

    def run(*arguments):
        status, output, errors = cli(*arguments)
        assert (status, output) == (2, ""), errors
        [message] = [line for line in errors.splitlines() if line.startswith("error: ")]
        assert errors.endswith(message + "\n")
        assert "Traceback" not in errors
        return message

    return run
