"""Busy machines, and other systems and builds of torch. All but the first are only simulated."""

import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from support.graphs import TwoPhase, dataset_of, random_facts

import tkgrl
from tkgrl._utils import allowances, cores, files
from tkgrl.training import curves

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs GNU OpenMP and /proc")


@pytest.fixture
def two_threads(monkeypatch):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def pretend_free_cores(monkeypatch, count):
    """Returns an event that is set once the watcher has acted on it."""
    acted = threading.Event()

    def free_cores(_, ended):
        yield count
        acted.set()
        ended.wait()

    monkeypatch.setattr(cores, "_free_cores", free_cores)
    return acted


def watchers():
    return [thread for thread in threading.enumerate() if thread.name == "tkgrl-cores"]


@on_linux
@pytest.mark.parametrize(("used_by_others", "free"), [(0, 2), (0.2, 2), (0.5, 1), (1, 1), (2, 0)])
def test_only_other_programs_on_our_own_cores_count(used_by_others, free, monkeypatch, tmp_path):
    """In ten seconds this process uses five of core 0, and a third core is always busy."""
    monkeypatch.setattr(cores, "_CORE_TIMES", stat := tmp_path / "stat")
    stat.write_text("cpu 0 0 0 0\ncpu0 0 0 0 0\ncpu1 0 0 0 0\ncpu2 0 0 0 0\n")
    second = os.sysconf("SC_CLK_TCK")

    class Clock:
        seconds = 0

        def wait(self, _):
            self.seconds, others = 10, round(used_by_others * 10 * second)
            stat.write_text(
                f"cpu0 {5 * second} 0 0 9\ncpu1 0 0 {others} 9\ncpu2 {10 * second} 0 0 0\nintr 1\n"
            )

        def monotonic(self):
            return self.seconds

        def process_time(self):
            return self.seconds / 2

    monkeypatch.setattr(cores, "time", clock := Clock())
    assert next(cores._free_cores({0, 1}, clock)) == free


@on_linux
def test_on_crowded_cores_threads_sleep_between_operations(two_threads, monkeypatch):
    import resource

    acted, numbers = pretend_free_cores(monkeypatch, 1), torch.ones(100_000)
    with cores.sharing_cores(), cores.sharing_cores():
        assert acted.wait(30)
        assert len(watchers()) == 1
        assert cores.no_second_core.is_set()
        assert torch.get_num_threads() == 2
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        for _ in range(200):
            numbers.add_(1)
            until = time.thread_time() + 0.0003  # Far less than a spinning thread would wait.
            while time.thread_time() < until:
                pass
        assert resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before > 150
    assert not watchers()
    assert not cores.no_second_core.is_set()


@on_linux
@pytest.mark.parametrize(("quota", "is_crowded"), [(1.5, True), (2, False)])
def test_a_quota_crowds_idle_cores(quota, is_crowded, two_threads, monkeypatch):
    monkeypatch.setattr(cores, "allowed_cores", lambda: quota)
    acted = pretend_free_cores(monkeypatch, 8)
    with cores.sharing_cores():
        assert acted.wait(30)
        assert cores.no_second_core.is_set() == is_crowded


@pytest.mark.parametrize(
    ("memberships", "files", "allowed"),
    [
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, (math.inf, math.inf)),
        ("0::/", {"memory.max": "123", "cpu.max": "150000 100000"}, (123, 1.5)),
        ("0::/job/step", {"job/memory.max": "45", "job/step/memory.max": "67"}, (45, math.inf)),
        ("0::/job", {"other/memory.max": "45"}, (math.inf, math.inf)),
        (
            "4:memory:/job\n1:cpu,cpuacct:/unseen",
            {
                "memory/job/memory.limit_in_bytes": "89",
                "cpu/cpu.cfs_quota_us": "2",
                "cpu/cpu.cfs_period_us": "1",
            },
            (89, 2),
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1"}, (math.inf, math.inf)),
    ],
)
def test_the_limits_of_a_container_or_a_job_are_read(memberships, files, allowed, monkeypatch, tmp_path):
    for name, text in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(allowances, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(allowances, "_GROUPS", tmp_path)
    assert (allowances.allowed_bytes(), allowances.allowed_cores()) == allowed


@pytest.mark.parametrize("variable", ["OMP_WAIT_POLICY", "GOMP_SPINCOUNT"])
def test_a_users_own_way_of_waiting_is_left_alone(variable, two_threads, monkeypatch):
    monkeypatch.setenv(variable, "ACTIVE")
    with cores.sharing_cores():
        assert not watchers()


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(
    ("agent", "settings"), [("titer", {}), ("pathsum", {"epoch_queries": 256, "review_queries": 100})]
)
@pytest.mark.thorough
def test_the_load_does_not_change_a_seeded_run(agent, settings, two_threads, no_card, monkeypatch, tmp_path):
    data, weights = dataset_of(random_facts(0)), []
    for free in (2, 1):
        acted = pretend_free_cores(monkeypatch, free)
        with cores.sharing_cores():
            assert acted.wait(30)
            out = tmp_path / str(free)
            run = tkgrl.fit(agent, data, out=out, epochs=1, baselines=False, progress=False, **settings)
        weights.append(run.model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


ELSEWHERE = """
import sys
import numba, torch

# The first optimiser imports more of torch, which allows for such a build in ways of its own.
torch.optim.SGD([torch.zeros(1, requires_grad=True)])
# As in a build with USE_DISTRIBUTED=0.
for name in [name for name in vars(torch.distributed) if not name.startswith("__")]:
    delattr(torch.distributed, name)
torch.distributed.is_available = lambda: False

import tkgrl.train, tkgrl.training.fit
from tkgrl._kernels import compiling

torch.set_num_threads(2)
sys.platform = "darwin"
compiling._start_threads()
sys.platform = "linux"
assert numba.threading_layer() != "omp"
assert not any("omppool" in name for name in sys.modules)
sys.exit(tkgrl.train.main(["--agent=titer", "--epochs=1", "--no-baselines", "--dataset=events.csv"]))
"""


@pytest.mark.slow
@on_linux
def test_it_trains_without_torch_distributed_and_as_on_macos_without_numbas_openmp(tmp_path):
    rows = (
        f"e{subject},r{relation},e{object_},{step}\n" for subject, relation, object_, step in random_facts(0)
    )
    (tmp_path / "events.csv").write_text("subject,relation,object,time\n" + "".join(rows))
    environment = os.environ | {
        "PYTHONPATH": str(Path(tkgrl.__file__).parents[1]),
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    command = [sys.executable, "-c", ELSEWHERE]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "MRR" in done.stdout


def test_torchrun_without_torch_distributed_is_refused(monkeypatch, refused):
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    assert "Start the command alone" in refused("train")


def hold_files(monkeypatch, refusals):
    """As on Windows beside a virus scanner: replacing or appending to a file works only after `refusals`."""

    def held(method):
        tries = []

        def attempt(path, *arguments, **keywords):
            tries.append(path)
            if len(tries) % (refusals + 1):
                raise PermissionError(13, "The file is being used by another process")
            return method(path, *arguments, **keywords)

        return attempt

    monkeypatch.setattr(Path, "replace", held(Path.replace))
    monkeypatch.setattr(curves, "SummaryWriter", held(curves.SummaryWriter))
    monkeypatch.setattr(files, "sys", type("Windows", (), {"platform": "win32"}))
    monkeypatch.setattr(files, "_WAITS_FOR_A_HELD_FILE", (0, 0, 0))


def test_training_waits_for_a_file_that_windows_holds(monkeypatch, tmp_path):
    hold_files(monkeypatch, 3)
    run = tkgrl.fit(TwoPhase, dataset_of(random_facts(0)), out=tmp_path, progress=False)
    assert tkgrl.load_run(tmp_path, TwoPhase).metrics == run.metrics


def test_a_file_that_stays_held_is_left_whole(monkeypatch, tmp_path):
    (file := tmp_path / "file").write_text("old")
    hold_files(monkeypatch, 4)
    with pytest.raises(PermissionError, match="used by another process"):
        files.write_atomically(file, b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
