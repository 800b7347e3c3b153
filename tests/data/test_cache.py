"""The cache saves work, and whatever is done to it, changes no answer."""

import errno
import multiprocessing
import os
import stat
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from support.graphs import dataset_of, random_facts

import tkgrl
from tkgrl._utils import cache
from tkgrl._utils.cache import cached
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.agents.pathsum.traces.tables import Tables
from tkgrl.data.graph import index

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")
posix = pytest.mark.skipif(os.name != "posix", reason="It is about permissions")

ARRAYS = [np.arange(3001, dtype=np.int32), np.zeros((0, 4)), np.array(2.5), np.arange(12).reshape(3, 4).T]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TKGRL_CACHE", str(tmp_path))
    monkeypatch.setattr(index, "_FEWEST_CACHED", 1)
    monkeypatch.setattr(cache, "_LEAST_MAPPED", 20_000)
    return tmp_path / "indexes"


def is_built(name, arrays=ARRAYS):
    """Ask for `arrays`, check what comes, and tell whether they had to be built."""
    builds = []
    found = cached(name, lambda: builds.append(1) or arrays)
    for ours, expected in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)
    return bool(builds)


def test_an_entry_is_built_once_and_a_change_in_memory_does_not_reach_it():
    assert [is_built(name) for name in ("a", "a", "b", None, None)] == [True, False, True, True, True]
    cached("a", list)[0][:] = -1
    assert not is_built("a")


@pytest.mark.parametrize("place", [0, 10, 9000, -1])
@pytest.mark.parametrize("harm", ["flip", "cut"])
def test_a_damaged_entry_is_built_again(harm, place, folder):
    is_built("a")
    [file] = folder.iterdir()
    content, times = bytearray(file.read_bytes()), file.stat()
    content[place] ^= 1
    file.write_bytes(content if harm == "flip" else content[:place])
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert [is_built("a"), is_built("a")] == [True, False]


def test_an_entry_under_another_name_or_of_other_code_is_not_taken(folder, monkeypatch):
    is_built("a", ARRAYS[:1])
    [first] = folder.iterdir()
    is_built("b")
    [second] = set(folder.iterdir()) - {first}
    first.replace(second)
    assert is_built("b")
    monkeypatch.setattr(cache, "_source_digest", lambda: "another version")
    assert is_built("b")


def test_it_keeps_within_its_bound_by_dropping_the_longest_unused(folder, monkeypatch):
    monkeypatch.setenv("TKGRL_CACHE_GB", "0.00005")  # Room for two.
    for name in "abac":
        is_built(name)
        time.sleep(0.02)  # File times are coarse.
    assert is_built("too large", [np.zeros(10_000)])
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 50_000
    assert [is_built(name) for name in "acb"] == [False, False, True]


def test_it_can_be_turned_off_and_a_mistyped_bound_is_refused(folder, monkeypatch):
    monkeypatch.setenv("TKGRL_CACHE_GB", "0")
    assert is_built("a")
    assert not folder.exists()
    monkeypatch.setenv("TKGRL_CACHE_GB", "10GB")
    with pytest.raises(tkgrl.UserError, match="TKGRL_CACHE_GB must be a number"):
        is_built("a")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("failing", ["tempfile.mkstemp", "pathlib.Path.replace", "filelock.FileLock"])
def test_a_full_or_read_only_disk_only_costs_time(failing, code, folder, monkeypatch):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    is_built("earlier")
    monkeypatch.setattr(failing, fail)
    assert [is_built("earlier"), is_built("a")] == [False, True]
    assert not list(folder.glob("*.partial"))


def test_a_cache_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("A file is in the way.")
    assert [is_built("a"), is_built("a")] == [True, True]


@posix
def test_only_its_owner_can_read_it_and_another_users_is_not_used(folder, monkeypatch):
    folder.mkdir()
    folder.chmod(0o777)
    is_built("a")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert is_built("a")


@pytest.mark.skipif(sys.platform != "linux", reason="It forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_that_come_at_once_build_an_entry_once():
    forking = multiprocessing.get_context("fork")
    builds = forking.Value("i")

    def slowly():
        builds.value += 1
        time.sleep(0.2)
        return ARRAYS

    def work():
        assert np.array_equal(cached("a", slowly)[0], ARRAYS[0])

    others = [forking.Process(target=work) for _ in range(2)]
    for process in others:
        process.start()
    work()
    for process in others:
        process.join(60)
    assert ([process.exitcode for process in others], builds.value) == ([0, 0], 1)


def answers(data):
    return tkgrl.without_training(data).explain("e0", "r0").to_dict()


def test_a_second_question_does_none_of_the_tables_work_and_has_the_same_answer(monkeypatch):
    data = dataset_of(random_facts(0, 330, steps=40), 30, 35)
    first = answers(data)
    for owner, work in (
        (index.FactIndex, "_by_subject"),
        (Tables, "_build"),
        (PathSum, "adapt"),
        (tkgrl.forecasts.untrained, "baseline_metrics"),
    ):
        monkeypatch.setattr(owner, work, lambda *_: pytest.fail("it was worked out again"))
    assert answers(data) == first


@pytest.mark.parametrize("change", ["early row", "late row", "groups", "types"])
def test_a_changed_table_never_gets_a_stale_answer(change, monkeypatch):
    facts = random_facts(0, 330, steps=40)
    before = answers(data := dataset_of(facts, 30, 35))
    if change.endswith("row"):
        row = facts[:, 3].argmin() if change == "early row" else facts[:, 3].argmax()
        facts[row, :3] = 0, 0, 7
        data = dataset_of(facts, 30, 35)
    else:
        details = {change: [f"g{n % 3}" for n in range(12)]}
        data = replace(data, entities=type(data.entities)("entity", data.entities, **details))
    found = answers(data)
    monkeypatch.setenv("TKGRL_CACHE_GB", "0")
    assert found == answers(data) != before
