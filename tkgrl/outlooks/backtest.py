"""The backtest: from rolling origins, rank all triples beside simple rules, and see which happened."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Bools, Ints
from tkgrl._utils.progress import bar
from tkgrl.data.columns import ENDS
from tkgrl.evaluation.metrics import standard_error
from tkgrl.outlooks.earlier import Chances
from tkgrl.outlooks.occurrences import NEVER, Occurrences
from tkgrl.outlooks.rules import LISTED, Ranking, rankings_by_rules
from tkgrl.outlooks.scoring import WINDOWS, RuleErrors, against_rules, average_precision, reliability
from tkgrl.outlooks.search import BUDGET, EventFilter, likeliest

MOST_WINDOWS = 48
_QUERIES = 4 * BUDGET
_Scores = dict[str, float]


def window_starts(start: int, end: int, within: int) -> list[int]:
    """Evenly spread from the step `start` to before `end`, for windows that do not overlap. None may fit."""
    return (
        np.linspace(start, end - within, np.clip((end - start) // within, 0, MOST_WINDOWS))
        .astype(int)
        .tolist()
    )


def backtest(chances: Chances, windows: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """The metrics for `windows`, each a first step and a length.

    Those of a ranking are means over the windows in which anything happened.
    """
    known, (first, length) = chances.pasts.known, windows[0]
    before = [start for start in range(first - WINDOWS * length, first, length) if start > known.steps[0]]
    rankings = _tuned(known, before, length)
    by_rules = [_rule_errors(known, start, length) for start in before]
    first_steps = np.full(chances.pasts.entities, NEVER)
    np.minimum.at(first_steps, known.triples[:, ENDS].ravel(), known.first_step.repeat(2))

    scores: dict[str, list[_Scores]] = {name: [] for name in ("model", "first_time", *rankings)}
    said, happened, ours, theirs, counts = [], [], [], [], np.zeros(3, dtype=int)
    with bar("backtest", len(windows), " windows") as shown:
        for step, within in windows:
            origin = chances.origin(step, within)
            listed = likeliest(origin, within, LISTED, EventFilter(), min(_QUERIES // len(windows), BUDGET))
            said.append(listed.chance)
            happened.append(hits := known.happen(listed.triples, step, within))
            true = _happening(known, step, within)
            first_times = int((known.first_step[true] >= step).sum())
            strangers = (first_steps[known.triples[true][:, ENDS]] >= step).any(axis=1)
            counts += [len(true), first_times, strangers.sum()]
            scores["model"] += _scores(hits, len(true))
            scores["first_time"] += _scores(hits[known.last_step(listed.triples, step) < 0], first_times)
            for name, rule in rankings.items():
                scores[name] += _scores(known.happen(rule(known, step), step, within), len(true))
            # What was not listed has been given no chance, as has a first-time event by any rule.
            ours.append(float(((listed.chance - hits) ** 2).sum() + len(true) - hits.sum()))
            by_rules.append(_rule_errors(known, step, within))
            theirs.append(
                {name: error + first_times for name, error in by_rules[-1].tuned(step, by_rules).items()}
            )
            shown.update()
    events, first_times, strangers = counts.tolist()
    return _means(scores["model"]) | {
        "windows": len(windows),
        "events": events,
        "with_new_names": strangers,
        "first_time": _means(scores["first_time"]) | {"events": first_times},
        **against_rules(ours, theirs, max(events, 1)),
        "reliability": reliability(np.concatenate(said), np.concatenate(happened)),
        "baselines": {name: _means(scores[name]) | _lead(scores["model"], scores[name]) for name in rankings},
    }


def _happening(known: Occurrences, start: int, within: int) -> Ints:
    """The places of the triples that occur in a window."""
    return np.unique(known.numbers[known.between(start, start + within)])


def _rule_errors(known: Occurrences, start: int, within: int) -> RuleErrors:
    return RuleErrors.of(known, known.triples[known.first_step < start], start, within)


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


def _tuned(known: Occurrences, starts: Sequence[int], within: int) -> dict[str, Ranking]:
    """Each rule under the setting that did best in the windows at `starts`."""
    true = [len(_happening(known, step, within)) for step in starts]

    def merit(rule: Ranking) -> float:
        pairs = zip(starts, true, strict=True)
        return sum(
            average_precision(known.happen(rule(known, step), step, within), happened)
            for step, happened in pairs
        )

    return {name: max(forms, key=merit) for name, forms in rankings_by_rules(within).items()}
