"""Forecasts as CSV in which no name can act as a formula."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

from tkgrl._utils.cells import as_text
from tkgrl.forecasts.evidence import EvidencePath
from tkgrl.reports.sentences import sentence
from tkgrl.reports.text import fact_text, route_text, row_texts

if TYPE_CHECKING:
    from tkgrl.forecasts.forecast import Forecast, Report

_COLUMNS = ("subject", "relation", "object", "time", "rank", "answer", "probability")
_PATH_COLUMNS = ("path_probability", "path", "facts", "sentence", "total", "cases", "right")


def write_spreadsheet(report: Report, file: IO[str]) -> None:
    write_csv(report.forecasts, file, report.explained)


def write_csv(forecasts: Iterable[Forecast], file: IO[str], with_paths: bool) -> None:
    """A row for each answer or, `with_paths`, for each of its paths and then its remainder."""
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for number, forecast in enumerate(forecasts):
        if not number:
            csv.writer(file, lineterminator="\n").writerow(columns(forecast, with_paths))
        writer.writerows(map(as_text, row) for row in rows(forecast))


def columns(forecast: Forecast, with_paths: bool) -> list[str]:
    changed = any(answer.before is not None for answer in forecast.answers)
    names = list(_COLUMNS)
    if with_paths:
        names += _PATH_COLUMNS
    if changed:
        names += ["before", "rank_before"]
    return [*names, "cautions"]


def cited_facts(path: EvidencePath) -> str:
    facts = (fact for step in path.steps for fact in step.facts)
    return " | ".join(fact_text(fact) + "".join(f" [{cells}]" for cells in row_texts(fact)) for fact in facts)


def rows(forecast: Forecast) -> Iterator[list[Any]]:
    query = forecast.query
    for rank, answer in forecast.ranked:
        row = [query.subject, query.relation, query.object, query.time, rank, answer.name, answer.probability]
        end: list[Any] = [] if answer.before is None else [answer.before, answer.rank_before]
        end.append(" ".join(forecast.cautions))
        if answer.paths is None:
            yield [*row, *end]
            continue
        for path in answer.paths:
            cited = path.probability, route_text(path, query.start), cited_facts(path)
            counts = (record.cases, record.right) if (record := path.track_record) else (None, None)
            total = sum(step.total or len(step.facts) for step in path.steps)
            yield [*row, *cited, sentence(path, query, answer.name, forecast.terms), total, *counts, *end]
        yield [*row, answer.remainder, "other paths", *[None] * (len(_PATH_COLUMNS) - 2), *end]
