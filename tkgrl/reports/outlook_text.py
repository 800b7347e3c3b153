"""Outlooks, backtests and checks as text for a terminal, and an outlook as CSV."""

from __future__ import annotations

import csv
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import IO, TYPE_CHECKING, Any

from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import printable
from tkgrl.forecasts.evidence import Query
from tkgrl.outlooks.backtest import ABOUT
from tkgrl.reports.sentences import shown_paths
from tkgrl.reports.spreadsheet import cited_facts
from tkgrl.reports.text import caution_lines, chance_text, figure, path_lines, route_text

if TYPE_CHECKING:
    from tkgrl.outlooks.outlook import Event, Outlook

_LINE = 100
_COLUMNS = ("subject", "relation", "object", "chance", "expected", "base_rate", "first_time", "last_time")
RANKING_METRICS = {
    "average_precision": "Average precision",
    "precision@10": "Top 10",
    "precision@100": "Top 100",
}


def heading(outlook: Outlook) -> str:
    span = f"{outlook.time} to {outlook.until}" if outlook.within > 1 else f"{outlook.time}"
    return f"Outlook for {span} ({outlook.length})"


def meaning(outlook: Outlook) -> str:
    return (
        "A chance is that of happening at least once in the window. The base rate is the share of up to 52 "
        f"earlier windows of this length in which it did. Based on events up to {outlook.known_until}."
    )


def _statement(event: dict[str, Any]) -> str:
    return "{subject} --[{relation}]--> {object}".format_map(event)


def _event_lines(rank: int, event: Event) -> list[str]:
    base = "first time" if event.first_time else f"{event.base_rate:.0%}"
    lines = [f"{rank:>3}. {chance_text(event.chance):>6}  {base:>10}  {_statement(vars(event))}"]
    if event.paths is None:
        return lines
    paths, rest = shown_paths(event)
    for path in paths:
        lines += path_lines(path, figure(path.probability), query_of(event), event.object, 23)
    return [*lines, f"{figure(rest):>23}  other paths, of {figure(event.expected)} expected in all", ""]


def query_of(event: Event) -> Query:
    """The one that its paths answer."""
    return Query(event.subject, event.relation, None, "")


def _ranked(outlook: Outlook) -> Iterator[tuple[int, Event]]:
    """Each event with its place in its own list."""
    for _, events in groupby(outlook.events, lambda event: outlook.each and getattr(event, outlook.each)):
        yield from enumerate(events, 1)


def changed_events(outlook: Outlook) -> dict[str, list[Event]]:
    """Under its title, each list of changes that has any."""
    if (changes := outlook.changes) is None:
        return {}
    lists = {"Risen": changes.risers, "Fallen": changes.fallers, "New in the list": changes.entries}
    return {f"{title} since {changes.since}": events for title, events in lists.items() if events}


def _change_lines(outlook: Outlook) -> list[str]:
    lines = []
    for title, events in changed_events(outlook).items():
        lines += ["", f"{title}:"]
        for event in events:
            lines.append(
                f"{chance_text(event.before or 0):>8} to {chance_text(event.chance):>5}  "
                f"{_statement(vars(event))}"
            )
            lines += [f"{'':21}{fact.time}  {_statement(vars(fact))}" for fact in event.new_rows or ()]
            lines += [] if event.new_rows else [f"{'':21}No new row between these two."]
    if outlook.changes is not None and not lines:
        return ["", f"No chance has moved by two points since {outlook.changes.since}."]
    return lines


def outlook_text(outlook: Outlook) -> str:
    rows = list[str]()
    for rank, event in _ranked(outlook):
        rows += [""] * (rank == 1 and bool(rows)) + _event_lines(rank, event)
    table = (
        [f"{'chance':>11}  {'base rate':>10}", *rows]
        if rows
        else ["No such event has any basis in the history."]
    )
    body = "\n".join(map(printable, [heading(outlook), "", *table])).rstrip("\n")
    body = "\n".join([body, *map(printable, _change_lines(outlook))])
    return "\n".join([body, "", textwrap.fill(meaning(outlook), _LINE), *caution_lines(outlook.cautions)])


def write_outlook_csv(outlook: Outlook, file: IO[str]) -> None:
    csv.writer(file, lineterminator="\n").writerow(outlook_columns(outlook))
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(as_text, row) for row in outlook_rows(outlook))


def outlook_columns(outlook: Outlook) -> list[str]:
    explained = any(event.paths is not None for event in outlook.events)
    of_paths = ["path_expected", "path", "facts"] if explained else []
    of_changes = ["list", "before"] if outlook.changes else []
    return ["time", "until", *_COLUMNS, *of_paths, *of_changes, "cautions"]


def outlook_rows(outlook: Outlook) -> Iterator[list[Any]]:
    """A row for each event or, if it has paths, for each of those and then its remainder. Changes follow."""
    explained = any(event.paths is not None for event in outlook.events)
    for title, events in ({"Likeliest": outlook.events} | changed_events(outlook)).items():
        for event in events:
            row = [outlook.time, outlook.until, *(getattr(event, column) for column in _COLUMNS)]
            ends: list[list[Any]] = [
                [path.probability, route_text(path, event.subject), cited_facts(path)]
                for path in event.paths or []
            ]
            ends.append(
                [None] * 3 * explained if event.paths is None else [event.remainder, "other paths", None]
            )
            change = [title, event.before] if outlook.changes else []
            yield from ([*row, *end, *change, " ".join(outlook.cautions)] for end in ends)


def ranking_rows(result: dict[str, Any]) -> dict[str, list[str]]:
    """For the model and each rule, the `RANKING_METRICS` of a backtest's `result`."""
    metrics = split_of(result)
    rows = {result["agent"]: metrics} | {
        ABOUT[name]: figures for name, figures in metrics["baselines"].items()
    }
    rows[f"{result['agent']}, on first-time events alone"] = metrics["first_time"]
    return {
        label: ["-" if figures[name] is None else f"{100 * figures[name]:.1f}" for name in RANKING_METRICS]
        for label, figures in rows.items()
    }


def split_of(result: dict[str, Any]) -> dict[str, Any]:
    return result.get("test") or result["valid"]


def protocol_text(result: dict[str, Any]) -> str:
    protocol, metrics = result["protocol"], split_of(result)
    data = protocol["dataset"] + " (synthetic)" * protocol["synthetic"]
    period = "test period" if "test" in result else "validation period, on which it was calibrated"
    return (
        f"Protocol: outlook task, {metrics['windows']} window(s) of {protocol['length']} in the {period}, "
        f"with {metrics['events']:,} distinct events. All triples are ranked from the facts before each "
        f"window. Model: {result['agent']}. Data: {data}, fingerprint {protocol['fingerprint']}"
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
    lines += [
        "",
        f"Brier score for each true event: {metrics['brier']:.3f}. Forecasting nothing scores 1; 0 is best.",
    ]
    closing = (
        textwrap.fill(printable(text), _LINE) for text in (" ".join(result["verdict"]), protocol_text(result))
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
        f"{rank:>3}. {chance_text(event['chance']):>6}  {_outcome(event):<10}  {_statement(event)}"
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
        [*map(printable, lines), "", textwrap.fill(closing, _LINE), *caution_lines(check["cautions"])]
    )


def _outcome(event: dict[str, Any]) -> str:
    return "unknown" if event["happened"] is None else str(event.get("on", "no"))


def write_check_csv(check: dict[str, Any], file: IO[str]) -> None:
    """A row for each event. `happened` is empty if that is unknown."""
    columns = ("subject", "relation", "object", "chance", "base_rate", "happened", "on")
    csv.writer(file, lineterminator="\n").writerow(["time", "until", *columns, "cautions"])
    rows = (
        [check["time"], check["until"], *map(event.get, columns), " ".join(check["cautions"])]
        for event in check["events"]
    )
    csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
        map(as_text, row) for row in rows
    )
