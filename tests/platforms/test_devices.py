"""Every model on a second device, and the choice of a device and of a backend."""

import json
import subprocess
import sys

import pytest
import torch
from support import second_device

from tkgrl import UserError
from tkgrl._utils import devices
from tkgrl._utils.distributed import backend_for


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("This torch cannot register a device from Python")
    command = [sys.executable, "-m", "support.second_device", tmp_path_factory.mktemp("device")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_no_model_mixes_the_tensors_of_two_devices(outcomes):
    faults = {name: outcome["fault"] for name, outcome in outcomes.items() if "fault" in outcome}
    assert outcomes.keys() == {*second_device.CASES, "control"}
    assert "two devices" in faults.pop("control")
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["regcn", "cygnet", "hip", "lgh-hkf", "targcn", "know-evolve", "ftag"])
def test_scores_are_ranked_on_the_device(name, outcomes):
    """Two counts, a probability and any top rival come back for each fact, and not the 8 entities' scores."""
    assert 3 <= outcomes[name]["ranking"]["read"] < 5


@pytest.mark.slow
def test_an_update_waits_only_for_what_the_cpu_needs(outcomes):
    """One wait is the optimiser's. Others are for charted figures, and for each hop's chosen actions."""
    most = {"cygnet": 1, "targcn": 1, "regcn": 2, "lgh-hkf": 2, "hip": 3, "ftag": 3, "cluster": 4}
    most |= dict.fromkeys(["titer", "sampled titer", "ppo", "pathsum"], 8)
    waits = {name: outcomes[name]["update"]["waits"] for name in most}
    assert all(1 <= waits[name] <= most[name] for name in most), waits


@pytest.fixture
def card_without_kernels(monkeypatch):
    def ones(*shape, device=None, real=torch.ones, **named):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore.")
        return real(*shape, device=device, **named)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    devices._note_once.cache_clear()


def test_a_card_that_torch_cannot_run_on_gives_the_cpu_and_one_note(card_without_kernels, capsys):
    assert [devices.choose_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    [note] = capsys.readouterr().err.splitlines()
    assert "no kernel image" in note
    assert "the CPU is used" in note
    with pytest.raises(UserError, match=r"no kernel image.*--device cpu"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    ("cards", "nccl"), [(["a", "b"], True), (["a", "a"], False), (["a", "b", "a"], False), (["a", ""], False)]
)
def test_nccl_is_used_only_if_each_process_has_a_card_of_its_own(cards, nccl):
    assert backend_for(cards) == ("cpu:gloo,cuda:nccl" if nccl else "gloo")
