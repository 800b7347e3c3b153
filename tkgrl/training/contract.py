"""What must hold for any forecaster's figures to be trusted, as checks that its author can run."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl.agents.walking import WalkingAgent
from tkgrl.data.columns import (
    OBJECT,
    QUERY_STEP,
    STEP,
    queries_of,
)
from tkgrl.data.dataset import Dataset, check_dated, with_inverses
from tkgrl.data.graph.splits import view_of
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.interfaces.config import Config
from tkgrl.models.simple import Popularity
from tkgrl.runs.run import Run, load_run
from tkgrl.training.fit import fit
from tkgrl.training.plan import AgentSource

_STEPS, _QUERIES_A_STEP = 4, 6


class ContractError(AssertionError):
    """A forecaster failed some checks. `failures` has what each of them found."""

    def __init__(self, failures: dict[str, str]) -> None:
        super().__init__("\n".join(f"{name}: {failure}" for name, failure in failures.items()))
        self.failures = failures


def _sample(data: Dataset) -> tuple[Ints, Ints]:
    """All test queries of a few steps, and which of them to ask one by one."""
    queries = queries_of(with_inverses(data.test, data.num_relations))
    rng = np.random.default_rng(0)
    steps = rng.permutation(np.unique(queries[:, QUERY_STEP]))[:_STEPS]
    crowd = np.concatenate([rng.permutation(queries[queries[:, QUERY_STEP] == step])[:512] for step in steps])
    return crowd, np.concatenate(
        [np.flatnonzero(crowd[:, QUERY_STEP] == step)[:_QUERIES_A_STEP] for step in steps]
    )


def _moved(ours: Floats, expected: Floats, cause: str) -> str | None:
    changed = ~np.isclose(ours, expected, atol=1e-4, rtol=1e-5).all(axis=1)
    return f"the scores of {changed.sum()} of {len(ours)} queries changed {cause}." if changed.any() else None


def distribution(run: Run) -> str | None:
    totals = np.exp(run.score(_sample(run.dataset)[0])).sum(axis=1)
    worst = totals[np.abs(totals - 1).argmax()]
    return (
        f"the probabilities of a query add up to {worst:.4g}. Is `normalised` right?"
        if abs(worst - 1) > 1e-4
        else None
    )


def future(run: Run) -> str | None:
    (crowd, few), facts = _sample(run.dataset), run.dataset.facts
    groups = [crowd[few][crowd[few, QUERY_STEP] == step] for step in np.unique(crowd[:, QUERY_STEP])]
    whole = [run.score(queries) for queries in groups]
    cut = [run.score(queries, history=facts[facts[:, STEP] < queries[0, QUERY_STEP]]) for queries in groups]
    return _moved(
        np.concatenate(cut), np.concatenate(whole), "when the facts from their time on were deleted"
    )


def other_queries(run: Run) -> str | None:
    crowd, few = _sample(run.dataset)
    alone = np.concatenate([run.score(crowd[[row]]) for row in few[::-1]])[::-1]
    return _moved(run.score(crowd)[few], alone, "beside other queries, whose subjects give answers away")


def cutoff(run: Run) -> str | None:
    data, (crowd, few) = run.dataset, _sample(run.dataset)
    query = crowd[few[[crowd[few, QUERY_STEP].argmax()]]]
    first = data.test[0, STEP]
    view = view_of(data, data.facts).until(first)
    expected = run.score(query, history=np.concatenate([data.train, data.valid]))
    return _moved(run.model.log_probabilities(view, query), expected, "with facts past the multi-step cutoff")


def reloading(run: Run) -> str | None:
    queries = _sample(run.dataset)[0]
    with tempfile.TemporaryDirectory() as folder:
        device: Any = run.model.device.type
        code = run.model.outside_code() if isinstance(run.model, WalkingAgent) else []
        moved = load_run(shutil.copytree(run.path, Path(folder, "run")), [type(run.model), *code], device)
        return _moved(moved.score(queries), run.score(queries), "on reloading. Keep all state in buffers")


def usefulness(run: Run) -> str | None:
    popularity = Evaluator(run.dataset, "valid").metrics(Popularity(Config(), run.model.names).checked_score)
    ours = 100 * run.metrics["valid"]["mrr"]
    theirs = 100 * popularity["mrr"]
    return (
        None if ours > theirs else f"its validation MRR is {ours:.2f}, and that of popularity {theirs:.2f}."
    )


# Each takes a finished run, and returns what is wrong with it, if anything.
CHECKS: dict[str, Callable[[Run], str | None]] = {
    check.__name__: check for check in (distribution, future, other_queries, cutoff, reloading, usefulness)
}


def check_forecaster(agent: AgentSource, dataset: DatasetSource = "demo", **settings: Any) -> list[str]:
    """Train a forecaster twice on a CPU, check it for leaks, and return the names of the checks.

    A failure raises `ContractError`. The second training has other test facts, and must end with the
    same weights.

    Args:
        agent: A registered name, a `package.module:Class` or a class.
        dataset: Whatever `load_dataset` takes.
        settings: Fields of the agent's config. Any `features`, `offer` or `wrappers` are checked with it.
    """
    data = load_dataset(dataset)
    check_dated(data, "The check for leaks of the future")
    other = data.test.copy()
    other[:, OBJECT] = (other[:, OBJECT] + 1) % data.num_entities
    with tempfile.TemporaryDirectory() as folder:
        run, twin = (
            fit(
                agent, each, out=Path(folder, name), device="cpu", progress=False, baselines=False, **settings
            )
            for name, each in (("run", data), ("twin", replace(data, test=other)))
        )
        findings = {name: check(run) for name, check in CHECKS.items()}
        same = all(map(torch.equal, run.model.state_dict().values(), twin.model.state_dict().values()))
        findings["seed"] = None
        if not same or run.metrics["valid"] != twin.metrics["valid"]:
            findings["seed"] = (
                "two runs with one seed differ. Draw only from the generators handed over, or torch's."
            )
    if failures := {name: failure for name, failure in findings.items() if failure}:
        raise ContractError(failures)
    return list(findings)
