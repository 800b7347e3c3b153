"""A forecast as text for a terminal."""

from collections.abc import Iterable, Iterator
from typing import IO

from tkgrl.core.errors import printable
from tkgrl.evidence.records import Answer, EvidencePath, Fact, ForecastRecord, Query, Report, SourcedFact
from tkgrl.outputs.namesakes import with_sides_named

_ROWS_SHOWN = 3
_VISIBLE_SHARE = 0.005  # A remainder or a scaling smaller than this, relative to the answer, is not shown.


def percent(probability: float) -> str:
    return f"{probability:.2%}" if probability >= 5e-5 else "<0.01%"


def fact_text(fact: Fact | Query) -> str:
    subject, relation, object_ = (
        "?" if name is None else name for name in (fact.subject, fact.relation, fact.object)
    )
    return f"{fact.time}  {subject} --[{relation}]--> {object_}"


def row_texts(fact: Fact) -> list[str]:
    """The kept cells of the first few rows that state `fact`, a line for each row."""
    rows = fact.rows if isinstance(fact, SourcedFact) else []
    lines = [
        "; ".join(f"{column}: {cell}" for column, cell in row.items() if cell) for row in rows[:_ROWS_SHOWN]
    ]
    return [
        *filter(None, lines),
        *[f"and {len(rows) - _ROWS_SHOWN:,} more row(s)"] * (len(rows) > _ROWS_SHOWN),
    ]


def fact_lines(facts: Iterable[Fact], indent: int) -> Iterator[str]:
    for fact in facts:
        yield " " * indent + fact_text(fact)
        yield from (" " * (indent + 4) + row for row in row_texts(fact))


def route_text(path: EvidencePath, start: str) -> str:
    steps = (f" > {step.to}" if step.kind == "fact" else f" > ({step.kind}) {step.to}" for step in path.steps)
    return start + ("".join(steps) or " (stays)")


def has_remainder(answer: Answer) -> bool:
    return (answer.remainder or 0) > _VISIBLE_SHARE * answer.probability


def scaling(answer: Answer) -> str:
    """A few words on the answer's factor, if that is worth any."""
    visible = answer.factor and abs(answer.factor - 1) > _VISIBLE_SHARE
    return f"all scaled by {answer.factor:.3g}, which the paths do not explain" if visible else ""


def meaning(forecast: ForecastRecord) -> str:
    """How to read the probabilities."""
    known = "" if forecast.known_until is None else f" Based on events up to {forecast.known_until}."
    return f"Each probability is conditional on such an event happening at that time.{known}"


def _evidence(answer: Answer, start: str) -> list[str]:
    lines = []
    for path in answer.paths or []:
        lines.append(f"{percent(path.probability):>13}  {route_text(path, start)}")
        lines += fact_lines((fact for step in path.steps for fact in step.facts), 17)
    if has_remainder(answer):
        lines.append(f"{percent(answer.remainder or 0):>13}  other paths")
    return lines + [f"{'':15}({words})" for words in [scaling(answer)] if words]


def forecast_text(forecast: ForecastRecord) -> str:
    return f"{answers_text(forecast)}\n\n{meaning(forecast)}"


def answers_text(forecast: ForecastRecord) -> str:
    """The query, then each answer above its paths and their facts."""
    forecast = with_sides_named(forecast)
    lines = [fact_text(forecast.query), ""]
    for rank, answer in enumerate(forecast.answers, 1):
        lines.append(f"{rank:>2}. {percent(answer.probability):>7}  {answer.name}")
        if answer.paths is not None:
            lines += [*_evidence(answer, forecast.query.start), ""]
    if forecast.clues:
        lines.append("Clue graphs, oldest first")
        for clue in forecast.clues:
            lines += ["", *fact_lines(clue.facts, 4)]
    return "\n".join(map(printable, lines)).rstrip("\n")


def write_text(report: Report, file: IO[str]) -> None:
    """Each forecast as text, with an empty line between them."""
    for number, forecast in enumerate(report.forecasts):
        print("\n" * bool(number) + forecast_text(forecast), file=file)
