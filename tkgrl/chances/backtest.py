"""The outlook task: from several origins, rank all triples by the earlier facts, and see which happened."""

from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from tkgrl.chances.baselines import LISTED, Ranking, baselines
from tkgrl.chances.occurrences import Occurrences
from tkgrl.chances.origin import Chances, ForecastOrigin
from tkgrl.chances.search import BUDGET, EventFilter, likeliest
from tkgrl.core.arrays import Bools, Floats, Ints
from tkgrl.core.progress import bar
from tkgrl.data.columns import ENDS, STEP
from tkgrl.data.dataset import Dataset
from tkgrl.evaluation.metrics import standard_error
from tkgrl.graph.splits import split_history, without_strays
from tkgrl.interfaces.forecaster import Forecaster

BANDS = (0.01, 0.03, 0.1, 0.3, 0.5, 1.0)
_MOST_WINDOWS, _TUNING_WINDOWS, _QUERIES = 48, 12, 4 * BUDGET

_Scores = dict[str, float]


def window_starts(facts: Ints, within: int, most: int = _MOST_WINDOWS) -> list[int]:
    """Evenly spread over the period of `facts`, for windows that do not overlap. None may fit."""
    start, end = int(facts[0, STEP]), int(facts[-1, STEP]) + 1
    return np.linspace(start, end - within, min((end - start) // within, most)).astype(int).tolist()


def backtest(chances: Chances, model: Forecaster, data: Dataset, split: str, within: int) -> dict[str, Any]:
    """The metrics of one split. Those of a ranking are means over the windows in which anything happened."""
    starts, history = window_starts(without_strays(data, split), within), split_history(data, split)
    known, traces = Occurrences(history), chances.rates.traces(history, model.names)
    rules, budget = _tuned(data, known, within), min(_QUERIES // len(starts), BUDGET)
    scores: dict[str, list[_Scores]] = {name: [] for name in ("model", "first_time", *rules)}
    said, happened, counts = [], [], np.zeros(3, dtype=int)
    with bar("backtest", len(starts), " windows") as shown:
        for step in starts:
            found = likeliest(
                ForecastOrigin(chances, model, traces, step), within, LISTED, EventFilter(), budget
            )
            said.append(found.chance)
            happened.append(hits := known.happen(found.triples, step, within))
            true = np.unique(known.numbers[known.between(step, step + within)])
            first_times = int((known.first_step[true] >= step).sum())
            strangers = (history.degree(known.triples[true][:, ENDS].ravel(), step) == 0).reshape(-1, 2)
            counts += [len(true), first_times, strangers.any(axis=1).sum()]
            scores["model"] += _scores(hits, len(true))
            scores["first_time"] += _scores(hits[known.last_step(found.triples, step) < 0], first_times)
            for name, rule in rules.items():
                scores[name] += _scores(known.happen(rule(known, step), step, within), len(true))
            shown.update()
    chance, outcome, (events, first_times, strangers) = (
        np.concatenate(said),
        np.concatenate(happened),
        counts.tolist(),
    )
    return _means(scores["model"]) | {
        "windows": len(starts),
        "events": events,
        "with_new_names": strangers,
        "first_time": _means(scores["first_time"]) | {"events": first_times},
        "brier": float(((chance - outcome) ** 2).sum() + events - outcome.sum()) / max(events, 1),
        "reliability": reliability(chance, outcome),
        "baselines": {name: _means(scores[name]) | _lead(scores["model"], scores[name]) for name in rules},
    }


def reliability(chance: Floats, happened: Bools) -> list[dict[str, float]]:
    """For each band of chances that has events: their mean, and the share that happened."""
    return [
        {
            "from": low,
            "to": high,
            "events": int(own.sum()),
            "chance": float(chance[own].mean()),
            "happened": float(happened[own].mean()),
        }
        for low, high in pairwise(BANDS)
        if (own := (chance > low) & (chance <= high)).any()
    ]


def average_precision(hits: Bools, true: int) -> float:
    """Over all `true` events, so that one that is not listed counts as missed."""
    return float((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].sum() / max(true, 1))


def _scores(hits: Bools, true: int) -> list[_Scores]:
    """Those of one window, or none if nothing happened in it."""
    precisions = {f"precision@{count}": float(hits[:count].sum() / count) for count in (10, 100)}
    return [{"average_precision": average_precision(hits, true), **precisions}] if true else []


def _means(windows: list[_Scores]) -> dict[str, Any]:
    names = ("average_precision", "precision@10", "precision@100")
    return {name: fmean(own[name] for own in windows) if windows else None for name in names}


def _lead(ours: list[_Scores], theirs: list[_Scores]) -> dict[str, float | None]:
    """In average precision, with its standard error over the windows."""
    leads = np.array(
        [a["average_precision"] - b["average_precision"] for a, b in zip(ours, theirs, strict=True)]
    )
    return {
        "lead": float(leads.mean()) if len(leads) else None,
        "lead_error": standard_error(leads) if len(leads) > 1 else None,
    }


def _tuned(data: Dataset, known: Occurrences, within: int) -> dict[str, Ranking]:
    """Each baseline under its best setting on validation, with the window cut to that period if need be."""
    length = min(within, int(np.ptp(data.valid[:, STEP])) + 1)
    starts = window_starts(data.valid, length, _TUNING_WINDOWS)
    true = [len(np.unique(known.numbers[known.between(step, step + length)])) for step in starts]

    def merit(rule: Ranking) -> float:
        pairs = zip(starts, true, strict=True)
        return sum(
            average_precision(known.happen(rule(known, step), step, length), own) for step, own in pairs
        )

    return {name: max(forms, key=merit) for name, forms in baselines(within).items()}
