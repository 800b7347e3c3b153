"""Two real processes under torchrun, on loopback and on the CPU."""

import json
import pickle
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.torchrun import torchrun

import tkgrl
from tkgrl.evaluation.evaluator import Evaluator

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gloo's loopback device is named for Linux")

WORKER = """
import mmap, os, pickle, signal, sys
import numpy as np, tkgrl, torch
from support.graphs import dataset_of, random_facts
from tkgrl._utils import cache, distributed
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.data.graph import index
from tkgrl.training import loop

index._FEWEST_CACHED = cache._LEAST_MAPPED = 1

def save_and_die(folder, position, *rest):
    save(folder, position, *rest)
    if position.epoch == 2:
        group.all_sum(np.zeros(1))  # Both have saved.
        if group.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)

with distributed.joined() as group:
    save, data = loop.save_checkpoint, dataset_of(random_facts(0))
    settings = {"epochs": 4, "patience": 0, "progress": True, "baselines": False}
    if not distributed.restarts():
        # Shares of 1 and 3 queries, and a weight that only one member has a gradient for.
        own = [torch.tensor([4.0 * group.rank]), torch.ones(2) if group.rank else None, None]
        mean = group.mean_gradients([torch.zeros(1), torch.zeros(2), torch.zeros(1)], own, 1 + 2 * group.rank)
        assert [part if part is None else part.tolist() for part in mean] == [[3.0], [0.75, 0.75], None]
        for agent, facts, seed in [("regcn", 0, 0), ("titer", group.rank, 0), ("titer", 0, group.rank)]:
            try:
                tkgrl.fit(agent, dataset_of(random_facts(facts)), out="refused", seed=seed)
            except tkgrl.UserError as error:
                print(error, file=sys.stderr)
        tkgrl.fit("titer", data, out="unbroken", **settings)
        least = dataset_of([[0, 0, 1, 0], [0, 0, 1, 14], [1, 1, 2, 17]])
        tkgrl.fit("pathsum", least, out="least", progress=False)
        loop.save_checkpoint = save_and_die
    tkgrl.fit("titer", data, out="killed", **settings)
    for agent in ("titer", "pathsum"):
        run, asked = tkgrl.fit(agent, out=agent, epochs=2, progress=False, baselines=False), []
        scorer = lambda view, own: asked.append(len(own)) or run.model.log_probabilities(view, own)
        ranks = (tester := Evaluator(run.dataset, "test")).ranks(scorer).mean
        assert isinstance(tester.history._index.facts.base, mmap.mmap)
        np.savez(f"{agent}-{group.rank}", ranks=ranks, asked=sum(asked), **run.model.state_dict())
    answered, answer = [], run._forecast
    run._forecast = lambda *question: answered.append(1) or answer(*question)
    rows = [{"subject": name, "relation": "Invite"} for name in run.dataset.entities]
    watched = list(run.watch(rows[:70], paths=1))
    assert len(answered) == 35
    if group.rank:
        pickle.dump([forecast.to_dict() for forecast in watched], open("watched.pickle", "wb"))
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One launch serves all tests, since starting the processes is most of the cost."""
    folder = tmp_path_factory.mktemp("team")
    (folder / "worker.py").write_text(WORKER)
    return folder, torchrun(folder, "--max-restarts=1", "worker.py").stderr


@pytest.mark.slow
def test_a_killed_worker_resumes_from_the_last_checkpoint(job):
    folder, errors = job
    assert errors.count("Resuming after 2 updates") == 1
    assert errors.count("policy epoch 1/4") == 2
    unbroken, killed = (load_file(folder / name / "state.safetensors") for name in ("unbroken", "killed"))
    torch.testing.assert_close(killed, unbroken, rtol=0, atol=0)


@pytest.mark.slow
def test_one_rank_writes_and_a_model_that_cannot_share_is_refused(job):
    folder, errors = job
    assert len(list((folder / "titer").glob("events.*"))) == 1
    assert (folder / "least" / "metrics.json").exists()
    assert "regcn trains in one process" in errors
    assert not (folder / "refused").exists()


@pytest.mark.slow
def test_processes_with_other_data_or_settings_are_refused(job):
    assert "differ in their data" in job[1]
    assert "differ in their settings" in job[1]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["titer", "pathsum"])
def test_two_processes_share_the_work_and_end_where_one_does(agent, job, trained, no_card):
    run, (first, second) = (
        tkgrl.load_run(job[0] / agent),
        (np.load(job[0] / f"{agent}-{rank}.npz") for rank in (0, 1)),
    )
    assert all(np.array_equal(first[key], second[key]) for key in first if key != "asked")
    assert 0.4 < first["asked"] / (first["asked"] + second["asked"]) < 0.6
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    alone = Evaluator(run.dataset, "test").ranks(lambda *given: run.model.log_probabilities(*given)).mean
    torch.set_num_threads(threads)
    assert np.array_equal(first["ranks"], alone)
    assert run.metrics["test"]["mrr"] == pytest.approx(trained(agent).metrics["test"]["mrr"], abs=0.02)


@pytest.mark.slow
def test_a_watchlist_that_is_shared_out_keeps_its_answers_and_their_order(job):
    run, watched = tkgrl.load_run(job[0] / "pathsum"), pickle.loads((job[0] / "watched.pickle").read_bytes())
    assert len(watched) == 70
    for number in (0, 1, 64, 69):
        alone = run.explain(run.dataset.entities[number], "Invite", top=10, paths=1).to_dict()
        assert (watched[number]["query"], watched[number]["answers"][0]["entity"]) == (
            alone["query"],
            alone["answers"][0]["entity"],
        )
        assert watched[number]["answers"][0]["probability"] == pytest.approx(
            alone["answers"][0]["probability"], rel=1e-4
        )


@pytest.mark.slow
@pytest.mark.thorough
def test_the_command_prints_once(job):
    done = torchrun(job[0], "-m", "tkgrl.train", "--resume", "--out", "titer", "--refit", "--json")
    assert json.loads(done.stdout) == tkgrl.load_run(job[0] / "titer").metrics
    assert done.stderr.count("Refitting") == 1
    assert (job[0] / "titer" / "refit" / "weights.safetensors").exists()
