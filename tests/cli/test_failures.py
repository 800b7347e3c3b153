"""Full disks, exhausted memory, narrow consoles and odd settings each end in words, and lose nothing."""

import errno
import io
import os
import subprocess
import sys
from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path

import networkx
import pytest
import torch
from released.write_runs import ENTITIES, SMALL, events
from support.folders import STORED
from support.graphs import TwoPhase, dataset_of, random_facts

import tkgrl
from tkgrl._utils.files import write_atomically
from tkgrl.registry import FORECASTERS, forecaster_class

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

DATA = dataset_of(random_facts(0))
ASKED = ("--subject", ENTITIES[1], "--relation", "meets")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (("explain", STORED / "format-1" / "titer", *ASKED, "--html"), "page.html"),
        (("explain", STORED / "format-1" / "titer", *ASKED, "--graphml"), "paths.graphml"),
        (("compare", STORED / "format-1" / "titer", "--plot"), "plot.svg"),
    ],
)
def test_a_full_disk_leaves_the_old_file_whole(command, name, tmp_path, monkeypatch, cli):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (file := tmp_path / name).write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, _, errors = cli(*command, file)
    assert status == 2
    assert f"{file}: No space left" in errors
    assert file.read_text() == "old"
    assert list(tmp_path.iterdir()) == [file]
    assert cli(*command, file)[0] == 0
    assert file.read_text().startswith("<")


FILLS_THE_DISK = """
import errno, sys
from tensorboard.summary.writer.record_writer import RecordWriter
from tkgrl.__main__ import main

def write(writer, event, write=RecordWriter.write):
    if b"valid/mrr" in event and (validations.append(1) or len(validations) > 4):  # After epoch 1.
        raise OSError(errno.ENOSPC, "No space left on device")
    write(writer, event)

validations, RecordWriter.write = [], write
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.thorough
def test_a_disk_that_fills_under_tensorboards_thread_is_one_line_and_the_run_resumes(tmp_path, cli):
    train = [
        "train",
        "--agent",
        "titer",
        "--epochs",
        "2",
        "--rollouts",
        "2",
        "--no-baselines",
        "--out",
        tmp_path,
    ]
    stopped = subprocess.run([sys.executable, "-c", FILLS_THE_DISK, *train], capture_output=True, text=True)
    assert stopped.returncode == 2
    assert "Traceback" not in stopped.stderr
    assert "No space left on device" in stopped.stderr.splitlines()[-1]
    status, _, errors = cli(*train, "--resume")
    assert status == 0
    assert "Resuming after" in errors


@pytest.mark.skipif(os.name != "posix", reason="It needs links, modes and pipes")
def test_an_atomic_write_treats_links_modes_and_pipes_as_an_ordinary_one_does(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert private.read_bytes() == b"new"
    assert private.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(pipe, b"through")
    assert os.read(reader, 99) == b"through"
    os.close(reader)


class Greedy(TwoPhase):
    """Asks torch for an exabyte if its rate is high."""

    def phases(self, context):
        if self.config.rate > 0.5:
            torch.empty(2**60, dtype=torch.uint8)
        return super().phases(context)


def test_running_out_of_memory_is_a_short_message_and_fails_one_trial_alone(tmp_path, refused, capsys):
    assert "Out of memory" in refused(
        "train", "--agent=test_failures:Greedy", "--rate=1", "--out", tmp_path / "a"
    )
    result = tkgrl.tune_settings(Greedy, DATA, out=tmp_path / "study", trials=6, space={"rate": [0.3, 1.0]})
    assert result["settings"] == {"rate": 0.3}
    assert result["trials"] < 6
    assert "Out of memory" in capsys.readouterr().err


def test_a_card_out_of_memory_is_too_but_another_fault_is_not_hidden(monkeypatch, refused, cli):
    def failing(error):
        monkeypatch.setattr(tkgrl.Run, "evaluate", lambda *_, **__: (_ for _ in ()).throw(error))

    failing(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"))
    assert "Out of memory" in refused("evaluate", STORED / "format-1" / "titer")
    failing(RuntimeError("a bug"))
    with pytest.raises(RuntimeError, match="a bug"):
        cli("evaluate", STORED / "format-1" / "titer")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csv", "html", "markdown", "latex"])
def test_formats_for_programs_are_utf8_whatever_the_console(form, tmp_path):
    rows = [(s.replace("Ash", "Łódź"), r.replace("meets", "Łódź"), o, day) for s, r, o, day in events()]
    run = tkgrl.fit("recurrency", rows, out=tmp_path, epochs=0, progress=False)
    verb = (
        ["explain", "--subject=Łódź", "--relation=pays"]
        if form in ("csv", "html")
        else ["compare", "--by=relation"]
    )
    command = [sys.executable, "-m", "tkgrl", verb[0], run.path, *verb[1:], "--format", form]
    printed = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert "Łódź" in printed.stdout.decode("utf-8"), printed.stderr


@pytest.mark.slow
def test_names_that_escape_alike_stay_two_nodes(tmp_path):
    names = ["a\x07b", "a\\x07b", "a\\x07b (2)"]
    rows = [("hub", "meets", name, day) for day in range(9) for name in names]
    run = tkgrl.fit("recurrency", rows, out=tmp_path, epochs=0, progress=False)
    graph = networkx.read_graphml(io.StringIO(run.explain("hub", "meets", paths=1).to_graphml()))
    assert len(graph) == 4
    assert len(graph["hub"]) == 3


@pytest.mark.parametrize("name", ["refit", "json", "help", "columns", "keep", "no_baselines", "progress"])
def test_a_plugins_setting_with_a_taken_name_is_named(name, monkeypatch, refused, tmp_path):
    config = make_dataclass("Odd", [(name, int, 1)], bases=(tkgrl.Config,), frozen=True)
    monkeypatch.setattr(Greedy, "config_class", config)
    given = ["--progress=2"] * (name == "progress")
    assert f"setting {name} has the name" in refused(
        "train", "--agent=test_failures:Greedy", *given, "--out", tmp_path
    )


@pytest.mark.parametrize("name", ["entities", "optimiser"])
def test_a_plugins_setting_cannot_change_what_one_of_ours_means(name, monkeypatch, tmp_path):
    config = make_dataclass("Odd", [(name, int, 1)], bases=(tkgrl.Config,), frozen=True)
    monkeypatch.setattr(Greedy, "config_class", config)
    with pytest.raises(tkgrl.UserError, match=f"setting {name} has the name"):
        tkgrl.fit(Greedy, DATA, out=tmp_path / "run")


def test_a_setting_that_cannot_be_saved_is_named_before_anything_is_written(monkeypatch, tmp_path):
    @dataclass(frozen=True)
    class WithPath(TwoPhase.config_class):
        source: Path = field(default_factory=Path)

    monkeypatch.setattr(Greedy, "config_class", WithPath)
    with pytest.raises(tkgrl.UserError, match="setting source cannot be saved"):
        tkgrl.fit(Greedy, DATA, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


UNBOUNDED = [
    (agent, setting.name)
    for agent in FORECASTERS
    for setting in fields(forecaster_class(agent).config_class)
    if type(setting.default) in (int, float) and setting.metadata["high"] is None
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("agent", "name"), [pair for pair in UNBOUNDED if pair[1] not in ("patience", "validate_every")]
)
def test_a_huge_setting_trains_or_is_named(agent, name, tmp_path):
    huge = 1e300 if isinstance(getattr(forecaster_class(agent).config_class, name), float) else 10**30
    settings = {"epochs": 1, "progress": False, "baselines": False} | SMALL[agent] | {name: huge}
    try:
        assert tkgrl.fit(agent, events(), out=tmp_path, **settings).metrics["test"]["mrr"] > 0
    except tkgrl.UserError as error:
        assert name in str(error)


def test_one_run_or_breakdown_stands_for_a_list_of_one():
    assert tkgrl.compare_runs(str(STORED / "format-1" / "titer"), by="relation") == tkgrl.compare_runs(
        [STORED / "format-1" / "titer"], by=["relation"]
    )


def test_when_works_with_newer_events_and_no_horizon(tmp_path, cli):
    (newer := tmp_path / "new.csv").write_text("subject,relation,object,time\nAsh,meets,Birch,2024-04-02\n")
    run, asked = tkgrl.load_run(STORED / "format-1" / "time"), ("Ash", "meets", "Birch")
    forecast = run.with_events(newer).when(*asked)
    steps = len(set(run.dataset.valid[:, 3]))
    assert forecast.query.time == "2024-04-03"
    assert forecast == run.with_events(newer).when(*asked, within=steps)
    flags = ("--when", "--subject=Ash", "--relation=meets", "--object=Birch", "--events", newer)
    assert cli("predict", run.path, *flags)[:2] == (0, f"{forecast}\n")


def test_a_caution_names_the_flag_in_a_command_and_the_method_in_python(cli):
    run = tkgrl.load_run(STORED / "format-1" / "titer")
    assert "with with_events." in run.predict(ENTITIES[1], "meets", time="2025-01-01").cautions[0]
    assert "with --events." in cli("predict", run.path, *ASKED, "--time=2025-01-01", "--json")[1]
