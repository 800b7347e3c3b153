"""A graph that cannot fit is refused at once, and the processes on one machine share their tables."""

import csv
from dataclasses import replace

import pytest
from support.folders import ROOT
from support.graphs import dataset_of, names, random_facts

import tkgrl
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.interfaces.forecaster import build_model
from tkgrl.models import memory
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.training.plan import Request


def test_too_many_entities_are_refused_with_the_setting_that_shrinks_them(demo, monkeypatch, tmp_path):
    monkeypatch.setenv("TKGRL_MEMORY_GB", "2")
    wide = replace(demo, entities=names(50_000).entities)
    with pytest.raises(tkgrl.UserError, match=r"is 2\.0 GB.*it, lower entity_width \(2\.6 GB"):
        tkgrl.fit("titer", wide, out=tmp_path / "run", entity_width=1000)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("agent", ["pathsum", "titer", "know-evolve"])
def test_too_many_relations_are_refused(agent, demo, monkeypatch, tmp_path):
    monkeypatch.setenv("TKGRL_MEMORY_GB", "1")
    many = replace(demo, relations=Vocabulary("relation", map(str, range(20_000))))
    with pytest.raises(tkgrl.UserError, match=r"20,000 relations.*it, merge or leave out rare relations"):
        tkgrl.fit(agent, many, out=tmp_path / "run")


@pytest.mark.parametrize("agent", FORECASTERS)
def test_the_weights_are_counted_as_the_whole_model_has_them(agent):
    data, kind = dataset_of(random_facts(0)), forecaster_class(agent)
    shared, per_entity, per_relation = memory._weights(agent, config := kind.config_class(), data)
    whole = sum(own.numel() for own in build_model(kind, config, data, "cpu").state_dict().values())
    assert shared + per_entity * (data.num_entities - 2) + per_relation * (data.num_relations - 2) == whole


@pytest.mark.slow
def test_the_estimate_is_above_each_peak_that_was_measured(real):
    data = real("icews14")
    with (ROOT / "benchmarks/configs.csv").open(encoding="utf-8") as file:
        peaks = {row["case"]: float(row["gigabytes"]) * 1e9 for row in csv.DictReader(file)}
    for config in ["regcn-paper", *(f"{agent}-icews14" for agent in FORECASTERS)]:
        request = Request().over(config)
        settings = forecaster_class(request.agent).config_class(**request.file_settings)
        assert 1 < sum(memory.estimate_memory(request.agent, settings, data)) / peaks[config] < 2.5, config


def test_too_many_facts_are_refused_with_or_without_training(demo, monkeypatch, refused):
    monkeypatch.setenv("TKGRL_MEMORY_GB", "0.801")
    assert "keep only the later events" in (message := refused("train"))
    assert "--agent titer" in message
    with pytest.raises(tkgrl.UserError, match="pathsum may need"):
        tkgrl.without_training(demo)


def test_each_process_on_the_machine_counts(demo, monkeypatch):
    monkeypatch.setenv("TKGRL_MEMORY_GB", "1.5")
    memory.check_memory("titer", config := forecaster_class("titer").config_class(), demo)
    monkeypatch.setattr(memory, "processes_on_this_machine", lambda: 2)
    with pytest.raises(tkgrl.UserError, match="start fewer than 2 processes"):
        memory.check_memory("titer", config, demo)


@pytest.mark.parametrize("given", ["16GB", "0", "nan"])
def test_a_mistyped_limit_is_refused(given, monkeypatch, refused):
    monkeypatch.setenv("TKGRL_MEMORY_GB", given)
    assert "must be a positive number" in refused("train")


def test_a_containers_limit_counts(monkeypatch):
    monkeypatch.setattr(memory, "allowed_bytes", lambda: 12345)
    assert memory.memory_limit() == 12345
