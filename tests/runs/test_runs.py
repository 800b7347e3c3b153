"""Training, resuming, and the run folder under failure."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from support.curves import assert_same_run, curves, events
from support.graphs import TwoPhase, dataset_of, random_facts
from tensorboard.plugin_util import markdown_to_safe_html

import tkgrl
from tkgrl import UserError
from tkgrl.interfaces.training import Optimisation, Phase, Update
from tkgrl.runs.folder import RunFolder
from tkgrl.training.curves import TensorBoardWriter
from tkgrl.training.loop import Stopwatch
from tkgrl.training.optimiser import Optimiser

DATA = dataset_of(random_facts(0))
FILES = ["run.json", "names.json", "facts.safetensors", "weights.safetensors"]


def fit(out, agent=TwoPhase, **settings):
    return tkgrl.fit(agent, DATA, out=out, device="cpu", progress=False, **settings)


def failing_at(number, error, monkeypatch):
    """Make the file that is saved as `number`, from 0, fail. Returns the list of those saved."""
    saved, fsync = [], os.fsync

    def failing(descriptor):
        if len(saved) == number:
            raise error
        saved.append(fsync(descriptor))

    monkeypatch.setattr(os, "fsync", failing)
    return saved


@pytest.mark.slow
@pytest.mark.parametrize(
    "error",
    [
        pytest.param(KeyboardInterrupt(), marks=pytest.mark.thorough),
        OSError(errno.ENOSPC, "No space left on device"),
    ],
)
def test_a_failure_at_any_save_resumes_to_the_same_run(error, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        saved = failing_at(-1, error, patch)
        expected = fit(tmp_path / "whole")
    assert len(saved) > 12
    for number in range(len(saved)):
        out = tmp_path / str(number)
        with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, UserError)):
            failing_at(number, error, patch)
            fit(out)
        assert not list(out.glob("*.partial"))
        assert not (out / "metrics.json").exists()
        assert_same_run(fit(out, resume=(out / "run.json").exists()), expected)
        assert curves(out) == curves(expected.path)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.thorough)])
def test_a_stopped_command_resumes_exactly(stop, tmp_path, cli, trained, no_card):
    command = [sys.executable, "-m", "tkgrl.train", "--agent", "titer", "--epochs", "2", "--out", tmp_path]

    def allow_interrupts():  # A shell's background jobs ignore them.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=allow_interrupts) as process:
        next(line for line in process.stderr if "epoch 1/2" in line)
        process.send_signal(stop)
        last_words = process.stderr.read()
    assert not (tmp_path / "metrics.json").exists()
    assert "Traceback" not in last_words
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert "--resume" in last_words
    with pytest.warns(tkgrl.DataWarning, match="unfinished"):
        assert tkgrl.load_run(tmp_path).predict("Alderbay", "Pay").answers
    assert cli("train", "--resume", "--out", tmp_path)[0] == 0
    assert_same_run(tkgrl.load_run(tmp_path), trained("titer"))


class Scripted(tkgrl.Forecaster):
    """Knows the answer, entity 1, only after its second epoch."""

    def __init__(self, config, names):
        super().__init__(config, names)
        self.register_buffer("epoch", torch.zeros(()))

    def phases(self, context):
        def run_epoch(epoch, rng):
            self.epoch += 1
            yield Update(None, 1)

        return [Phase("count", self.config.epochs, 1, run_epoch)]

    def score(self, history, queries):
        return np.tile((np.arange(12) == 1) * float(self.epoch == 2), (len(queries), 1))


@pytest.mark.parametrize(
    ("settings", "validated"), [({"patience": 2}, [1, 2, 3, 4]), ({"validate_every": 2}, [2, 4, 6, 7])]
)
def test_the_best_epoch_is_tested_and_patience_stops_training(settings, validated, tmp_path):
    data = dataset_of([[1, 0, 1, step] for step in (0, 14, 17)])
    run = tkgrl.fit(Scripted, data, out=tmp_path, epochs=7, progress=False, **settings)
    assert (run.model.epoch, run.metrics["test"]["mrr"]) == (2, 1)
    assert [point.step for point in events(tmp_path)["valid/mrr"]] == validated


def test_nothing_is_overwritten(tmp_path):
    run = fit(tmp_path / "run")
    before = {path: path.read_bytes() for path in run.path.iterdir()}
    with pytest.raises(UserError, match="holds a finished run"):
        fit(run.path, seed=1)
    assert_same_run(fit(run.path, resume=True), run)
    assert {path: path.read_bytes() for path in run.path.iterdir()} == before
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(UserError, match="would replace"):
        fit(tmp_path)


def test_resuming_refuses_other_settings_data_agents_and_folders(tmp_path):
    out = fit(tmp_path / "run", seed=3).path
    with pytest.raises(UserError, match="started with seed '3', not '4'"):
        fit(out, resume=True, seed=4)
    with pytest.raises(UserError, match="started with the data"):
        tkgrl.fit(TwoPhase, dataset_of(random_facts(1)), out=out, resume=True)
    with pytest.raises(UserError, match="started with the agent"):
        fit(out, "titer", resume=True)
    with pytest.raises(UserError, match="no run in"):
        fit(tmp_path / "mistyped", resume=True)
    with RunFolder(out).locked(), pytest.raises(UserError, match="Another process"):
        fit(out, resume=True)


def test_runs_are_numbered_and_the_latest_is_resumed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [str(fit(None).path) for _ in range(2)] == ["runs/001", "runs/002"]
    assert str(fit(None, resume=True).path) == "runs/002"


def test_the_seed_matters_and_the_callers_stream_is_left_alone(tmp_path):
    state = torch.get_rng_state()
    first, second = (fit(tmp_path / str(seed), seed=seed).model for seed in (0, 1))
    assert not torch.equal(first.by_subject, second.by_subject)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["missing", "empty", "halved", "altered"])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named(name, harm, trained, tmp_path, refused):
    folder = shutil.copytree(trained("titer").path, tmp_path / "run")
    content = (folder / name).read_bytes()
    altered = {
        "run.json": content.replace(b'"state_width": 100', b'"state_width": 99'),
        "names.json": content.replace(b"Pay", b"Pat"),
    }
    harmed = {
        "empty": b"",
        "halved": content[: len(content) // 2],
        "altered": altered.get(name, content[:-1] + b"\x55"),
    }
    if harm == "missing":
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(harmed[harm])
    assert name in refused("evaluate", folder)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    manifest = fit(tmp_path).path / "run.json"
    manifest.write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        tkgrl.load_run(tmp_path)


def test_a_plugin_is_imported_only_when_the_user_names_it(tmp_path, monkeypatch, cli, refused):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_model.py").write_text("from support.graphs import TwoPhase\nclass Mine(TwoPhase): pass\n")
    assert cli("train", "--agent", "my_model:Mine", "--rate", 0.1, "--out", "run")[0] == 0
    del sys.modules["my_model"]
    assert "--plugin" in refused("evaluate", "run")
    assert "--agent" in refused("train", "--resume", "--out", "run")
    assert "my_model" not in sys.modules
    query = ("run", "--plugin", "my_model:Mine", "--subject", "Dunbay", "--relation", "Pay")
    assert cli("predict", *query)[0] == 0
    assert "gives no evidence" in refused("explain", *query)
    assert tkgrl.load_run("run", plugin="my_model:Mine").config.rate == 0.1


@pytest.mark.slow
def test_tensorboard_has_every_documented_tag(trained):
    run = trained("titer")
    logged = events(run.path)
    figures = "reward log_reward loss entropy answer_in_reach queries_per_second learning_rate gradient_norm"
    figures += " entropy_hop_1 entropy_hop_2 gaps_hop_1 gaps_hop_2"
    metrics = ("valid/mrr", "valid/hits@1", "valid/hits@3", "valid/hits@10", "valid/train_seconds")
    assert set(logged) == {
        "settings",
        "sample_paths",
        "training_walks",
        "top_rules",
        *(f"valid_mrr_by_relation/{name}" for name in run.dataset.relations),
        "_hparams_/session_start_info",
        *metrics,
        *(f"policy/{name}" for name in figures.split()),
    }
    best = max(point.tensor_proto.float_val[0] for point in logged["valid/mrr"])
    assert best == pytest.approx(run.metrics["valid"]["mrr"])
    assert b"--[" in logged["sample_paths"][0].tensor_proto.string_val[0]


def test_names_stay_text_in_tensorboard(tmp_path):
    TensorBoardWriter(tmp_path, 0).text("names", "```\n\n# <b>A</b> *B* [C](d)\r\r# E", 0)
    html = markdown_to_safe_html(events(tmp_path)["names"][0].tensor_proto.string_val[0])
    assert html.strip() == "<pre><code>```\n\n# &lt;b&gt;A&lt;/b&gt; *B* [C](d)\\r\\r# E\n</code></pre>"


def test_curves_stay_in_order_when_a_run_resumes_within_a_second(tmp_path, monkeypatch):
    # An event file's name has the second, and then the host. These hosts would sort the later file first.
    for host, first_step, points in (("b", 0, {1: 0.25, 2: 0.5}), ("a", 2, {2: 0.75})):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        writer = TensorBoardWriter(tmp_path, first_step)
        for step, reward in points.items():
            writer.scalars({"reward": reward}, step)
        writer.close()
    shown = [(point.step, point.tensor_proto.float_val[0]) for point in events(tmp_path)["reward"]]
    assert shown == [(1, 0.25), (2, 0.75)]


def test_the_stopwatch_leaves_out_pauses(monkeypatch):
    clock, watch = [0], Stopwatch()
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    clock[0] += 100
    with watch.running():
        clock[0] += 1
        with watch.paused(), watch.paused():
            clock[0] += 10
        clock[0] += 2
    clock[0] += 100
    assert watch.seconds == 3


@pytest.mark.parametrize("decoupled", [False, True])
def test_the_optimiser_matches_torch(decoupled):
    ours, theirs = (torch.nn.Parameter(torch.tensor([3.0, -2.0, 0.5])) for _ in range(2))
    optimiser = Optimiser(
        Optimisation([ours], 0.1, 0.05, decoupled, max_gradient_norm=20), epochs=1, batches=20
    )
    reference = (torch.optim.AdamW if decoupled else torch.optim.Adam)([theirs], 0.1, weight_decay=0.05)
    for update in range(20):
        optimiser.step((ours**4).sum(), update)
        reference.zero_grad()
        (theirs**4).sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs, 20)
        reference.step()
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(UserError, match="diverged"):
        optimiser.step(ours.sum() * torch.nan, 20)
