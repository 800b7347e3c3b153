"""Backtests, and checks of saved outlooks, as text for a terminal and as CSV."""

import csv
import textwrap
from typing import IO, Any

from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import counted, printable
from tkgrl.outlooks.rules import CHANCE_RULES, RANKING_RULES
from tkgrl.reports.outlook_text import LINE
from tkgrl.reports.text import caution_lines, chance_text, statement_text

BRIER = "The Brier score is for each true event: forecasting nothing scores 1, and 0 is best."
_PERIODS = {"test": "the test period", "valid": "the validation period", "all": "the whole history"}
RANKING_METRICS = {
    "average_precision": "Average precision",
    "precision@10": "Top 10",
    "precision@100": "Top 100",
}


def ranking_rows(result: dict[str, Any]) -> dict[str, list[str]]:
    """For the model and each rule, the `RANKING_METRICS` of a backtest's `result`."""
    metrics = split_of(result)
    rows = {result["agent"]: metrics} | {
        RANKING_RULES[name]: figures for name, figures in metrics["baselines"].items()
    }
    rows[f"{result['agent']}, on first-time events alone"] = metrics["first_time"]
    return {
        label: ["-" if figures[name] is None else f"{100 * figures[name]:.1f}" for name in RANKING_METRICS]
        for label, figures in rows.items()
    }


def brier_rows(result: dict[str, Any]) -> dict[str, str]:
    metrics = split_of(result)
    scores = {result["agent"]: metrics["brier"]} | {
        CHANCE_RULES[name]: score for name, score in metrics["rules"].items()
    }
    return {label: f"{score:.3f}" for label, score in scores.items()}


def split_of(result: dict[str, Any]) -> dict[str, Any]:
    return next(result[split] for split in _PERIODS if split in result)


def protocol_text(result: dict[str, Any]) -> str:
    protocol, metrics = result["protocol"], split_of(result)
    data = protocol["dataset"] + " (synthetic)" * protocol["synthetic"]
    [period] = (words for split, words in _PERIODS.items() if split in result)
    return (
        f"Protocol: outlook task, {metrics['windows']} window(s) of {protocol['length']} in {period}, from "
        f"{protocol['from']} to {protocol['until']}, with {metrics['events']:,} distinct events. All "
        "triples are "
        f"ranked from the facts before each window. Model: {result['agent']}. Data: {data}, fingerprint "
        f"{protocol['fingerprint']}"
    )


def backtest_text(result: dict[str, Any]) -> str:
    metrics, rows = split_of(result), ranking_rows(result)
    width = max(map(len, rows))
    lines = [
        f"{label:<{width}}{row[0]:>19}{row[1]:>9}{row[2]:>9}"
        for label, row in ({"": list(RANKING_METRICS.values())} | rows).items()
    ]
    lines += ["", f"{'Chances':<14}{'events':>9}{'said':>8}{'happened':>10}"]
    lines += [
        f"{'{from:.0%} to {to:.0%}'.format_map(band):<14}{band['events']:>9,}"
        f"{band['chance']:>8.1%}{band['happened']:>10.1%}"
        for band in metrics["reliability"]
    ]
    lines += ["", f"{'':<{width}}{'Brier score':>19}"]
    lines += [f"{label:<{width}}{score:>19}" for label, score in brier_rows(result).items()]
    lines.append(BRIER)
    closing = (
        textwrap.fill(printable(text), LINE) for text in (" ".join(result["verdict"]), protocol_text(result))
    )
    return "\n\n".join(
        ["\n".join(map(printable, lines)), *closing, *caution_lines(result.get("cautions", ()))]
    )


def check_text(check: dict[str, Any]) -> str:
    lines = [
        f"What became of the outlook for {check['time']} to {check['until']}",
        "",
        f"{'chance':>11}  happened",
    ]
    lines += [
        f"{rank:>3}. {chance_text(event['chance']):>6}  {_outcome(event):<10}  "
        + statement_text(event["subject"], event["relation"], event["object"])
        for rank, event in enumerate(check["events"], 1)
    ]
    if check["brier"] is None:
        closing = (
            f"At least {check['happened']:,} of {len(check['events']):,} happened. There is no score, since "
            "events are missing."
        )
    else:
        closing = (
            f"{check['happened']:,} of {len(check['events']):,} happened, where the chances add up to "
            f"{check['foreseen']:.1f}. The Brier score is {check['brier']:.3f}, against "
            f"{check['base_rate_brier']:.3f} for the base rates. Lower is better."
        )
    return "\n".join(
        [*map(printable, lines), "", textwrap.fill(closing, LINE), *caution_lines(check["cautions"])]
    )


def scorecard_text(card: dict[str, Any]) -> str:
    """Of several checks."""
    head = ["Window from", "events", "foreseen", "happened", "Brier score", "of the base rates"]

    def row(label: Any, check: dict[str, Any], events: int) -> list[str]:
        scores = ("-" if check[key] is None else f"{check[key]:.3f}" for key in ("brier", "base_rate_brier"))
        return [str(label), f"{events:,}", f"{check['foreseen']:.1f}", f"{check['happened']:,}", *scores]

    rows = [head, *(row(check["time"], check, len(check["events"])) for check in card["checks"])]
    rows.append(row("All that are scored", card, card["events"]))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([label.ljust(first), *map(str.rjust, rest, widths)]) for label, *rest in rows]
    waiting = f" {counted(card['open'], 'outlook')} must wait for more events." if card["open"] else ""
    closing = f"Foreseen is the sum of the chances. A lower Brier score is better.{waiting}"
    return "\n".join([*map(printable, lines), "", closing, *caution_lines(card["cautions"])])


def _outcome(event: dict[str, Any]) -> str:
    return "unknown" if event["happened"] is None else str(event.get("on", "no"))


def write_check_csv(checks: list[dict[str, Any]], file: IO[str]) -> None:
    """A row for each event. `happened` is empty if that is unknown."""
    columns = ("subject", "relation", "object", "chance", "base_rate", "happened", "on")
    csv.writer(file, lineterminator="\n").writerow(["time", "until", *columns, "cautions"])
    rows = (
        [check["time"], check["until"], *map(event.get, columns), " ".join(check["cautions"])]
        for check in checks
        for event in check["events"]
    )
    csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
        map(as_text, row) for row in rows
    )
