"""What a backtest or a scorecard shows, in words."""

from typing import Any

from tkgrl.evaluation.resampling import margin
from tkgrl.outlooks.rules import CHANCE_RULES, RANKING_RULES

_FEW_EVENTS, _BAND_EVENTS = 30, 30
_FEWEST_EVENTS = 5  # It takes few to see that every event has a new name.
_USELESS = 0.05  # The share of the top ten that happened.
_MOST, _MISJUDGED = 0.5, 0.1


def scorecard_verdict(card: dict[str, Any] | None) -> str:
    if card is None:
        return "The history is too short to test chances for a window of this length."
    listed, foreseen, happened = (
        sum(each[key] for each in card["windows"]) for key in ("listed", "foreseen", "happened")
    )
    opening = (
        f"In {len(card['windows'])} earlier windows, the likeliest of the busiest events were given "
        f"{foreseen / listed:.0%} on average, and {happened / listed:.0%} happened."
    )
    return " ".join([opening, _chances_against_rules(card), *_misjudged(card)])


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
    sentences = [
        f"Of its top ten events, {top:.0%} happened.",
        _order_against_rules(metrics),
        _chances_against_rules(metrics),
    ]
    if new > 0.1:
        sentences.append(
            f"{new:.0%} of what happened was the first of its kind, and of the ten likeliest such events "
            f"{first_time['precision@10']:.0%} happened."
        )
    return sentences + _misjudged(metrics)


def _misjudged(metrics: dict[str, Any]) -> list[str]:
    bands = [band for band in metrics["reliability"] if band["events"] >= _BAND_EVENTS]
    worst = max(bands, key=lambda band: abs(band["chance"] - band["happened"]), default=None)
    if worst is None or abs(worst["chance"] - worst["happened"]) <= _MISJUDGED:
        return []
    return [
        f"Take its chances with care: where it said {worst['chance']:.0%}, {worst['happened']:.0%} happened."
    ]


def _chances_against_rules(metrics: dict[str, Any]) -> str:
    ours, theirs = metrics["brier"], metrics["rules"][metrics["best_rule"]]
    if metrics["brier_margin"] is None or abs(metrics["brier_lead"]) <= metrics["brier_margin"]:
        compared = "not reliably different from"
    else:
        size = f"{abs(ours / theirs - 1):.0%} " if ours < 2 * theirs else ""
        compared = f"{size}{'below' if ours < theirs else 'above'}"
    rule = CHANCE_RULES[metrics["best_rule"]]
    return f"The chances' error was {compared} that of the best simple rule ({rule})."


def _order_against_rules(metrics: dict[str, Any]) -> str:
    name, rival = min(metrics["baselines"].items(), key=lambda item: item[1]["lead"])
    figures = f"{100 * metrics['average_precision']:.1f} against {100 * rival['average_precision']:.1f}"
    rule = f"the best simple rule ({RANKING_RULES[name]}), with an average precision of {figures}"
    if rival["lead_error"] is None:
        return f"One window cannot show whether its order differs from {rule}."
    by_chance = margin(rival["lead_error"], metrics["windows"])
    if rival["lead"] > by_chance:
        return f"Its order is better than {rule}."
    if rival["lead"] < -by_chance:
        return f"Its order is worse than {rule}. Trust the rule."
    return f"Its order is no better than {rule}: the difference could be chance."
