"""A window's length, from a number of steps or from text such as 4w."""

import re
from numbers import Integral

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.timeline import MEAN_MINUTES, Timeline

_UNITS = {"min": "minute", "h": "hour", "d": "day", "w": "week", "m": "month", "y": "year"}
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
