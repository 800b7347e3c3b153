"""An outlook as text for a terminal, and as CSV."""

from __future__ import annotations

import csv
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import IO, TYPE_CHECKING, Any

from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import printable, quoted
from tkgrl.forecasts.evidence import Fact, Query, Terms
from tkgrl.reports.sentences import event_words, shown_paths
from tkgrl.reports.spreadsheet import cited_facts
from tkgrl.reports.text import caution_lines, chance_text, figure, path_lines, route_text, statement_text

if TYPE_CHECKING:
    from tkgrl.outlooks.outlook import Brief, Changes, Event, Outlook
    from tkgrl.outlooks.totals.results import Totals

LINE = 100
_COLUMNS = ("subject", "relation", "object", "chance", "expected", "base_rate", "first_time", "last_time")
AT_A_GLANCE = 6  # Events on the first page of a brief.


def heading(outlook: Outlook) -> str:
    span = f"{outlook.time} to {outlook.until}" if outlook.within > 1 else f"{outlook.time}"
    return f"Outlook for {span} ({outlook.length})"


def meaning(outlook: Outlook) -> str:
    return (
        "A chance is that of happening at least once in the window. The base rate is the share of up to 52 "
        f"earlier windows of this length in which it did. Based on events up to {outlook.known_until}."
    )


def summary(outlook: Outlook) -> str:
    """Its likeliest event, in a sentence."""
    if not outlook.events:
        return "No such event has any basis in the history."
    event = outlook.events[0]
    words = event_words(Fact(event.subject, event.relation, event.object, None), outlook.terms)
    return f"The likeliest event, at {chance_text(event.chance)}, is {words}."


def narrowing(brief: Brief) -> str:
    parts = (f"the {part} is {' or '.join(map(quoted, names))}" for part, names in brief.narrowed_to.items())
    return f"Only events where {' and '.join(parts)}.{' The totals are of all rows.' * bool(brief.totals)}"


def largest_changes(changes: Changes) -> list[Event]:
    """A few risers and fallers."""
    events = sorted(
        [*changes.risers, *changes.fallers], key=lambda event: -abs(event.chance - (event.before or 0))
    )
    return events[:AT_A_GLANCE]


def all_cautions(outlook: Outlook, totals: Totals | None) -> list[str]:
    return list(dict.fromkeys([*outlook.cautions, *(totals.cautions if totals else ())]))


def _statement(event: Event | Fact, terms: Terms) -> str:
    return statement_text(event.subject, event.relation, event.object, terms)


def _event_lines(rank: int, event: Event, terms: Terms) -> list[str]:
    base = "first time" if event.first_time else f"{event.base_rate:.0%}"
    lines = [f"{rank:>3}. {chance_text(event.chance):>6}  {base:>10}  {_statement(event, terms)}"]
    if event.paths is None:
        return lines
    paths, rest = shown_paths(event)
    for path in paths:
        lines += path_lines(path, figure(path.probability), query_of(event), event.object, terms, 23)
    return [
        *lines,
        f"{figure(rest):>23}  other paths; the expected number of rows is {figure(event.expected)} in all",
        "",
    ]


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
                f"{_statement(event, outlook.terms)}"
            )
            lines += [
                f"{'':21}{fact.time}  {_statement(fact, outlook.terms)}" for fact in event.new_rows or ()
            ]
            lines += [] if event.new_rows else [f"{'':21}No new row between these two."]
    if outlook.changes is not None and not lines:
        return ["", f"No chance has moved by two points since {outlook.changes.since}."]
    return lines


def outlook_text(outlook: Outlook) -> str:
    rows = list[str]()
    for rank, event in _ranked(outlook):
        rows += [""] * (rank == 1 and bool(rows)) + _event_lines(rank, event, outlook.terms)
    table = (
        [f"{'chance':>11}  {'base rate':>10}", *rows]
        if rows
        else ["No such event has any basis in the history."]
    )
    body = "\n".join(map(printable, [heading(outlook), "", *table])).rstrip("\n")
    body = "\n".join([body, *map(printable, _change_lines(outlook))])
    closing = textwrap.fill(f"{meaning(outlook)} {outlook.verdict}", LINE)
    return "\n".join([body, "", closing, *caution_lines(outlook.cautions)])


def write_outlook_csv(outlook: Outlook, file: IO[str]) -> None:
    csv.writer(file, lineterminator="\n").writerow(outlook_columns(outlook))
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(as_text, row) for row in outlook_rows(outlook))


def outlook_columns(outlook: Outlook) -> list[str]:
    explained = any(event.paths is not None for event in outlook.events)
    of_paths = ["path_expected", "path", "facts"] if explained else []
    of_changes = ["list", "before"] if outlook.changes else []
    return ["time", "until", *_COLUMNS, *of_paths, *of_changes, "cautions", "verdict"]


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
            yield from ([*row, *end, *change, " ".join(outlook.cautions), outlook.verdict] for end in ends)
