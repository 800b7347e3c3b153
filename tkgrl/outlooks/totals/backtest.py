"""Totals beside what happened and beside simple rules, in the latest windows before an origin."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl.evaluation.metrics import standard_error
from tkgrl.evaluation.resampling import margin
from tkgrl.outlooks.totals.forecasting import Spread, WindowForecast
from tkgrl.outlooks.totals.scoring import RULES, WINDOWS, crps, poisson_crps
from tkgrl.outlooks.totals.series import HALF_LIVES, Series

INTERVAL = 0.8

_LEAST_HELD = 0.76
_BUSY = 3  # Rows a window.
_MOST_GROUPS = 3000  # The busiest are judged, since those make up nearly all of the error.
_FEWEST_WINDOWS, _FEWEST_CASES = 3, 20


def interval(draws: Floats) -> Floats:
    """[3, rows]: the low end, the median and the high end.

    Between its quantiles, a small count has far more than the stated share. So either end moves in by one
    value, if the interval then holds more nearly that share, and not much less.
    """
    levels = (1 - INTERVAL) / 2, 0.5, (1 + INTERVAL) / 2
    low, median, high = np.quantile(draws, levels, axis=1, method="inverted_cdf", keepdims=True)
    raised = np.minimum(np.where(draws > low, draws, np.inf).min(axis=1, keepdims=True), median)
    lowered = np.maximum(np.where(draws < high, draws, -np.inf).max(axis=1, keepdims=True), median)
    lowered = np.where(lowered > 0, lowered, high)  # "0 to 0" would read as impossible.
    lows, highs = np.stack([low, raised, low, raised]), np.stack([high, high, lowered, lowered])
    held = ((lows <= draws) & (draws <= highs)).mean(axis=2, keepdims=True)  # [choices, rows, 1]
    best = np.where(held < _LEAST_HELD, np.inf, np.abs(held - INTERVAL)).argmin(axis=0)[None]
    low, high = (np.take_along_axis(ends, best, axis=0)[0] for ends in (lows, highs))
    return np.hstack([low, median, high]).T


def by_window(series: Series, values: Floats | None, bounds: Ints, groups: Ints) -> Floats:
    """[groups, windows]: their rows, or the sum of their `values`, in each window between `bounds`."""
    place = np.full(series.size, -1)
    place[groups] = np.arange(len(groups))
    window, windows = np.searchsorted(bounds, series.step, side="right") - 1, len(bounds) - 1
    rows = (place[series.group] >= 0) & (window >= 0) & (window < windows)
    weights = None if values is None else np.nan_to_num(values[rows])
    sums = np.bincount(place[series.group[rows]] * windows + window[rows], weights, len(groups) * windows)
    return sums.reshape(len(groups), windows).astype(float)


def backtest(
    series: Series, amounts: Floats | None, bounds: Ints, made: Sequence[WindowForecast]
) -> dict[str, Any] | None:
    """How the forecasts did that were `made` for the last windows between `bounds`."""
    if len(made) < _FEWEST_WINDOWS:
        return None
    before = series.between(bounds[-len(made) - 1 - WINDOWS :][0], made[0].start)
    # Groups that are new in these windows fill any places that are left. What they then did chooses nothing.
    groups = np.sort(np.argsort(-before, kind="stable")[:_MOST_GROUPS])
    counts = by_window(series, None, bounds, groups)
    result: dict[str, Any] = {"windows": len(made), "events": _scores(counts, counts, groups, made, False)}
    if amounts is not None:
        result["sum"] = _scores(by_window(series, amounts, bounds, groups), counts, groups, made, True)
    return result


def _decayed_means(totals: Floats) -> Floats:
    """[half-lives, groups, windows]: the mean of the windows before each."""
    ages = np.arange(totals.shape[1]) - np.arange(totals.shape[1])[:, None]  # [earlier, later]
    weights = np.where(ages > 0, 0.5 ** (ages.clip(0) / HALF_LIVES[:, None, None]), 0)
    return totals @ (weights / weights.sum(axis=1, keepdims=True).clip(1e-300))


def _scores(
    totals: Floats, counts: Floats, groups: Ints, made: Sequence[WindowForecast], of_sum: bool
) -> dict[str, Any]:
    first = totals.shape[1] - len(made)
    tuned_from = max(first - WINDOWS, 1)
    means = _decayed_means(totals)[..., tuned_from:]
    was_known = (counts.cumsum(axis=1) > counts)[:, tuned_from:]
    of_poisson = poisson_crps(means, totals[:, tuned_from:])  # [half-lives, groups, windows]
    tuning = (of_poisson * was_known).sum(axis=1).cumsum(axis=1)

    errors: dict[str, list[float]] = {name: [] for name in ("model", *RULES)}
    held = []
    for window, forecast in enumerate(made, first):
        _, rows, which = np.intersect1d(groups, forecast.known, return_indices=True)
        spread: Spread = forecast.sums(which) if of_sum else forecast.rows(which)
        happened, recent = totals[rows, window], slice(max(window - WINDOWS, 0), window)
        life = tuning[:, window - tuned_from - 1].argmin() if window > tuned_from else len(HALF_LIVES) // 2
        errors["model"].append(crps(spread.draws, happened).sum())
        errors["poisson"].append(of_poisson[life, rows, window - tuned_from].sum())
        errors["recent"].append(crps(np.sort(totals[rows, recent], axis=1), happened).sum())
        low, _, high = interval(spread.draws)
        held += ((low <= happened) & (happened <= high))[counts[rows, recent].mean(axis=1) >= _BUSY].tolist()

    rule = min(RULES, key=lambda name: sum(errors[name]))
    leads = np.subtract(errors[rule], errors["model"])
    return {
        "crps": {name: float(np.mean(each)) for name, each in errors.items()},
        "best_rule": rule,
        "lead": float(leads.mean()),
        "lead_margin": margin(standard_error(leads) or 0.0, len(made)),
        "coverage": float(np.mean(held)) if held else None,
        "busy_cases": len(held),
    }


def verdict(result: dict[str, Any] | None, amount: str | None, leans_on: str | None) -> str:
    """The backtest in a line or two, and any rule that the forecast `leans_on`."""
    if result is None:
        return "The history is too short for a backtest."
    parts = (
        f"for {what}, {_in_words(result[key], result['windows'])}"
        for key, what in (("events", "events"), ("sum", amount))
        if key in result
    )
    leaning = (
        f" These totals lean on {RULES[leans_on]}, which has lately done reliably better." if leans_on else ""
    )
    return f"In the last {result['windows']} windows, {'; '.join(parts)}.{leaning}"


def _in_words(scores: dict[str, Any], windows: int) -> str:
    ours, theirs = (scores["crps"][name] for name in ("model", scores["best_rule"]))
    if abs(scores["lead"]) <= scores["lead_margin"]:
        compared = "not reliably different from"
    else:
        compared = (
            f"{abs(ours / theirs - 1):.0%} {'below' if ours < theirs else 'above'}" if theirs else "above"
        )
    is_judged = scores["busy_cases"] >= _FEWEST_CASES or scores["busy_cases"] == windows
    held = f", and the interval held {scores['coverage']:.0%} of the time" if is_judged else ""
    return f"the error was {compared} that of the best simple rule ({RULES[scores['best_rule']]}){held}"
