"""MRR and Hits@k, overall and for the parts of a split."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tkgrl.core.arrays import Floats
from tkgrl.data.columns import ENDS, RELATION
from tkgrl.data.dataset import Dataset

if TYPE_CHECKING:
    from tkgrl.evaluation.ranks import Ranks

METRICS = ("mrr", "hits@1", "hits@3", "hits@10")


def rank_metrics(ranks: Floats) -> dict[str, Any]:
    """The metrics of `ranks` as fractions, or None for each if there are no queries."""
    means = [1 / ranks, ranks <= 1, ranks <= 3, ranks <= 10]
    metrics = {
        name: float(mean.mean()) if len(ranks) else None for name, mean in zip(METRICS, means, strict=True)
    }
    return metrics | {"queries": len(ranks)}


def split_metrics(ranks: "Ranks", dataset: Dataset, by_side: bool = True) -> dict[str, Any]:
    """Overall metrics, then by the side asked for, for entities absent from training, and by tie rule."""
    trained = np.zeros(dataset.num_entities, dtype=bool)
    trained[dataset.train[:, ENDS]] = True
    asks_object = ranks.asked[:, RELATION] < dataset.num_relations
    unseen = ~trained[ranks.asked[:, ENDS]].all(axis=1)
    parts = {"object": ranks.mean[asks_object], "subject": ranks.mean[~asks_object]} if by_side else {}
    parts |= {"seen": ranks.mean[~unseen], "unseen": ranks.mean[unseen]}
    parts |= {"best_ties": ranks.best, "worst_ties": ranks.worst}
    return rank_metrics(ranks.mean) | {name: rank_metrics(part) for name, part in parts.items()}


def standard_error(samples: Floats) -> float | None:
    """Of their mean, or None if there is only one."""
    return float(samples.std(ddof=1)) / math.sqrt(len(samples)) if len(samples) > 1 else None
