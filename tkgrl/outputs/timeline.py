"""Where the dates of a forecast's evidence go on an axis, in percent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tkgrl.evidence.records import Answer
from tkgrl.outputs.sentences import shown_paths

if TYPE_CHECKING:
    from tkgrl.answering.forecast import Forecast

_BINS = 20


@dataclass(frozen=True)
class Axis:
    """For each answer the places of its facts' times, and a few places to label."""

    marks: list[dict[str | int, float]]
    ticks: dict[str | int, float]
    logarithmic: bool = True


def draw_times(forecast: Forecast) -> Axis | None:
    """Ages are on a log scale or an even one, whichever spreads them more widely."""
    now, times = forecast.query.time, list(map(_times, forecast.answers))
    if not (every := sorted({time for own in times for time in own})):
        return None
    ages = _number(now) - np.array(list(map(_number, every)))
    ages = ages // max(np.gcd.reduce(ages), 1)  # In steps, whatever the unit of the labels.
    scales = [100 * (1 - own / max(own.max(), 1e-9)) for own in (np.log1p(ages.clip(0)), ages.clip(0))]
    chosen = int(np.argmax([len(np.unique(own * _BINS // 100)) for own in scales]))
    places = dict(zip(every, scales[chosen].tolist(), strict=True))
    middle = min(places, key=lambda time: abs(places[time] - 50))
    ticks = (
        {every[0]: 0.0} | ({middle: places[middle]} if abs(places[middle] - 50) < 6 else {}) | {now: 100.0}
    )
    return Axis([{time: places[time] for time in own} for own in times], ticks, not chosen)


def _times(answer: Answer) -> list[str | int]:
    """Those of the facts behind its paths."""
    steps = [step for path in shown_paths(answer)[0] for step in path.steps]
    return sorted({time for step in steps for time in (*step.times, *(fact.time for fact in step.facts))})


def _number(time: str | int) -> int:
    """A label is as fine as its unit, so NumPy counts it in years, months, days or minutes."""
    return time if isinstance(time, int) else int(np.datetime64(time).astype(np.int64))
