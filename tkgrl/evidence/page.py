"""Forecasts as one HTML page that needs no script and no network."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2

from tkgrl.errors import printable
from tkgrl.evidence import text
from tkgrl.evidence.drawing import draw_paths, draw_times
from tkgrl.evidence.forecast import Forecast


def _shown(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tkgrl.evidence"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = text.percent
    environment.globals.update(draw_paths=draw_paths, draw_times=draw_times, text=text)
    return environment.get_template("page.html")


def evidence_page(forecasts: Sequence[Forecast], origin: str = "") -> str:
    """`origin` is a line on what made the forecasts."""
    return _template().render(forecasts=forecasts, origin=origin)
