"""A forecast as text for a terminal."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any, TypeVar

from tkgrl._utils.errors import counted, printable
from tkgrl.forecasts.evidence import (
    Answer,
    Clue,
    EvidencePath,
    Fact,
    Query,
    SidedStep,
    SourcedFact,
    Step,
    Terms,
)
from tkgrl.reports.sentences import cited_steps, needs_tally, sentence, shown_paths, tally, track_record

if TYPE_CHECKING:
    from tkgrl.forecasts.forecast import Forecast, Report

_Statement = TypeVar("_Statement", Fact, Query)

_MATTERS = 0.1  # Of the heaviest clue's weight, for another to be marked.
_ROWS_SHOWN = 3
_VISIBLE_SHARE = 0.005  # A remainder or a scaling smaller than this, relative to the answer, is not shown.


def with_sides_named(forecast: Forecast) -> Forecast:
    """`forecast`, with its side after each name that it has on both: "7 (subject)" and "7 (object)"."""
    paths = (path for answer in forecast.answers for path in answer.paths or [])
    if not any(isinstance(step, SidedStep) for path in paths for step in path.steps):
        return forecast
    sides = defaultdict[str, set[str]](set)

    def noted(name: str, side: str) -> str:
        sides[name].add(side)
        return name

    _renamed(forecast, noted)
    return _renamed(forecast, lambda name, side: f"{name} ({side})" if len(sides[name]) > 1 else name)


def _renamed(forecast: Forecast, rename: Callable[[str, str], str]) -> Forecast:
    def statement(fact: _Statement) -> _Statement:
        ends: dict[str, Any] = {"subject": fact.subject, "object": fact.object}
        return replace(fact, **{side: rename(name, side) for side, name in ends.items() if name is not None})

    def step(old: Step) -> Step:
        assert isinstance(old, SidedStep)
        return replace(
            old,
            to=rename(old.to, old.side),
            facts=list(map(statement, old.facts)),
            lead=old.lead and statement(old.lead),
        )

    asked = "subject" if forecast.query.subject is None else "object"
    answers = [
        replace(
            answer,
            entity=None if answer.entity is None else rename(answer.entity, asked),
            paths=[replace(path, steps=list(map(step, path.steps))) for path in answer.paths or []],
        )
        for answer in forecast.answers
    ]
    return replace(forecast, query=statement(forecast.query), answers=answers)


def percent(probability: float) -> str:
    return f"{probability:.2%}" if probability >= 5e-5 else "<0.01%"


def chance_text(chance: float) -> str:
    """No finer than a calibration can be, and never certain."""
    if not 0.0005 <= chance < 0.995:
        return "<0.1%" if chance < 0.5 else ">99%"
    return f"{chance:.0%}" if chance >= 0.0995 else f"{chance:.1%}"


def statement_text(subject: str, relation: str, object_: str, terms: Terms | None = None) -> str:
    arrow = "-->" if terms and terms.relation is None else f"--[{relation}]-->"
    return f"{subject} {arrow} {object_}"


def fact_text(fact: Fact | Query, terms: Terms | None = None) -> str:
    subject, relation, object_ = (
        "?" if name is None else name for name in (fact.subject, fact.relation, fact.object)
    )
    return ("" if fact.time is None else f"{fact.time}  ") + statement_text(subject, relation, object_, terms)


def row_texts(fact: Fact) -> list[str]:
    """The kept cells of the first few rows that state `fact`, a line for each row."""
    rows = fact.rows if isinstance(fact, SourcedFact) else []
    lines = [
        "; ".join(f"{column}: {cell}" for column, cell in row.items() if cell) for row in rows[:_ROWS_SHOWN]
    ]
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"and {counted(len(rows) - _ROWS_SHOWN, 'more row')}")
    return [line for line in lines if line]


def fact_lines(facts: Iterable[Fact], indent: int, terms: Terms) -> Iterator[str]:
    for fact in facts:
        yield " " * indent + fact_text(fact, terms)
        yield from (" " * (indent + 4) + row for row in row_texts(fact))


def route_text(path: EvidencePath, start: str) -> str:
    steps = (f" > {step.to}" if step.kind == "fact" else f" > ({step.kind}) {step.to}" for step in path.steps)
    return start + ("".join(steps) or " (stays)")


def least_marked(clues: list[Clue]) -> float:
    """The weight from which a clue is marked as one that mattered."""
    return _MATTERS * max((weight for clue in clues for weight in clue.weights), default=0) or math.inf


def has_remainder(answer: Answer) -> bool:
    return shown_paths(answer)[1] > _VISIBLE_SHARE * answer.probability


def scaling(answer: Answer) -> str:
    """A few words on the answer's factor, if that is worth any."""
    visible = answer.factor and abs(answer.factor - 1) > _VISIBLE_SHARE
    return f"all scaled by {figure(answer.factor or 1)}, which the paths do not explain" if visible else ""


def figure(number: float) -> str:
    """To three digits or so, and never with an exponent."""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}" if number >= 1e-4 else "less than 0.0001"


def unlisted(forecast: Forecast) -> float:
    """The probability of all answers that are not listed."""
    return max(1 - sum(answer.probability for answer in forecast.answers), 0.0)


def change(answer: Answer) -> str:
    return "" if answer.before is None else f"was {percent(answer.before)}, at rank {answer.rank_before:,}"


def caution_lines(cautions: Iterable[str]) -> list[str]:
    return [printable(f"Caution: {caution}") for caution in cautions]


def path_lines(
    path: EvidencePath, weight: str, query: Query, answer: str, terms: Terms, indent: int
) -> list[str]:
    """Its `weight` ends at the column `indent`."""
    lines = [f"{weight:>{indent}}  {sentence(path, query, answer, terms)}"]
    margin = " " * (indent + 2)
    if record := track_record(path, query):
        lines.append(margin + record)
    for step in cited_steps(path):
        if needs_tally(step):
            lines.append(f"{margin}{tally(step)}:")
        lines += fact_lines(step.facts, indent + 4, terms)
    return lines


def meaning(forecast: Forecast) -> str:
    """How to read the probabilities."""
    if forecast.query.time is None:
        return "Each probability is that of being a further answer, besides any that the training facts have."
    known = "" if forecast.known_until is None else f" Based on events up to {forecast.known_until}."
    return f"Each probability is conditional on such an event happening at that time.{known}"


def _evidence(answer: Answer, query: Query, terms: Terms) -> list[str]:
    paths, rest = shown_paths(answer)
    lines = [
        line
        for path in paths
        for line in path_lines(path, percent(path.probability), query, answer.name, terms, 13)
    ]
    if has_remainder(answer):
        lines.append(f"{percent(rest):>13}  other paths")
    if words := scaling(answer):
        lines.append(f"{'':15}({words})")
    return lines


def forecast_text(forecast: Forecast) -> str:
    rest = f"All other answers together have {percent(unlisted(forecast))}."
    closing = [*map(printable, forecast.notes), rest, meaning(forecast), *caution_lines(forecast.cautions)]
    return "\n".join([answers_text(forecast), "", *closing])


def answers_text(forecast: Forecast) -> str:
    """The query, then each answer above its paths and their facts."""
    forecast = with_sides_named(forecast)
    lines = [fact_text(forecast.query, forecast.terms), ""]
    for rank, answer in forecast.ranked:
        was = f"  ({change(answer)})" if change(answer) else ""
        lines.append(f"{rank:>2}. {percent(answer.probability):>7}  {answer.name}{was}")
        if answer.paths is not None:
            lines += [*_evidence(answer, forecast.query, forecast.terms), ""]
    if forecast.clues:
        lines.append("Clue graphs, oldest first. A share is that of the paths above which stand on the fact.")
        least = least_marked(forecast.clues)
        for clue in forecast.clues:
            lines.append("")
            for fact, weight in zip(clue.facts, clue.weights, strict=True):
                first, *rows = fact_lines([fact], 11, forecast.terms)
                lines += [f"{percent(weight) if weight >= least else '':>9}{first[9:]}", *rows]
    return "\n".join(map(printable, lines)).rstrip("\n")


def write_text(report: Report, file: IO[str]) -> None:
    """Each forecast as text, with an empty line between them. Each caution is given only once."""
    said = set[str]()
    for number, forecast in enumerate(report.forecasts):
        if number:
            print(file=file)
        unsaid = tuple(caution for caution in forecast.cautions if caution not in said)
        said.update(unsaid)
        print(forecast_text(replace(forecast, cautions=unsaid)), file=file)


def repeated_cautions(forecasts: Sequence[Forecast]) -> dict[str, str]:
    """Each that several `forecasts` have, as it is said once: with their numbers, unless all have it."""
    numbers = defaultdict[str, list[int]](list)
    for number, forecast in enumerate(forecasts, 1):
        for caution in forecast.cautions:
            numbers[caution].append(number)
    return {
        caution: caution
        if len(own) == len(forecasts)
        else f"{caution} (Questions {', '.join(map(str, own))}.)"
        for caution, own in numbers.items()
        if len(own) > 1
    }
