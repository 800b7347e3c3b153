"""A table without a run: the time to answer at the default time and at earlier ones, and the validation MRR.

python -m benchmarks.pretrained_times icews14
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import tkgrl
from benchmarks.pretrained import read
from tkgrl.data.columns import RELATION, STEP, SUBJECT
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.evaluation.ranks import Ranker

_DATES, _FACTS = 20, 1000


def _report(what: str, work: Callable[[], object]) -> None:
    started = time.process_time()
    work()
    print(f"  {what:<52}{time.process_time() - started:6.1f} s", flush=True)


def _validation_mrr(data: tkgrl.Dataset) -> float:
    """Of `_FACTS` facts that are spread evenly, from a table that ends with validation."""
    valid = data.valid
    sample = valid[np.linspace(0, len(valid) - 1, min(len(valid), _FACTS)).astype(int)]
    asked, true = (with_inverses(facts, data.num_relations) for facts in (sample, valid))
    ranker, untrained = (
        Ranker(asked, true, "time-aware"),
        tkgrl.without_training(replace(data, test=valid[:0])),
    )
    scores = dict(zip(map(tuple, ranker.queries.tolist()), untrained.score(ranker.queries), strict=True))
    ranks = ranker.rank(
        lambda _, queries: np.stack([scores[tuple(query)] for query in queries.tolist()]),
        History.of(valid[:0], data.num_entities, data.num_relations),
    )
    return float(np.mean(1 / ranks.mean))


def measure(data: tkgrl.Dataset) -> None:
    question = data.entities[data.train[0, SUBJECT]], data.relations[data.train[0, RELATION]]
    steps = np.unique(data.facts[:, STEP])
    tables: list[tkgrl.Untrained] = []

    def watch(dates: np.ndarray) -> None:
        list(tables[0].watch([(*question, data.timeline.label(step)) for step in dates]))

    def first_forecast(step: int) -> None:
        tables[:] = [tkgrl.without_training(data)]
        tables[0].explain(*question, time=data.timeline.label(step))

    print(data)
    _report("a first forecast, half way through", lambda: first_forecast(steps[len(steps) // 2]))
    _report("a first forecast, after the last fact", lambda: first_forecast(data.num_steps))
    _report("100 more there", lambda: [tables[0].predict(*question) for _ in range(100)])
    _report(f"a watchlist of the last {_DATES} steps", lambda: watch(steps[-_DATES:]))
    spread = np.linspace(len(steps) // 10, len(steps) - 1, _DATES).astype(int)
    _report(f"one of {_DATES} steps spread over the table", lambda: watch(steps[spread]))
    _report("scoring validation", lambda: print(f"  validation MRR {100 * _validation_mrr(data):.2f}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="benchmarks, or tables with the usual header")
    sources = parser.parse_args().data
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    tkgrl.without_training("demo").with_events([("Alderbay", "Invite", "Dunbay", "2024-06-01")]).explain(
        "Alderbay", "Invite"
    )
    for source in sources:  # That loaded the kernels.
        measure(read(source))


if __name__ == "__main__":
    main()
