"""Spread over seeds, and the paired bootstrap."""

from typing import Any

import numpy as np

from tkgrl.core.arrays import Floats, Ints
from tkgrl.evaluation.metrics import METRICS, rank_metrics

RESAMPLES, LEVEL = 5000, 0.95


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
