"""Whether an outlook is any good, in words for an analyst."""

from typing import Any

from tkgrl.chances.baselines import ABOUT
from tkgrl.evaluation.resampling import margin

_FEW_EVENTS, _BAND_EVENTS = 30, 30
_FEWEST_EVENTS = 5  # It takes few to see that every event has a new name.
_USELESS = 0.05  # The share of the top ten that happened.
_MOST, _MISJUDGED = 0.5, 0.1


def verdict(metrics: dict[str, Any]) -> list[str]:
    """Some sentences on the `metrics` of a backtest."""
    events = metrics["events"]
    if events < _FEW_EVENTS and not _FEWEST_EVENTS <= metrics["with_new_names"] == events:
        return [f"Only {events:,} event(s) fell in the windows, too few to judge by. Try a longer window."]
    top, first_time, strangers = (
        metrics["precision@10"],
        metrics["first_time"],
        metrics["with_new_names"] / events,
    )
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
