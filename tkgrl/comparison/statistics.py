"""Spread over seeds, and the interval of a lead."""

from typing import Any

import numpy as np

from tkgrl.core.arrays import Floats
from tkgrl.evaluation.metrics import METRICS, rank_metrics
from tkgrl.evaluation.resampling import margin, resampled_error


def over_seeds(ranks: Floats) -> dict[str, Any]:
    """The mean of each metric over the rows of `ranks`, and under `spread` its sample standard deviation."""
    table = np.array([[rank_metrics(seed)[name] for name in METRICS] for seed in ranks])
    spread = table.std(axis=0, ddof=1).tolist() if len(ranks) > 1 else [None] * len(METRICS)
    return dict(zip(METRICS, table.mean(axis=0).tolist(), strict=True)) | {
        "spread": dict(zip(METRICS, spread, strict=True))
    }


def lead_with_interval(lead: float, resampled: Floats, steps: int) -> dict[str, Any]:
    """`resampled` has the same lead in each resample of the `steps`. One step gives no interval."""
    if steps == 1:
        return {"mrr": lead, "interval": None}
    half = margin(resampled_error(resampled, steps), steps)
    return {"mrr": lead, "interval": [lead - half, lead + half]}
