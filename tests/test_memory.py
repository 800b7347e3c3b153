"""A graph that cannot fit is refused at once, and the processes on one machine share their tables."""

import multiprocessing
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from graphs import names, random_facts

import tkgrl
from tkgrl.agents.pathsum.traces import tables
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.core.sharing import sharing
from tkgrl.data.attributes import Attributes
from tkgrl.fitting import memory
from tkgrl.graph.history import History


def test_too_many_entities_are_refused_with_the_setting_that_shrinks_them(demo, monkeypatch, tmp_path):
    monkeypatch.setenv("TKGRL_MEMORY_GB", "2")
    wide = replace(demo, entities=names(500_000).entities)
    with pytest.raises(
        tkgrl.UserError, match=r"at least 6\.4 GB.*is 2\.0 GB.*it, lower entity_width \(6\.0 GB"
    ):
        tkgrl.fit("titer", wide, out=tmp_path / "run", entity_width=1000)
    assert not (tmp_path / "run").exists()


def test_too_many_facts_are_refused_with_or_without_training(demo, monkeypatch, refused):
    monkeypatch.setenv("TKGRL_MEMORY_GB", "0.401")
    assert "keep only the later events" in (message := refused("train")) and "--agent titer" in message
    with pytest.raises(tkgrl.UserError, match="pathsum needs at least"):
        tkgrl.without_training(demo)


@pytest.mark.parametrize("given", ["16GB", "0", "nan"])
def test_a_mistyped_limit_is_refused(given, monkeypatch, refused):
    monkeypatch.setenv("TKGRL_MEMORY_GB", given)
    assert "must be a positive number" in refused("train")


def test_a_containers_limit_counts_if_it_has_one(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [limit := tmp_path / "memory.max"])
    limit.write_text("max\n")
    assert memory.memory_limit() > 1e9
    limit.write_text("12345\n")
    assert memory.memory_limit() == 12345


def read_traces(facts):
    traces = Traces(History.of(facts, 300, 3), tables.Scheme((2.0,) * 5, 3, Attributes.none(300)))
    parts = traces.split("new q", "e", probes := traces.probes(*facts[:50].T))
    return traces, traces.read(parts, probes.before)


@pytest.mark.skipif(sys.platform != "linux", reason="It forks, and reads /proc")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_build_each_table_once_and_leave_nothing_behind(tmp_path, monkeypatch):
    facts, folder, forking = (
        random_facts(0, 25_000, 300),
        tmp_path / "shared",
        multiprocessing.get_context("fork"),
    )
    expected, builds, tally = read_traces(facts)[1], forking.Value("i"), tables._tally
    folder.mkdir()

    def counted(*given):
        builds.value += 1
        return tally(*given)

    def work():
        with sharing(folder, 3):
            traces, found = read_traces(facts)
            assert (
                Path("/proc/self/maps").read_text().count(str(folder)) >= 15
            )  # The index, a table, its members.
            assert np.array_equal(found, expected) and not traces.history.facts().flags.writeable

    monkeypatch.setattr(tables, "_tally", counted)
    others = [forking.Process(target=work) for _ in range(2)]
    for process in others:
        process.start()
    work()
    for process in others:
        process.join(60)
    assert [process.exitcode for process in others] == [0, 0] and not folder.exists()
    assert builds.value == 2  # Of the pairs, and of the new facts.
