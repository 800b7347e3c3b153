"""TITer and PathSum on synthetic graphs of ten million facts, or 500,000 entities. Needs Linux or macOS."""

import argparse
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import tkgrl
from benchmarks.accuracy import timed
from benchmarks.targets import Target, Verdicts
from tkgrl._utils.arrays import Ints
from tkgrl._utils.cache import cache_folder
from tkgrl.data.columns import STEP
from tkgrl.data.graph.history import History
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.training import Context, Scorer, Validation
from tkgrl.registry import forecaster_class
from tkgrl.training.optimiser import Optimiser

_BASE, _LARGER = (10**6, 50_000), {"facts": (10**7, 50_000), "entities": (10**6, 500_000)}
_STEPS, _RELATIONS, _UPDATES, _FORECASTS = 1000, 100, 60, 30
_ROUNDS, _RANKED_FACTS = 3, 200
_OWN_PEAK = "peak without the mapped files, GB"


def synthetic_facts(count: int, entities: int, relations: int = _RELATIONS) -> Ints:
    """Zipf's law picks the entities, relations and triples, so there are hubs and facts that recur."""
    rng = np.random.default_rng(0)

    def skewed(size: int, draws: int, power: float) -> Ints:
        bounds = (np.arange(1, size + 1) ** -power).cumsum()
        return bounds.searchsorted(rng.random(draws) * bounds[-1])

    triples = np.column_stack([skewed(size, count // 2, 1.0) for size in (entities, relations, entities)])
    return np.column_stack([triples[skewed(len(triples), count, 0.5)], np.arange(count) * _STEPS // count])


def synthetic_dataset(count: int, entities: int, relations: int = _RELATIONS) -> tkgrl.Dataset:
    """The last two steps give a few facts each to validate and test on."""
    facts = synthetic_facts(count, entities, relations)
    train, valid, test = np.split(facts, np.searchsorted(facts[:, STEP], [_STEPS - 2, _STEPS - 1]))
    names = _names(entities, relations)
    splits = train, valid[:_RANKED_FACTS], test[:_RANKED_FACTS]
    return tkgrl.Dataset(
        "synthetic", names.entities, names.relations, names.timeline, *splits, synthetic=True
    )


def _names(entities: int, relations: int = _RELATIONS) -> Names:
    sizes = {"entity": entities, "relation": relations}
    of_entities, of_relations = (
        Vocabulary(what, (f"{what[0]}{i}" for i in range(n))) for what, n in sizes.items()
    )
    return Names(of_entities, of_relations, Timeline())


def clocked(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _no_validation(scorer: Scorer) -> Validation:
    raise NotImplementedError("The first phases of TITer and PathSum choose nothing.")


def costs(agent: str, facts: Ints, entities: int) -> dict[str, float]:
    """Of the policy with its default settings. An epoch is extrapolated from its first updates."""
    kind, rng = forecaster_class(agent), np.random.default_rng(0)
    model = kind(kind.config_class(**kind.config_class.defaults_for(facts)), _names(entities))
    history, index = clocked(lambda: History.of(facts, entities, _RELATIONS))
    phases, fitting = clocked(lambda: model.phases(Context(facts, history, rng, _no_validation)))
    phase = next(own for own in phases if own.optimisation)
    assert phase.optimisation
    optimiser, updates = Optimiser(phase.optimisation, 1, phase.batches), phase.run_epoch(0, rng)

    def train(count: int) -> int:
        queries = 0
        for number, update in enumerate(islice(updates, count)):
            optimiser.step(update.loss, number, update.queries)
            queries += update.queries
        return queries

    _, tables = clocked(lambda: train(1))
    queries, training = clocked(lambda: train(_UPDATES))
    asked = facts[-_FORECASTS:, None, [0, 1, 3]] + np.array([0, 0, 1])
    model.eval()
    latencies = [clocked(lambda: model.log_probabilities(history, query))[1] for query in asked]  # noqa: B023
    return {
        "index, s": index,
        "other one-off work, s": fitting + tables + latencies[0],
        "training, queries a second": queries / training,
        "an epoch, s": training / _UPDATES * phase.batches,
        "a forecast, median ms": 1000 * median(latencies),
    }


def whole_fit(agent: str, count: int, entities: int, out: Path) -> dict[str, float]:
    """Every phase, validation and the test, on few queries. Needs Linux, to tell mapped files apart."""
    few: dict[str, Any] = {"epochs": 1, "epoch_queries": 2000, "review_queries": 500, "baselines": False}
    own = [0.0]

    def watch() -> None:
        while True:
            status = Path("/proc/self/status").read_text(encoding="ascii")
            own[0] = max(own[0], 1024 * int(status.partition("RssAnon:")[2].split()[0]) / 1e9)
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    _, seconds = clocked(lambda: tkgrl.fit(agent, synthetic_dataset(count, entities), out=out, **few))
    cached = sum(file.stat().st_size for file in cache_folder().rglob("*") if file.is_file())
    return {"seconds": seconds, "the cache, GB": cached / 1e9, _OWN_PEAK: own[0]}


def fit_and_ask(verdicts: Verdicts) -> None:
    """A whole fit of PathSum on ten million facts, and then two `predict` commands on its run."""
    with TemporaryDirectory() as folder:
        for label, value in measured("fit", "pathsum", *_LARGER["facts"], folder).items():
            verdicts.report(label, value, Target(4.5, 3, lower=True) if "peak" in label else None)
        for turn in ("first", "second"):
            question = [str(Path(folder, "run")), "--subject=e100", "--relation=r0"]
            for unit, value in timed([sys.executable, "-m", "tkgrl", "predict", *question]).items():
                verdicts.report(f"the {turn} predict, {unit}", value, None)


def measured(job: str, agent: str, count: int, entities: int, folder: str) -> dict[str, float]:
    """In a process of its own, with an empty cache. Its peak includes the memory of generating the facts."""
    out = Path(folder, "costs.json")
    os.environ["TKGRL_CACHE"] = str(Path(folder, "cache"))
    shutil.rmtree(os.environ["TKGRL_CACHE"], ignore_errors=True)
    given = json.dumps([job, agent, count, entities, str(out)])
    usage = timed([sys.executable, "-m", "benchmarks.scale", "--worker", given])
    return json.loads(out.read_text()) | {"peak memory, GB": usage["gigabytes"]}


def _work(job: str, agent: str, count: int, entities: int, out: str) -> None:
    if job == "fit":
        found = whole_fit(agent, count, entities, Path(out).with_name("run"))
    else:
        costs(agent, synthetic_facts(20_000, 1000), 1000)  # Compiles or loads the kernels.
        found = costs(agent, synthetic_facts(count, entities), entities)
    Path(out).write_text(json.dumps(found))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=("titer", "pathsum"), default=["titer", "pathsum"])
    parser.add_argument("--fit", action="store_true", help="only a whole fit of PathSum, and opening its run")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options, verdicts = parser.parse_args(), Verdicts()
    memory = Target(6, 3, lower=True)
    if options.worker:
        _work(*options.worker)
    elif options.fit:
        fit_and_ask(verdicts)
    for agent in [] if options.worker or options.fit else options.agents:
        sizes = [_BASE, *_LARGER.values()]
        with TemporaryDirectory() as folder:
            rounds = [[measured("costs", agent, *size, folder) for size in sizes] for _ in range(_ROUNDS)]
        base, facts, entities = medians = [
            {label: median(own[label] for own in each) for label in each[0]}
            for each in zip(*rounds, strict=True)
        ]
        for size, figures in zip(sizes, medians, strict=True):
            print(f"{agent}: {size[0]:,} facts, {size[1]:,} entities")
            for label, value in figures.items():
                verdicts.report(label, value, None)
                if figures is not base and "queries" not in label:
                    verdicts.report("  ratio", value / base[label], Target(12, lower=True))
        if agent == "titer":
            epoch, rate = "an epoch, s", "training, queries a second"
            verdicts.report(
                "an epoch on ten times the facts", facts[epoch] / base[epoch], Target(12, 10, lower=True)
            )
            verdicts.report(
                "the rate on ten times the entities", entities[rate] / base[rate], Target(0.6, 0.9)
            )
        else:
            verdicts.report("peak GB on ten million facts", facts["peak memory, GB"], memory)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
