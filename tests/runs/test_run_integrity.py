"""An altered run folder is refused and left alone, and one that was cut short can be started again."""

import dataclasses
import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from released.write_runs import SMALL, events, stopping_after
from support.folders import STORED
from support.stored_runs import contents

import tkgrl
from tkgrl import UserError
from tkgrl._utils.tensor_files import packed_tensors, unpacked_tensors
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs import upgrades

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


def fit(out, agent="titer", **given):
    settings = {"epochs": 2, "progress": False} | SMALL[agent] | given
    return tkgrl.fit(agent, events(), out=out, **settings)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A re-ranked and refitted run, and its twin with another seed."""
    folder = tmp_path_factory.mktemp("saved")
    for seed in (0, 1):
        critic = fit(folder / f"critic-{seed}", "cygnet", seed=seed)
        fit(folder / str(seed), critic=critic, rerank=True, refit=True, seed=seed, baselines=False)
    return folder


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved / "0", tmp_path / "run")


def edit(file, change):
    file.write_text(json.dumps(change(json.loads(file.read_text()))))


def assert_refused_and_untouched(folder, refused, words):
    before = contents(folder)
    for command in (("evaluate", folder), ("train", "--resume", "--out", folder)):
        assert words in refused(*command)
    assert contents(folder).items() >= before.items()
    assert len(contents(folder)) == len(before)


def wider_beam(manifest):
    return manifest | {"config": manifest["config"] | {"beam": 9}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("run.json", wider_beam, "run.json was changed"),
        ("run.json", lambda run: run | {"config": {}}, "run.json was changed"),
        ("run.json", lambda run: run | {"critic": None}, "run.json was changed"),
        ("run.json", lambda run: wider_beam(run) | {"format": 1}, "not trained under this run.json"),
        ("run.json", lambda run: run | {"format": upgrades.FORMAT + 1}, "Upgrade tkgrl"),
        ("critic/run.json", lambda run: run | {"config": run["config"] | {"copy_share": 0.5}}, "was changed"),
        ("mix.json", lambda _: {"critic_share": 0.33}, "mix.json is not the file"),
    ],
)
def test_an_edit_is_refused(name, change, words, run, refused):
    edit(run / name, change)
    assert_refused_and_untouched(run, refused, words)


@pytest.mark.slow
def test_a_reformatted_manifest_is_no_edit(run):
    edit(run / "run.json", lambda manifest: dict(reversed(manifest.items())))
    assert tkgrl.load_run(run).config.seed == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("1/weights.safetensors", "weights.safetensors"),
        ("0/refit/weights.safetensors", "weights.safetensors"),
        ("0/weights.safetensors", "refit/weights.safetensors"),
        ("1/refit/weights.safetensors", "refit/weights.safetensors"),
        ("1/critic", "critic"),
    ],
)
def test_other_weights_are_refused(source, target, saved, run, refused):
    if (saved / source).is_dir():
        shutil.copytree(saved / source, run / target, dirs_exist_ok=True)
    else:
        shutil.copy(saved / source, run / target)
    assert_refused_and_untouched(run, refused, target)


@pytest.mark.slow
def test_the_same_runs_earlier_weights_and_another_runs_state_are_refused(tmp_path):
    with stopping_after(1), pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "early")
    shutil.copy(tmp_path / "early" / "weights.safetensors", fit(tmp_path / "whole").path)
    with pytest.raises(UserError, match="not the file that training ended with"):
        tkgrl.load_run(tmp_path / "whole")
    shutil.copy(fit(tmp_path / "other", seed=1).path / "state.safetensors", tmp_path / "early")
    with pytest.raises(UserError, match=r"state.safetensors was not trained under"):
        fit(tmp_path / "early", resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("baselines", [False, True])
def test_resuming_remembers_whether_baselines_were_asked_for(baselines, tmp_path):
    with stopping_after(1), pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "cut", baselines=baselines)
    resumed = tkgrl.fit(out=tmp_path / "cut", resume=True, progress=False).metrics
    unbroken = fit(tmp_path / "whole", baselines=baselines).metrics
    assert resumed | {"train_seconds": 0} == unbroken | {"train_seconds": 0}
    assert ("baselines" in resumed) == baselines


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda metrics: [],
        lambda metrics: {},
        lambda metrics: metrics | {"test": 3},
        lambda metrics: metrics | {"valid": {"mrr": "high"}},
        lambda metrics: metrics | {"protocol": None},
        lambda metrics: metrics | {"baselines": {"x": 1}},
        lambda metrics: metrics | {"train_seconds": float("nan")},
    ],
)
def test_damaged_metrics_name_a_remedy_that_works(change, run, refused, cli):
    whole = (run / "metrics.json").read_bytes()
    edit(run / "metrics.json", change)
    assert "metrics.json is damaged. Delete it" in refused("compare", run)
    assert_refused_and_untouched(run, refused, "metrics.json is damaged. Delete it")
    (run / "metrics.json").unlink()
    assert cli("train", "--resume", "--out", run)[0] == 0
    assert json.loads((run / "metrics.json").read_bytes())["test"] == json.loads(whole)["test"]


KILLED_AT_EACH_SAVE = """
import os, signal, sys, tkgrl.training.fit
from released.write_runs import SMALL, events
folder, critic, real, data = sys.argv[1], sys.argv[2], os.fsync, tkgrl.load_dataset(events())
for last in range(9):
    if not os.fork():
        saves = iter(range(99))
        os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(saves) == last else real(file)
        tkgrl.fit("titer", data, out=f"{folder}/{last}", critic=critic, refit=True, **SMALL["titer"])
        os._exit(0)
    print(os.wait()[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks")
def test_after_a_kill_before_the_manifest_the_same_command_starts_afresh(saved, tmp_path, refused):
    command = [sys.executable, "-c", KILLED_AT_EACH_SAVE, tmp_path, saved / "critic-0"]
    done = subprocess.run(command, cwd=STORED.parent, capture_output=True, text=True)
    assert done.stdout.split() == [str(int(signal.SIGKILL))] * 9, done.stderr
    for folder in tmp_path.iterdir():
        assert not (folder / "run.json").exists()
        assert "without --resume" in refused("train", "--resume", "--out", folder)
        assert fit(folder, epochs=0, baselines=False).metrics
        assert not {"critic", "refit"} & {path.name for path in folder.iterdir()}
        assert not list(folder.rglob("*.partial"))


def test_a_users_own_names_file_is_never_taken_for_a_cut_start(tmp_path):
    (tmp_path / "names.json").write_text('{"entities": []}')
    with pytest.raises(UserError, match="would replace"):
        fit(tmp_path)


def test_a_full_disk_at_the_start_does_not_advise_resuming(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"No space left.*start it again"):
        fit(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("agent", FORECASTERS)
def test_each_setting_that_a_stored_run_lacks_has_a_former_value(agent, version):
    """If this fails for a new setting, list its former value in `ADDED_SETTINGS`."""
    saved = json.loads((STORED / f"format-{version}" / agent / "run.json").read_text())["config"]
    config_class = forecaster_class(agent).config_class
    wanted = {field.name for field in dataclasses.fields(config_class)}
    settings = upgrades.upgraded_settings(saved, version, wanted, has_critic=False)
    assert settings == dataclasses.asdict(config_class.from_saved(settings))


def test_a_former_value_fills_in_only_what_a_run_lacks_and_its_model_has():
    settings = upgrades.upgraded_settings(
        {"start": "mine"}, 1, ["start", "statistics", "beam"], has_critic=False
    )
    assert settings == {"start": "mine", "statistics": False}


def test_a_plug_in_keeps_a_weight_that_has_a_former_name():
    saved = {"wanted": torch.ones(1), "network.wanted.weight": torch.zeros(1)}
    fresh = dict.fromkeys(["wanted", "network.expected_action.weight"], torch.empty(1))
    assert upgrades.upgraded_weights(saved, 1, fresh).keys() == fresh.keys()


def test_a_released_run_gets_the_new_format_only_when_it_gets_new_weights(tmp_path):
    folder = shutil.copytree(STORED / "format-1" / "titer", tmp_path / "run")
    for refit, version in ((False, 1), (True, upgrades.FORMAT)):
        tkgrl.fit(out=folder, resume=True, refit=refit, progress=False)
        assert json.loads((folder / "run.json").read_text())["format"] == version


def test_the_same_tensors_and_notes_always_make_the_same_file(tmp_path):
    tensors, notes = {"b": torch.arange(3), "ä\n": torch.ones(2, 2)}, {"name": 'Zoë "\\ \x7f'}
    [content] = {packed_tensors(tensors, notes) for _ in range(20)}
    (tmp_path / "file").write_bytes(content)
    found, found_notes = unpacked_tensors(tmp_path / "file")
    torch.testing.assert_close(found, tensors)
    assert found_notes == notes
