"""MRR and Hits@k: overall, and by side, relation, month, horizon and whether a fact has occurred before."""

import math
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl._utils.errors import UserError, as_list, choose
from tkgrl.data.columns import ENDS, RELATION, STEP, TRIPLE
from tkgrl.data.dataset import Dataset, check_dated, with_inverses

if TYPE_CHECKING:
    from tkgrl.evaluation.ranks import Ranks

METRICS = ("mrr", "hits@1", "hits@3", "hits@10")

Breakdown = Literal["relation", "repeated", "horizon", "month"]
HEADINGS = {"relation": "Relation", "repeated": "Facts", "horizon": "Steps into the split", "month": "Month"}
_HORIZONS = 10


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
    sides = {"object": ranks.mean[asks_object], "subject": ranks.mean[~asks_object]}
    parts = {side: of_side for side, of_side in sides.items() if by_side and len(of_side)}
    parts |= {"seen": ranks.mean[~unseen], "unseen": ranks.mean[unseen]}
    parts |= {"best_ties": ranks.best, "worst_ties": ranks.worst}
    return rank_metrics(ranks.mean) | {name: rank_metrics(part) for name, part in parts.items()}


def standard_error(samples: Floats) -> float | None:
    """Of their mean, or None if there is only one."""
    return float(samples.std(ddof=1)) / math.sqrt(len(samples)) if len(samples) > 1 else None


def checked_breakdowns(by: Any, data: Dataset) -> list[Breakdown]:
    """One breakdown or several as a list, refused if one is unknown or does not suit `data`."""
    for breakdown in (chosen := as_list("by", by)):
        choose("breakdown", breakdown, get_args(Breakdown))
        if breakdown != "relation":
            check_dated(data, f"The breakdown {breakdown}")
        if breakdown == "month" and data.timeline.unit in (None, "year"):
            raise UserError(f"The times of {data.name} have no months. Break it down by horizon instead.")
    return chosen


def parts(by: Breakdown, ranked_facts: Ints, data: Dataset) -> dict[str, Ints]:
    """The rows of the queries `ranked_facts` [Q, 4] in each part, by its label."""
    if by == "relation":
        groups = ranked_facts[:, RELATION] % data.num_relations
        order = np.argsort(-np.bincount(groups), kind="stable")
        labels = {number: data.relations[number] for number in order.tolist()}
    elif by == "repeated":
        groups = is_new(ranked_facts, data)
        labels = {0: "repeated", 1: "new"}
    elif by == "month":
        steps, places = np.unique(ranked_facts[:, STEP], return_inverse=True)
        months, numbers = np.unique(
            [str(data.timeline.label(step))[:7] for step in steps], return_inverse=True
        )
        groups = numbers[places]
        labels = dict(enumerate(months.tolist()))
    else:
        ahead = ranked_facts[:, STEP] - ranked_facts[:, STEP].min()
        # Stray facts, which lie far past all others, must not widen the parts.
        width = int(ahead[ranked_facts[:, STEP] < data.forecast_step].max(initial=0)) // _HORIZONS + 1
        groups, end = ahead // width, int(ahead.max()) + 1
        spans = {n: (n * width + 1, min((n + 1) * width, end)) for n in np.unique(groups).tolist()}
        labels = {
            n: f"{first} to {last}" if last > first else str(first) for n, (first, last) in spans.items()
        }
    return {label: rows for number, label in labels.items() if len(rows := np.flatnonzero(groups == number))}


def is_new(ranked_facts: Ints, data: Dataset) -> Ints:
    """1 for a query whose subject, relation and object have not occurred together at an earlier step."""
    facts = np.concatenate([ranked_facts, with_inverses(data.facts, data.num_relations)])
    triples, places = unique_rows(facts[:, TRIPLE])
    first = np.full(len(triples), facts[:, STEP].max())
    np.minimum.at(first, places, facts[:, STEP])
    return (first[places[: len(ranked_facts)]] == ranked_facts[:, STEP]).astype(np.int64)


def breakdown_metrics(by: Breakdown, ranks: "Ranks", data: Dataset) -> list[dict[str, Any]]:
    """The metrics of each part."""
    mean = ranks.mean
    return [{"part": part, **rank_metrics(mean[rows])} for part, rows in parts(by, ranks.asked, data).items()]
