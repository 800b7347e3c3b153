"""Forecasts as one HTML page that needs no script and no network."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import IO, TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from tkgrl.core.errors import printable
from tkgrl.outputs import outlook_text, sentences, text
from tkgrl.outputs.namesakes import with_sides_named
from tkgrl.outputs.text import shared_cautions
from tkgrl.outputs.timeline import draw_times

if TYPE_CHECKING:
    from tkgrl.answering.forecast import Forecast, Report

_STYLE = files("tkgrl.outputs").joinpath("templates/page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'"  # Of content security.


def _shown(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tkgrl.outputs"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["percent"] = text.percent
    environment.globals.update(draw_times=draw_times, with_sides_named=with_sides_named, style=Markup(_STYLE))
    environment.globals.update(
        text=text, words=outlook_text, sentences=sentences, shared_cautions=shared_cautions
    )
    return environment


def render(name: str, **values: Any) -> str:
    """The template `name`. Only the explorer gives it `links`, and a `policy` that allows more."""
    return _environment().get_template(name).render({"links": None, "policy": POLICY, "origin": ""} | values)


def evidence_page(forecasts: Sequence[Forecast], origin: str = "") -> str:
    """The page of `forecasts`. `origin` is a line on what made them."""
    return render("page.html", forecasts=forecasts, origin=origin)


def write_page(report: Report, file: IO[str]) -> None:
    file.write(evidence_page(list(report.forecasts), report.origin))
