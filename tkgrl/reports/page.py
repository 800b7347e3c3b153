"""Forecasts, outlooks and backtests as HTML pages that need no script and no network."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import IO, TYPE_CHECKING, Any

import jinja2
import numpy as np
from markupsafe import Markup

from tkgrl._utils.errors import counted, printable
from tkgrl.evaluation import report
from tkgrl.forecasts.evidence import Answer
from tkgrl.reports import (
    backtest_text,
    misses_text,
    outlook_text,
    pictures,
    rules,
    sentences,
    text,
    totals_text,
)
from tkgrl.reports.sentences import shown_paths

if TYPE_CHECKING:
    from tkgrl.forecasts.forecast import Forecast, Report
    from tkgrl.outlooks.outlook import Brief, Outlook
    from tkgrl.outlooks.totals.results import Totals

_BINS = 20

_STYLE = files("tkgrl.reports").joinpath("templates/page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'"  # Of content security.


@dataclass(frozen=True)
class Axis:
    """For each answer the places of its facts' times, and a few places to label."""

    marks: list[dict[str | int, float]]
    ticks: dict[str | int, float]
    logarithmic: bool = True


def draw_times(forecast: Forecast) -> Axis | None:
    """Ages are on a log scale or an even one, whichever spreads them more widely."""
    now = forecast.query.time
    times = list(map(_times, forecast.answers))
    if now is None or not (every := sorted({time for of_step in times for time in of_step})):
        return None
    ages = _number(now) - np.array(list(map(_number, every)))
    ages = ages // max(np.gcd.reduce(ages), 1)  # In steps, whatever the unit of the labels.
    scales = [100 * (1 - age / max(age.max(), 1e-9)) for age in (np.log1p(ages.clip(0)), ages.clip(0))]
    chosen = int(np.argmax([len(np.unique(scale * _BINS // 100)) for scale in scales]))
    places = dict(zip(every, scales[chosen].tolist(), strict=True))
    middle = min(places, key=lambda time: abs(places[time] - 50))
    ticks = (
        {every[0]: 0.0} | ({middle: places[middle]} if abs(places[middle] - 50) < 6 else {}) | {now: 100.0}
    )
    return Axis([{time: places[time] for time in of_step} for of_step in times], ticks, not chosen)


def _times(answer: Answer) -> list[str | int]:
    """Those of the facts behind its paths."""
    steps = [step for path in shown_paths(answer)[0] for step in path.steps]
    times = {time for step in steps for time in (*step.times, *(fact.time for fact in step.facts))}
    return sorted(time for time in times if time is not None)


def _number(time: str | int) -> int:
    """A label is as fine as its unit, so NumPy counts it in years, months, days or minutes."""
    return time if isinstance(time, int) else int(np.datetime64(time).astype(np.int64))


def anchor(part: str) -> str:
    """The id of a part of a page that is named by any text."""
    return "at-" + hashlib.sha256(printable(part).encode()).hexdigest()[:10]


def _shown(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tkgrl.reports"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["percent"] = text.percent
    environment.filters["number"] = "{:,}".format
    environment.globals.update(
        anchor=anchor, counted=counted, draw_times=draw_times, printable=printable, style=Markup(_STYLE)
    )
    environment.globals.update(
        causes=misses_text.CAUSES,
        pictures=pictures,
        report=report,
        rule_words=rules.rule_words,
        sentences=sentences,
        sums=totals_text,
        tests=backtest_text,
        text=text,
        words=outlook_text,
    )
    return environment


def render(name: str, /, **values: Any) -> str:
    """The template `name`. Only the explorer gives it `links`, and a `policy` that allows more."""
    usual = {
        "links": None,
        "policy": POLICY,
        "origin": "",
        "part": "whole",
        "unfolded": (),
        "refusal": None,
        "hindsight": None,
    }
    return _environment().get_template(name).render(usual | values)


def evidence_page(forecasts: Sequence[Forecast], origin: str = "") -> str:
    """The page of `forecasts`. `origin` is a line on what made them."""
    return render("page.html", forecasts=forecasts, origin=origin)


def write_page(report: Report, file: IO[str]) -> None:
    file.write(evidence_page(list(report.forecasts), report.origin))


def brief_page(brief: Brief, origin: str = "") -> str:
    """The page of `brief`. `origin` is a line on what made it."""
    return render("brief.html", outlook=brief.likeliest, brief=brief, totals=brief.totals, origin=origin)


def outlook_page(outlook: Outlook) -> str:
    return render("brief.html", outlook=outlook, brief=None, totals=None)


def totals_page(totals: Totals, origin: str = "") -> str:
    """The page of `totals`. `origin` is a line on what made them."""
    return render("totals.html", totals=totals, origin=origin)


def backtest_page(result: dict[str, Any]) -> str:
    return render("backtest.html", result=result)
