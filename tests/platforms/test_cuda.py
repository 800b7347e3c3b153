"""What `test_devices.py` does on a pretend device, on a real CUDA card. Without one, all of it is skipped."""

import gc
import json
import sys

import numpy as np
import pytest
import torch
from released.write_runs import answers, events, stopping_after
from support.second_device import CASES, fit, live
from support.torchrun import torchrun

import tkgrl
from tkgrl._utils.errors import OUT_OF_MEMORY
from tkgrl.registry import FORECASTERS

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="Torch finds no CUDA device"),
    pytest.mark.filterwarnings("ignore::tkgrl.DataWarning"),
]


@pytest.fixture(scope="module")
def data():
    return tkgrl.load_dataset(events())


@pytest.mark.parametrize("name", CASES)
def test_a_model_trains_reloads_and_grows_on_the_card(name, data, tmp_path):
    if critic := CASES[name][1].get("critic"):
        fit(critic, tmp_path, data)
    live(name, tmp_path, data, "cuda")


@pytest.mark.slow
@pytest.mark.parametrize("agent", FORECASTERS)
def test_a_wider_model_scores_as_on_the_cpu(agent, trained, demo):
    """The card takes other routines for larger products, and some of those may round to fewer bits."""
    run, queries = trained(agent), demo.test[:200, [0, 1, 3]]
    assert run.model.device.type == "cuda"
    expected = tkgrl.load_run(run.path, device="cpu").score(queries)
    np.testing.assert_allclose(run.score(queries), expected, atol=1e-4)


def stopped(name, folder, data, **settings):
    with stopping_after(1), pytest.raises(KeyboardInterrupt):
        fit(name, folder, data, **settings)
    return folder / name


@pytest.mark.parametrize("name", ["pathsum", "titer", "ppo", "cluster", "cygnet", "targcn"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(name, data, tmp_path):
    """But for rounding: the card adds in no fixed order."""
    settings = {"epochs": 3, "validate_every": 3}
    unbroken = fit(name, tmp_path / "unbroken", data, **settings)
    resumed = tkgrl.fit(out=stopped(name, tmp_path, data, **settings), resume=True, progress=False)
    assert resumed.model.device.type == "cuda"
    np.testing.assert_allclose(answers(resumed)["scores"], answers(unbroken)["scores"], atol=1e-3)


@pytest.mark.parametrize("optimiser", [{}, {"optimiser": torch.optim.AdamW}], ids=["own", "torch"])
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_is_resumed_on_the_other_device(first, then, optimiser, data, tmp_path, capsys):
    out = stopped("titer", tmp_path, data, epochs=2, device=first, **optimiser)
    run = tkgrl.fit(out=out, resume=True, device=then, **optimiser)
    errors = capsys.readouterr().err
    assert run.model.device.type == then
    assert "epoch 2/2" in errors
    assert "epoch 1/2" not in errors


@pytest.fixture
def small_card():
    """Holds this process to 64 MB more than it has, so that the card's other users lose nothing."""
    gc.collect()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**26
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_full_card_is_a_short_message(small_card, refused, tmp_path):
    large = ["--entity-width=1024", "--relation-width=1024", "--batch-size=8192"]
    message = refused("train", "--agent=titer", "--device=cuda", "--out", tmp_path / "run", *large)
    assert message == f"error: {OUT_OF_MEMORY}"


WORKER = """
import numpy as np, tkgrl, torch
from tkgrl._utils.distributed import joined

with joined() as group:
    for agent in ("titer", "pathsum"):
        run = tkgrl.fit(agent, out=agent, epochs=2, progress=False, baselines=False)
        weights = {name: tensor.cpu() for name, tensor in run.model.state_dict().items()}
        place = [torch.distributed.get_backend(), run.model.device.type]
        np.savez(f"{agent}-{group.rank}", place=place, **weights)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="gloo's loopback device is named for Linux")
def test_two_processes_share_one_card_through_gloo(trained, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    torchrun(tmp_path, "worker.py", cards=f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    for agent in ("titer", "pathsum"):
        first, second = (np.load(tmp_path / f"{agent}-{rank}.npz") for rank in (0, 1))
        assert first["place"].tolist() == ["gloo", "cuda"]
        assert [key for key in first if not np.array_equal(first[key], second[key])] == []
        shared = json.loads((tmp_path / agent / "metrics.json").read_text())
        assert shared["test"]["mrr"] == pytest.approx(trained(agent).metrics["test"]["mrr"], abs=0.02)
