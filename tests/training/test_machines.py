"""Training, evaluation and a watchlist on two machines that share no folder, some of which are lost."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from support.machines import two_machines, wait_until

import tkgrl
from tkgrl._utils.distributed import store_of_this_try

TRAIN = "-m tkgrl.train --agent titer --epochs 4 --patience 0 --no-baselines --out run".split()  # noqa: SIM905


def test_processes_find_each_other_among_what_dead_ones_left_in_the_store():
    store = dist.HashStore()
    for attempt in range(3):
        with ThreadPoolExecutor(3) as pool:
            ranks = [0, 1, 2] if attempt % 2 else [2, 1, 0]
            first, *others = pool.map(lambda rank: store_of_this_try(store, rank, 3), ranks)
        assert not first.check(["address"])
        first.set("address", str(attempt))
        assert [part.get("address").decode() for part in others] == [str(attempt)] * 2


def on_two_machines(test):
    needs = os.name == "posix" and os.geteuid() == 0 and shutil.which("ip")
    skipping = pytest.mark.skipif(not needs, reason="Network namespaces need root and iproute2")
    return pytest.mark.slow(pytest.mark.thorough(skipping(test)))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The machines after a training without mishap."""
    with two_machines(tmp_path_factory.mktemp("unbroken")) as machines:
        together(machines, *TRAIN)
        yield machines


def together(machines, *arguments):
    """What rank 0 printed. The other prints nothing."""
    for machine in machines:
        machine.launch(machines[0], *arguments)
    for machine in machines:
        machine.finish()
    silent, printed = sorted((machine.printed("output") for machine in machines), key=len)
    assert not silent
    return printed


@on_two_machines
def test_each_has_the_whole_run_and_they_share_its_evaluation_and_a_watchlist(unbroken, cli):
    run = tkgrl.load_run(unbroken[1].folder / "run")
    result = json.loads(together(unbroken, "-m", "tkgrl.evaluate", "run", "--json"))
    assert result["test"]["mrr"] == pytest.approx(run.evaluate()["test"]["mrr"], abs=1e-4)
    for machine in unbroken:
        (machine.folder / "watch.csv").write_text("\n".join(["subject", *run.dataset.entities]))
    asking = ["--relation", "Invite", "--top", "1", "--format", "csv", "--queries"]
    shared = together(unbroken, "-m", "tkgrl.explain", "run", *asking, "watch.csv")
    alone = cli("explain", run.path, *asking, unbroken[1].folder / "watch.csv")[1]
    assert [line.split(",")[:6] for line in shared.splitlines()] == [
        line.split(",")[:6] for line in alone.splitlines()
    ]
    assert len(shared.splitlines()) > run.dataset.num_entities


@on_two_machines
@pytest.mark.parametrize(
    ("lost", "static"),
    [
        ("launcher", True),
        ("launcher", False),
        ("rank 0 and its disk", False),
        ("the rendezvous", True),
        ("worker", False),
    ],
)
def test_a_loss_costs_at_most_the_current_epoch(lost, static, unbroken, tmp_path):
    with two_machines(tmp_path) as machines:
        first, second = machines  # Ranks go by the order of the addresses.
        host = second if lost.startswith("rank 0") else first
        for machine in machines:
            machine.launch(host, *TRAIN, static=static)
        wait_until(lambda: "epoch 1/4" in first.printed("errors"))
        victim = second if lost in ("worker", "launcher") else first
        victim.kill(launcher_too=lost != "worker")
        if lost.endswith("disk"):
            shutil.rmtree(victim.folder / "run")
        if lost == "the rendezvous":  # The job is over, so it is started again.
            second.kill(launcher_too=True)
            together(machines, *TRAIN, "--resume")
        elif lost != "worker":
            victim.launch(host, *TRAIN, static=static)
        for machine in machines:
            machine.finish()
    errors = first.printed("errors") + second.printed("errors")
    assert errors.count("epoch 1/4") == 1
    assert "Resuming after" in errors
    expected = load_file(unbroken[0].folder / "run" / "state.safetensors")
    for machine in machines:
        torch.testing.assert_close(
            load_file(machine.folder / "run" / "state.safetensors"), expected, rtol=0, atol=0
        )
        assert tkgrl.load_run(machine.folder / "run").metrics["test"]["mrr"] > 0.4
