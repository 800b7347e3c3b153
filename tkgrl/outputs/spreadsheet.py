"""Forecasts as CSV in which no name can act as a formula."""

import csv
from collections.abc import Iterable, Iterator
from typing import IO, Any

from tkgrl.core.cells import as_text
from tkgrl.evidence.records import EvidencePath, ForecastRecord, Report
from tkgrl.outputs.text import fact_text, route_text, row_texts

_COLUMNS = ("subject", "relation", "object", "time", "rank", "answer", "probability")
_PATH_COLUMNS = ("path_probability", "path", "facts")


def write_spreadsheet(report: Report, file: IO[str]) -> None:
    write_csv(report.forecasts, file, report.explained)


def write_csv(forecasts: Iterable[ForecastRecord], file: IO[str], with_paths: bool) -> None:
    """A row for each answer or, `with_paths`, for each of its paths and then its remainder."""
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for number, forecast in enumerate(forecasts):
        if not number:
            csv.writer(file, lineterminator="\n").writerow(_COLUMNS + _PATH_COLUMNS * with_paths)
        writer.writerows(map(as_text, row) for row in _rows(forecast))


def cited_facts(path: EvidencePath) -> str:
    facts = (fact for step in path.steps for fact in step.facts)
    return " | ".join(fact_text(fact) + "".join(f" [{cells}]" for cells in row_texts(fact)) for fact in facts)


def _rows(forecast: ForecastRecord) -> Iterator[list[Any]]:
    query = forecast.query
    for rank, answer in enumerate(forecast.answers, 1):
        row = [query.subject, query.relation, query.object, query.time, rank, answer.name, answer.probability]
        if answer.paths is None:
            yield row
            continue
        for path in answer.paths:
            yield [*row, path.probability, route_text(path, query.start), cited_facts(path)]
        yield [*row, answer.remainder, "other paths", None]
