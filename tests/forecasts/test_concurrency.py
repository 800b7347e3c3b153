"""One run, shared by threads and by forked processes."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from released.write_runs import ENTITIES, RUNS
from support.folders import STORED

import tkgrl
from tkgrl.agents.pathsum.traces.tables import Tables
from tkgrl.agents.reranked import Reranked
from tkgrl.data.graph.history import History

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


@pytest.fixture
def hasty_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def asked(run, number):
    """Questions of many dates, so that each one replaces what a model has cached for another."""
    day, subject = f"2024-03-{2 + number * 7 % 29:02}", ENTITIES[number % 8]
    ask = run.explain if hasattr(run.model, "support") and number % 2 else run.predict
    return [answer.probability for answer in ask(subject, "meets", time=day).answers]


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_threads_get_the_answers_of_one_alone(name, hasty_threads):
    alone, shared = (tkgrl.load_run(STORED / "format-1" / name) for _ in range(2))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda number: asked(shared, number), range(24)))
    for number, answers in enumerate(found):
        assert answers == pytest.approx(asked(alone, number), abs=1e-6)


@pytest.mark.parametrize("name", ["pathsum", "titer", "reranked"])
def test_a_used_run_can_be_copied_and_pickled(name):
    expected = asked(run := tkgrl.load_run(STORED / "format-1" / name), 1)
    assert asked(pickle.loads(pickle.dumps(run)), 1) == asked(copy.deepcopy(run), 1) == expected


FORKING = """
import multiprocessing, sys, gymnasium, numpy as np, torch, tkgrl
torch.set_num_threads(2)
run = tkgrl.load_run(sys.argv[1])
queries = run.dataset.test[:300, [0, 1, 3]]
def scores(_):
    return run.score(queries)
expected = scores(0)
torch.ones(10**6).exp()  # Starts torch's threads for certain.
with multiprocessing.get_context("fork").Pool(2) as pool:
    for found in pool.map_async(scores, range(2)).get(timeout=240):
        np.testing.assert_allclose(found, expected, atol=1e-4)
workers = {"vectorization_mode": "async", "vector_kwargs": {"context": "fork"}}
envs = gymnasium.make_vec("tkgrl/TemporalWalk-v0", 2, critic=sys.argv[1], split="valid", hops=1, **workers)
envs.reset(seed=0)
print(envs.step(np.zeros(2, int))[2])
envs.close()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Forking is safe only on Linux")
@pytest.mark.parametrize("agent", ["pathsum", "titer"])
def test_forked_workers_give_the_parents_answers(agent, trained, no_card):
    command = [sys.executable, "-c", FORKING, trained(agent).path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.stdout == "[ True  True]\n", done.stderr


@pytest.mark.parametrize(("other_scales", "tables"), [(False, 1), (True, 2)])
def test_two_pathsums_on_one_index_build_their_tables_once(other_scales, tables, monkeypatch):
    first, second = (tkgrl.load_run(STORED / "format-1" / "pathsum") for _ in range(2))
    second.model.time_scales.constants *= 1 + other_scales
    built, build = [], Tables.__init__
    monkeypatch.setattr(Tables, "__init__", lambda *given: built.append(build(*given)))
    pair, history = Reranked(first.model, second.model, 0.5), History.of(first.dataset.facts, 8, 5)
    for step in range(20, 25):
        pair.log_probabilities(history.until(step), np.array([[0, 0, step]]))
    assert len(built) == tables
