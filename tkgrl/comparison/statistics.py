"""Spread over seeds, the paired bootstrap, and the parts of a split."""

from typing import Any, Literal

import numpy as np

from tkgrl.core.arrays import Floats, Ints, unique_rows
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.evaluation.metrics import METRICS, rank_metrics

Breakdown = Literal["relation", "repeated", "horizon"]

RESAMPLES, LEVEL = 5000, 0.95
_HORIZONS = 10


def over_seeds(ranks: Floats) -> dict[str, Any]:
    """The mean of each metric over the rows of `ranks`, and under `spread` its sample standard deviation."""
    table = np.array([[rank_metrics(seed)[name] for name in METRICS] for seed in ranks])
    spread = table.std(axis=0, ddof=1).tolist() if len(ranks) > 1 else [None] * len(METRICS)
    return dict(zip(METRICS, table.mean(axis=0).tolist(), strict=True)) | {
        "spread": dict(zip(METRICS, spread, strict=True))
    }


def resampled_mrrs(reciprocals: Floats, steps: Ints) -> Floats:
    """[RESAMPLES, models]: the MRR of each row of `reciprocals`, over the same steps drawn with replacement.

    Whole steps are drawn because the queries of one step are not independent.
    """
    places, rng = np.unique(steps, return_inverse=True)[1], np.random.default_rng(0)
    totals = np.stack([np.bincount(places), *(np.bincount(places, row) for row in reciprocals)], axis=1)
    count = len(totals)
    sums = np.stack(
        [np.bincount(rng.integers(count, size=count), minlength=count) @ totals for _ in range(RESAMPLES)]
    )
    return sums[:, 1:] / sums[:, :1]


def interval(leads: Floats) -> list[float]:
    return np.quantile(leads, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()


def parts(by: Breakdown, asked: Ints, data: Dataset) -> dict[str, Ints]:
    """The rows of the queries `asked` [Q, 4] in each part, by its label."""
    if by == "relation":
        groups = asked[:, 1] % data.num_relations
        order = np.argsort(-np.bincount(groups), kind="stable")
        labels = {number: data.relations[number] for number in order.tolist()}
    elif by == "repeated":
        groups, labels = _is_new(asked, data), {0: "repeated", 1: "new"}
    else:
        ahead = asked[:, 3] - asked[:, 3].min()
        width = int(ahead.max()) // _HORIZONS + 1
        groups = ahead // width
        ends = [
            (start + 1, min(start + width, int(ahead.max()) + 1))
            for start in range(0, int(ahead.max()) + 1, width)
        ]
        labels = {
            n: f"{first} to {last}" if last > first else str(first) for n, (first, last) in enumerate(ends)
        }
    return {label: rows for number, label in labels.items() if len(rows := np.flatnonzero(groups == number))}


def _is_new(asked: Ints, data: Dataset) -> Ints:
    """1 for a query whose subject, relation and object have not occurred together at an earlier step."""
    facts = np.concatenate([asked, with_inverses(data.facts, data.num_relations)])
    triples, places = unique_rows(facts[:, :3])
    first = np.full(len(triples), facts[:, 3].max())
    np.minimum.at(first, places, facts[:, 3])
    return (first[places[: len(asked)]] == asked[:, 3]).astype(np.int64)
