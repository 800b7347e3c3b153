"""TITer and PathSum on synthetic graphs of ten million facts, or 500,000 entities. Needs Linux or macOS."""

import json
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.accuracy import timed
from benchmarks.targets import Target, Verdicts
from tkgrl.core.arrays import Ints
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.fitting.optimiser import Optimiser
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.training import Context, Scorer, Validation
from tkgrl.registry import forecaster_class

_BASE, _LARGER = (10**6, 50_000), {"facts": (10**7, 50_000), "entities": (10**6, 500_000)}
_STEPS, _RELATIONS, _UPDATES, _FORECASTS = 1000, 100, 60, 30


def synthetic_facts(count: int, entities: int) -> Ints:
    """Zipf's law picks the entities, relations and triples, so there are hubs and facts that recur."""
    rng = np.random.default_rng(0)

    def skewed(size: int, draws: int, power: float) -> Ints:
        bounds = (np.arange(1, size + 1) ** -power).cumsum()
        return bounds.searchsorted(rng.random(draws) * bounds[-1])

    triples = np.column_stack([skewed(size, count // 2, 1.0) for size in (entities, _RELATIONS, entities)])
    return np.column_stack([triples[skewed(len(triples), count, 0.5)], np.arange(count) * _STEPS // count])


def _clocked(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _no_validation(scorer: Scorer) -> Validation:
    raise NotImplementedError("The first phases of TITer and PathSum choose nothing.")


def costs(agent: str, facts: Ints, entities: int) -> dict[str, float]:
    """Of the policy with its default settings. An epoch is extrapolated from its first updates."""
    kind, rng = forecaster_class(agent), np.random.default_rng(0)
    ids = (
        Vocabulary(what, map(str, range(n))) for what, n in (("entity", entities), ("relation", _RELATIONS))
    )
    model = kind(
        kind.config_class(**kind.config_class.defaults_for(facts)), Names(next(ids), next(ids), Timeline())
    )
    history, index = _clocked(lambda: History.of(facts, entities, _RELATIONS))
    phases, fitting = _clocked(lambda: model.phases(Context(facts, history, rng, _no_validation)))
    phase = next(own for own in phases if own.optimisation)
    assert phase.optimisation
    optimiser, updates = Optimiser(phase.optimisation, 1, phase.batches), phase.run_epoch(0, rng)

    def train(count: int) -> int:
        queries = 0
        for number, update in enumerate(islice(updates, count)):
            optimiser.step(update.loss, number, update.queries)
            queries += update.queries
        return queries

    _, tables = _clocked(lambda: train(1))
    queries, training = _clocked(lambda: train(_UPDATES))
    asked = facts[-_FORECASTS:, None, [0, 1, 3]] + np.array([0, 0, 1])
    model.eval()
    latencies = [_clocked(lambda: model.log_probabilities(history, query))[1] for query in asked]  # noqa: B023
    return {
        "index, s": index,
        "other one-off work, s": fitting + tables + latencies[0],
        "training, queries a second": queries / training,
        "an epoch, s": training / _UPDATES * phase.batches,
        "a forecast, median ms": 1000 * median(latencies),
    }


def measured(agent: str, count: int, entities: int) -> dict[str, float]:
    """In a process of its own, whose peak memory includes that of generating the facts."""
    with TemporaryDirectory() as folder:
        out = Path(folder, "costs.json")
        usage = timed([sys.executable, "-m", "benchmarks.scale", agent, str(count), str(entities), str(out)])
        return json.loads(out.read_text()) | {"peak memory, GB": usage["gigabytes"]}


def main() -> int:
    verdicts = Verdicts()
    for agent in ("titer", "pathsum"):
        base = measured(agent, *_BASE)
        print(f"{agent}: {_BASE[0]:,} facts, {_BASE[1]:,} entities")
        for label, value in base.items():
            verdicts.report(label, value, None)
        for what, size in _LARGER.items():
            print(f"{agent}: ten times the {what}")
            for label, value in measured(agent, *size).items():
                verdicts.report(label, value, None)
                if "queries" not in label:
                    verdicts.report("  ratio", value / base[label], Target(12, lower=True))
    return verdicts.exit_status


if __name__ == "__main__":
    if len(sys.argv) == 1:
        raise SystemExit(main())
    agent, count, entities = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    costs(agent, synthetic_facts(20_000, 1000), 1000)  # Compiles or loads the kernels.
    Path(sys.argv[4]).write_text(json.dumps(costs(agent, synthetic_facts(count, entities), entities)))
