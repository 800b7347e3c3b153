"""The backtest: from several origins, rank all triples beside simple rules, and see which happened."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Bools, Floats, Ints, unique_rows
from tkgrl._utils.progress import bar
from tkgrl.data.columns import (
    ENDS,
    OBJECT,
    RELATION,
    STEP,
    SUBJECT_RELATION,
)
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.splits import split_history, without_strays
from tkgrl.evaluation.metrics import standard_error
from tkgrl.evaluation.resampling import margin
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.outlooks.occurrences import Occurrences
from tkgrl.outlooks.origin import Chances, ForecastOrigin
from tkgrl.outlooks.search import BUDGET, EventFilter, largest_products, likeliest

LISTED = 50_000  # Events in a ranking.
# From the facts before a step, triples [n, 3] with the likeliest first.
Ranking = Callable[[Occurrences, int], Ints]
_Decay = Callable[[Floats], Floats]
ABOUT = {
    "exponential": "a count with exponential decay",
    "power-law": "a count with power-law decay",
    "last-window": "as in the last window",
    "popular": "busy subjects and popular objects",
}

BANDS = (0.01, 0.03, 0.1, 0.3, 0.5, 1.0)
_MOST_WINDOWS = 48
_TUNING_WINDOWS = 12
_QUERIES = 4 * BUDGET
_Scores = dict[str, float]

_FEW_EVENTS, _BAND_EVENTS = 30, 30
_FEWEST_EVENTS = 5  # It takes few to see that every event has a new name.
_USELESS = 0.05  # The share of the top ten that happened.
_MOST, _MISJUDGED = 0.5, 0.1


def baselines(within: int) -> dict[str, list[Ranking]]:
    """For each rule, its forms under each setting that is tried."""

    def halving(life: float) -> _Decay:
        return lambda age: 0.5 ** np.minimum(age / (life * within), 400)

    def falling(power: float) -> _Decay:
        return lambda age: age**-power

    lives = [halving(life) for life in (1 / 16, 1 / 4, 1, 4, 16, 64, 256)]
    return {
        "exponential": [partial(_counted, decay) for decay in lives],
        "power-law": [partial(_counted, falling(power)) for power in (0.25, 0.5, 0.75, 1, 1.5)],
        "last-window": [partial(_counted, lambda age: np.where(age <= within, 1 + 1e-6 / age, 0))],
        "popular": [partial(_popular, decay) for decay in lives[1:6]],
    }


def _weights(decay: _Decay, known: Occurrences, step: int) -> Floats:
    """The decayed count of each triple."""
    past = known.between(0, step)
    weights = decay((step - known.facts[past, STEP]).astype(float))
    return np.bincount(known.numbers[past], weights, len(known.triples)).astype(float)


def _counted(decay: _Decay, known: Occurrences, step: int) -> Ints:
    counts = _weights(decay, known, step)
    return known.triples[np.argsort(-counts, kind="stable")[: min(LISTED, np.count_nonzero(counts))]]


def _popular(decay: _Decay, known: Occurrences, step: int) -> Ints:
    """By the count of the subject and relation, times the object's share of the relation."""
    counts = _weights(decay, known, step)
    triples, counts = known.triples[counts > 0], counts[counts > 0]
    if not len(counts):
        return triples
    doers, of_doer = unique_rows(triples[:, SUBJECT_RELATION])
    targets, of_target = unique_rows(triples[:, [RELATION, OBJECT]])
    first = np.bincount(of_doer, counts).astype(float)
    second = np.bincount(of_target, counts) / np.bincount(triples[:, RELATION], counts)[targets[:, 0]]
    rows, columns = largest_products(first, second, LISTED, (doers[:, 1], targets[:, 0]))
    order = np.argsort(-first[rows] * second[columns], kind="stable")
    return np.column_stack([doers[rows[order]], targets[columns[order], 1]])


def window_starts(facts: Ints, within: int, most: int = _MOST_WINDOWS) -> list[int]:
    """Evenly spread over the period of `facts`, for windows that do not overlap. None may fit."""
    start, end = int(facts[0, STEP]), int(facts[-1, STEP]) + 1
    return np.linspace(start, end - within, min((end - start) // within, most)).astype(int).tolist()


def backtest(chances: Chances, model: Forecaster, data: Dataset, split: str, within: int) -> dict[str, Any]:
    """The metrics of one split. Those of a ranking are means over the windows in which anything happened."""
    starts = window_starts(without_strays(data, split), within)
    history = split_history(data, split)
    known = Occurrences(history)
    traces = chances.rates.traces(history, model.names)
    rules = _tuned(data, known, within)
    budget = min(_QUERIES // len(starts), BUDGET)
    scores: dict[str, list[_Scores]] = {name: [] for name in ("model", "first_time", *rules)}
    said = []
    happened = []
    counts = np.zeros(3, dtype=int)
    with bar("backtest", len(starts), " windows") as shown:
        for step in starts:
            listed = likeliest(
                ForecastOrigin(chances, model, traces, step), within, LISTED, EventFilter(), budget
            )
            said.append(listed.chance)
            happened.append(hits := known.happen(listed.triples, step, within))
            true = np.unique(known.numbers[known.between(step, step + within)])
            first_times = int((known.first_step[true] >= step).sum())
            strangers = (history.degree(known.triples[true][:, ENDS].ravel(), step) == 0).reshape(-1, 2)
            counts += [len(true), first_times, strangers.any(axis=1).sum()]
            scores["model"] += _scores(hits, len(true))
            scores["first_time"] += _scores(hits[known.last_step(listed.triples, step) < 0], first_times)
            for name, rule in rules.items():
                scores[name] += _scores(known.happen(rule(known, step), step, within), len(true))
            shown.update()
    chance = np.concatenate(said)
    outcome = np.concatenate(happened)
    events, first_times, strangers = counts.tolist()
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
            "events": int(in_band.sum()),
            "chance": float(chance[in_band].mean()),
            "happened": float(happened[in_band].mean()),
        }
        for low, high in pairwise(BANDS)
        if (in_band := (chance > low) & (chance <= high)).any()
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
    return {name: fmean(window[name] for window in windows) if windows else None for name in names}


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
            average_precision(known.happen(rule(known, step), step, length), happened)
            for step, happened in pairs
        )

    return {name: max(forms, key=merit) for name, forms in baselines(within).items()}


def verdict(metrics: dict[str, Any]) -> list[str]:
    """Some sentences on the `metrics` of a backtest."""
    events = metrics["events"]
    if events < _FEW_EVENTS and not _FEWEST_EVENTS <= metrics["with_new_names"] == events:
        return [f"Only {events:,} event(s) fell in the windows, too few to judge by. Try a longer window."]
    top = metrics["precision@10"]
    first_time = metrics["first_time"]
    strangers = metrics["with_new_names"] / events
    new = first_time["events"] / events
    if top < _USELESS:
        cause = (
            f"{strangers:.0%} of the events had a name that had never appeared, which no history foresees."
            if strangers > _MOST
            else f"{new:.0%} of the events had never happened before, and the history hardly foretells those."
            if new > _MOST
            else "Events recur here, but too seldom for a window of this length. Try a longer one."
        )
        return [f"This outlook is of no use: only {top:.0%} of its top ten events happened.", cause]
    sentences = [f"Of its top ten events, {top:.0%} happened.", _against_rules(metrics)]
    if new > 0.1:
        sentences.append(
            f"{new:.0%} of what happened was the first of its kind, and of the ten likeliest such events "
            f"{first_time['precision@10']:.0%} happened."
        )
    bands = [band for band in metrics["reliability"] if band["events"] >= _BAND_EVENTS]
    worst = max(bands, key=lambda band: abs(band["chance"] - band["happened"]), default=None)
    if worst and abs(worst["chance"] - worst["happened"]) > _MISJUDGED:
        sentences.append(
            f"Do not take its chances at face value: where it said {worst['chance']:.0%}, "
            f"{worst['happened']:.0%} happened."
        )
    return sentences


def _against_rules(metrics: dict[str, Any]) -> str:
    name, rival = min(metrics["baselines"].items(), key=lambda item: item[1]["lead"])
    figures = f"{100 * metrics['average_precision']:.1f} against {100 * rival['average_precision']:.1f}"
    rule = f"the best simple rule ({ABOUT[name]}), with an average precision of {figures}"
    if rival["lead_error"] is None:
        return f"One window cannot show whether it differs from {rule}."
    by_chance = margin(rival["lead_error"], metrics["windows"])
    if rival["lead"] > by_chance:
        return f"It is better than {rule}."
    if rival["lead"] < -by_chance:
        return f"It is worse than {rule}. Trust the rule."
    return f"It is no better than {rule}: the difference could be chance."
