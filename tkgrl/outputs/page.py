"""Forecasts as one HTML page that needs no script and no network."""

from collections.abc import Sequence
from functools import cache
from typing import IO, Any

import jinja2

from tkgrl.core.errors import printable
from tkgrl.evidence.records import ForecastRecord, Report
from tkgrl.outputs import text
from tkgrl.outputs.drawing import draw_paths, draw_times
from tkgrl.outputs.namesakes import with_sides_named


def _shown(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tkgrl.outputs"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = text.percent
    environment.globals.update(draw_paths=draw_paths, draw_times=draw_times, text=text)
    return environment.get_template(name)


def evidence_page(forecasts: Sequence[ForecastRecord], origin: str = "") -> str:
    """The page of `forecasts`. `origin` is a line on what made them."""
    return template("page.html").render(forecasts=list(map(with_sides_named, forecasts)), origin=origin)


def write_page(report: Report, file: IO[str]) -> None:
    file.write(evidence_page(list(report.forecasts), report.origin))
