"""A new task and a new output each take one file and one line of the registry."""

import json

import numpy as np
import pytest
import torch
from support.graphs import TwoPhase, dataset_of, random_facts

import tkgrl
from tkgrl import registry
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.report import metrics_table
from tkgrl.evaluation.tasks.base import Task

DATA = dataset_of(random_facts(0))


class CountEvaluator(Evaluator):
    def measure(self, model):
        error = abs(model.count() - len(self.dataset.split(self.split)))
        return super().measure(model) | {"count_error": error}


class CountTask(Task):
    method, ability = "count", "count events"
    evaluator_class, calibration_buffers = CountEvaluator, ("usual",)

    def calibrate(self, model, validator):
        model.usual.fill_(len(validator.dataset.valid))

    def report_lines(self, metrics):
        return [f"The count is off by {metrics['count_error']}"]


class Counting(TwoPhase):
    def __init__(self, config, names):
        super().__init__(config, names)
        self.register_buffer("usual", torch.zeros((), dtype=torch.int64))

    def count(self):
        return int(self.usual)


def write_names(report, file):
    for forecast in report.forecasts:
        print(*(answer.name for answer in forecast.answers), report.explained, file=file)


def test_a_task_is_trained_calibrated_refitted_reported_compared_and_tuned(tmp_path, monkeypatch, cli):
    monkeypatch.setitem(registry.TASK_CLASSES, "count", "test_registry:CountTask")
    run = tkgrl.fit(Counting, DATA, task="count", out=tmp_path / "run", refit=True, progress=False)
    error = abs(len(DATA.valid) - len(DATA.test))
    assert [run.metrics[split]["count_error"] for split in ("valid", "test")] == [0, error]
    assert run._model_at(DATA.num_steps).count() == len(DATA.valid) > 0
    assert f"off by {error}\nProtocol: count task" in metrics_table(run.metrics, in_parts=False)

    status, output, _ = cli("evaluate", run.path, "--plugin=test_registry:Counting", "--task=count", "--json")
    assert status == 0
    assert json.loads(output)["test"] == run.metrics["test"]
    assert tkgrl.compare_runs([run])["protocol"]["task"] == "count"
    study = {"out": tmp_path / "study", "trials": 1, "space": {"rate": [0.3]}, "progress": False}
    assert tkgrl.tune_settings(Counting, DATA, task="count", **study)["trials"] == 1
    with pytest.raises(tkgrl.UserError, match=r"titer does not count events.*the method count"):
        tkgrl.fit("titer", DATA, task="count")


@pytest.mark.slow
def test_an_output_becomes_a_format_of_predict_and_explain(trained, monkeypatch, cli):
    monkeypatch.setitem(registry.OUTPUTS, "names", "test_registry:write_names")
    run = trained("recurrency")
    best = run.predict("Alderbay", "Invite").answers[0].name
    for verb, explained in (("predict", False), ("explain", True)):
        asked = ("--subject=Alderbay", "--relation=Invite", "--top=1", "--format=names")
        assert cli(verb, run.path, *asked)[:2] == (0, f"{best} {explained}\n")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")
def test_with_events_gives_a_whole_run_that_still_measures_the_saved_one(trained):
    run = trained("titer")
    newer = run.with_events([("Alderbay", "Invite", "Newhaven", "2024-07-20")])
    newest = newer.with_events([("Newhaven", "Pay", "Alderbay", "2024-07-21")])
    assert isinstance(newest, tkgrl.Run)
    assert newest.without_events is run
    assert newest.path == run.path
    assert newest.model.num_entities == run.model.num_entities + 1
    assert newest.evaluate("valid") == run.evaluate("valid")
    data = newest.dataset
    scores = newest.score([[data.entities.find("Alderbay"), data.relations.find("Invite"), data.num_steps]])
    assert np.exp(scores.max()) == pytest.approx(newest.predict("Alderbay", "Invite").answers[0].probability)
