"""A window's length, from a number of steps or from text such as 4w."""

import re
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.timeline import MEAN_MINUTES, Timeline

_UNITS = {"min": "minute", "h": "hour", "d": "day", "w": "week", "m": "month", "y": "year"}
_MONTHS = {"month": 1, "year": 12}
_LENGTH = re.compile(r"([0-9]{1,12})\s*([a-z]*)")
_ROUNDING = 0.05  # A month is 30.4 days, and 30 days are a month, without remark.


def parsed_window(within: int | str) -> tuple[float, str | None]:
    """Its number, and any unit."""
    is_given = isinstance(within, str | Integral) and not isinstance(within, bool)
    match = _LENGTH.fullmatch(str(within).strip().lower()) if is_given else None
    unit = match and _UNITS.get(match[2], match[2].removesuffix("s"))
    if match is None or (match[2] and unit not in (*MEAN_MINUTES, "step")):
        raise UserError(
            "The window must be a number of steps, or a length such as 12h, 7d, 4w, 3m or 1y, "
            f"not {quoted(within)}."
        )
    return float(match[1]), unit


@dataclass(frozen=True)
class WindowLength:
    """So many `steps` on average. If `months` is not 0, a window is so many months of the calendar."""

    steps: int
    months: int
    timeline: Timeline

    @classmethod
    def of(cls, within: int | str, timeline: Timeline) -> tuple[Self, list[str]]:
        """With a caution if it had to be rounded."""
        steps, cautions = window_steps(within, timeline)
        number, unit = parsed_window(within)
        months = int(number) * _MONTHS.get(unit or "", 0) if timeline.unit in ("minute", "hour", "day") else 0
        return cls(steps, months, timeline), cautions

    def bounds(self, start: int, numbers: Ints) -> Ints:
        """Where the windows start that are so many `numbers` after the one at `start`, or before it.

        A month from the 31st ends where a shorter month does.
        """
        if not self.months:
            return start + self.steps * numbers
        moment = np.datetime64(str(self.timeline.label(start)), "m")
        month = moment.astype("datetime64[M]")
        firsts = month + self.months * numbers
        moments = np.minimum(
            firsts + (moment - month), firsts + 1 + (moment - moment.astype("datetime64[D]"))
        )
        return self.timeline.steps(moments.astype(np.int64))

    def steps_from(self, start: int) -> int:
        """The length of the window at `start`."""
        return max(int(self.bounds(start, np.array([1]))[0]) - start, 1)


def window_steps(within: int | str, timeline: Timeline) -> tuple[int, list[str]]:
    """The number of steps, and a caution if that had to be rounded."""
    exact, unit = parsed_window(within)
    if unit in MEAN_MINUTES:
        if timeline.step_minutes is None:
            raise UserError(
                f"This dataset has no dates: give the window as a number of steps, not {quoted(within)}."
            )
        exact *= MEAN_MINUTES[unit] / timeline.step_minutes
    if exact < 1 - 2 * _ROUNDING:
        raise UserError(
            f"The window {quoted(within)} is shorter than one step, which is {timeline.step_name}. "
            "Give a longer one, or read the table with a finer --time-unit."
        )
    steps = round(exact)
    limits.check_count("The window, in steps,", steps, 1, limits.STEPS)
    rounded = f"The window {quoted(within)} is rounded to whole steps: {timeline.duration(steps)}."
    return steps, [rounded] if abs(steps / exact - 1) > _ROUNDING else []
