"""Totals as text for a terminal, and as CSV."""

from __future__ import annotations

import csv
import textwrap
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import counted, printable
from tkgrl.reports.text import caution_lines, chance_text

if TYPE_CHECKING:
    from tkgrl.outlooks.totals.results import Estimate, Total, Totals

SHOWN = 12  # Groups, where a person reads them.

_LINE, _NAME, _MOVERS = 100, 44, 5
_FIGURES = ("mean", "median", "low", "high", "usual")
_LEAST_CHANGE = 0.1  # Of the earlier mean.
_LEAST_OF_ALL = 0.002  # Of the table's.


def number(value: float) -> str:
    """No finer than a forecast can be."""
    return (
        f"{value:,.0f}"
        if value >= 10 or value == round(value)
        else f"{value:.1f}"
        if value >= 0.1
        else f"{value:.2g}"
        if value >= 0.001
        else "0"
    )


def span(estimate: Estimate) -> str:
    return (
        number(estimate.low)
        if estimate.low == estimate.high
        else f"{number(estimate.low)} to {number(estimate.high)}"
    )


def group_name(total: Total) -> str:
    return ", ".join(text or "(empty)" for text in total.group.values()) or "All"


def heading(totals: Totals) -> str:
    dates = f"{totals.time} to {totals.until}" if totals.within > 1 else f"{totals.time}"
    return f"Totals{' by ' * bool(totals.by)}{' and '.join(totals.by)} for {dates} ({totals.length})"


def summary(totals: Totals) -> str:
    """The table's own total, in a sentence or two."""
    parts = [(totals.overall.events, "events")] + (
        [(totals.overall.sum, f"in {totals.amount}")] if totals.overall.sum else []
    )
    return " ".join(
        f"{'In all, expect' if not place else 'Expect'} about {number(each.median)} {what} ({span(each)}), "
        f"where {number(each.usual)} is usual."
        for place, (each, what) in enumerate(parts)
    )


def meaning(totals: Totals) -> str:
    return (
        "A number should lie within its interval four times in five. Usual is the median of the last "
        f"{len(totals.history_from)} window(s). Based on events up to {totals.known_until}."
    )


def unusual(totals: Totals) -> dict[str, list[str]]:
    """Under titles, a few lines on the groups that are far from their usual level or have changed."""
    unit = totals.amount or "events"
    lists = {}
    for level in ("above", "below"):
        far = sorted(
            (each for each in totals.totals if each.level == level),
            key=lambda each: -abs(each.main.mean - each.main.usual),
        )
        lists[f"Far {level} their usual level"] = [
            f"{group_name(each)}: {span(each.main)} {unit}, where {number(each.main.usual)} is usual"
            for each in far
        ]
    if totals.since is not None:
        changes = [
            (each.main.mean - each.main.before, each)
            for each in totals.totals
            if each.main.before is not None
        ]
        least = _LEAST_OF_ALL * totals.overall.main.mean
        changes = [
            (by, each) for by, each in changes if abs(by) > max(_LEAST_CHANGE * (each.main.mean - by), least)
        ]
        for title, sign in (("Risen", 1), ("Fallen", -1)):
            lists[f"{title} since {totals.since}"] = [
                f"{group_name(each)}: from {number(each.main.mean - change)} to {number(each.main.mean)} "
                f"{unit}, after {counted(each.new_rows or 0, 'new row')}"
                for change, each in sorted(changes, key=lambda pair: -sign * pair[0])
                if sign * change > 0
            ]
        lists[f"New since {totals.since}"] = [
            f"{group_name(each)}: {number(each.main.mean)} {unit}, after {counted(each.new_rows or 0, 'row')}"
            for each in totals.totals
            if each.main.before is None
        ]
    return {title: lines[:_MOVERS] for title, lines in lists.items() if lines}


def unlisted(totals: Totals, shown: int) -> list[float]:
    """The mean events, and any mean sum, of all groups but the first `shown`."""
    return [
        rest + sum(getattr(each, key).mean for each in totals.totals[shown:])
        for key, rest in totals.others.items()
    ]


def totals_text(totals: Totals, shown: int = SHOWN) -> str:
    def cells(estimate: Estimate | None) -> list[str]:
        return [] if estimate is None else [number(estimate.mean), span(estimate), number(estimate.usual)]

    head = ["", "any event", "events", "80% interval", "usual"] + (
        [totals.amount, "80% interval", "usual"] if totals.amount else []
    )
    rows = [
        [group_name(each), chance_text(each.chance), *cells(each.events), *cells(each.sum)]
        for each in totals.totals[:shown]
    ]
    if totals.by:
        if max(rest := unlisted(totals, shown)) >= 0.05:
            rows.append(
                ["Other and new groups", "", *(cell for mean in rest for cell in (number(mean), "", ""))]
            )
        rows.append(
            [
                "All",
                chance_text(totals.overall.chance),
                *cells(totals.overall.events),
                *cells(totals.overall.sum),
            ]
        )
    table = [
        [printable(name if len(name) <= _NAME else f"{name[: _NAME - 3]}..."), *map(printable, rest)]
        for name, *rest in (head, *rows)
    ]
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in table]
    blocks = [printable(heading(totals)), "\n".join(lines)]
    blocks += ["\n  ".join(map(printable, [f"{title}:", *items])) for title, items in unusual(totals).items()]
    closing = textwrap.fill(
        printable(
            f"The events{' and the sum' * bool(totals.amount)} are means. {meaning(totals)} {totals.verdict}"
        ),
        _LINE,
    )
    return "\n\n".join([*blocks, "\n".join([closing, *caution_lines(totals.cautions)])])


def _keys(totals: Totals) -> list[tuple[str, str]]:
    figures = (*_FIGURES, *["before"] * (totals.since is not None))
    return [(part, figure) for part in ("events", "sum")[: 1 + bool(totals.amount)] for figure in figures]


def totals_columns(totals: Totals) -> list[str]:
    own = ["time", "until", "chance", *(f"{part}_{figure}" for part, figure in _keys(totals)), "level"]
    own += [*["new_rows"] * (totals.since is not None), "verdict", "cautions"]
    return [*(f"group_{name}" if name in own else name for name in totals.by), *own]


def totals_rows(totals: Totals) -> Iterator[list[Any]]:
    for total in totals.totals:
        figures = [getattr(getattr(total, part), figure) for part, figure in _keys(totals)]
        since = [] if totals.since is None else [total.new_rows]
        yield [
            *total.group.values(),
            totals.time,
            totals.until,
            total.chance,
            *figures,
            total.level,
            *since,
            totals.verdict,
            " ".join(totals.cautions),
        ]


def write_totals_csv(totals: Totals, file: IO[str]) -> None:
    csv.writer(file, lineterminator="\n").writerow(map(as_text, totals_columns(totals)))
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(as_text, row) for row in totals_rows(totals))
