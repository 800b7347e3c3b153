"""The map between whole time steps and the dates or numbers that users see."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self

from tkgrl import limits
from tkgrl.data.dates import naive_utc, parse_dates
from tkgrl.errors import UserError, quoted

Time = str | int | date

_MINUTES_IN = {"minute": 1, "hour": 60, "day": 1440, "week": 10080}
_MONTHS_IN = {"month": 1, "year": 12}
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")


def whole_number(text: str) -> int | None:
    """The value of `text` if it is a whole number, also as a spreadsheet writes one (24.0)."""
    return int(text.partition(".")[0]) if _WHOLE_NUMBER.fullmatch(text) else None


@dataclass(frozen=True)
class Timeline:
    """Step k lies `k * stride` units after `origin`.

    With a `unit`, the origin is an ISO date. Without one, times are the plain numbers of the files.
    """

    origin: str | int = 0
    unit: str | None = None
    stride: int = 1

    @classmethod
    def of_numbers(cls, times: Sequence[int]) -> Self:
        """The coarsest timeline on which each of `times` is a step."""
        first = min(times)
        return cls(first, None, math.gcd(*(time - first for time in times)) or 1)

    @classmethod
    def of_dates(cls, dates: Sequence[datetime]) -> Self:
        """The timeline of the largest unit that separates `dates`. Seconds are dropped."""
        first = min(dates).replace(second=0, microsecond=0)
        minutes = math.gcd(*((moment - first) // timedelta(minutes=1) for moment in dates))
        if minutes % _MINUTES_IN["day"]:
            return cls(first.isoformat(), *(("minute", minutes) if minutes % 60 else ("hour", minutes // 60)))
        if minutes and all(moment.day == 1 for moment in dates):
            return cls(first.isoformat(), "year" if len({moment.month for moment in dates}) == 1 else "month")
        return cls(first.isoformat(), "week" if minutes and not minutes % _MINUTES_IN["week"] else "day")

    @property
    def step_name(self) -> str:
        """How long a step is, in words."""
        if self.unit is None:
            return f"{self.stride} (no calendar unit known)"
        return f"{self.stride} {self.unit}{'s' if self.stride > 1 else ''}"

    def label(self, step: int) -> str | int:
        """The time of `step` as users see it: a date as fine as the unit, or a plain number."""
        units = int(step) * self.stride
        if self.unit is None:
            return int(self.origin) + units
        start = datetime.fromisoformat(str(self.origin))
        try:
            if self.unit in _MONTHS_IN:
                years, month = divmod(start.month - 1 + units * _MONTHS_IN[self.unit], 12)
                moment = start.replace(year=start.year + years, month=month + 1)
            else:
                moment = start + timedelta(minutes=units * _MINUTES_IN[self.unit])
        except (ValueError, OverflowError):
            raise UserError(f"Step {step} lies past the year 9999. Give an earlier time.") from None
        return moment.isoformat()[: {"year": 4, "month": 7, "week": 10, "day": 10}.get(self.unit, 16)]

    def step(self, time: Time) -> int:
        """The step in which `time` falls."""
        step = self._units_since_origin(time) // self.stride
        if step < 0:
            raise UserError(f"The time {quoted(time)} is before the data, which starts at {self.label(0)}.")
        if step >= limits.STEPS:
            raise UserError(
                f"The time {quoted(time)} is {step:,} steps after the first, {self.label(0)}; "
                f"the limit is {limits.STEPS:,}. Check both for a typing mistake."
            )
        return step

    def _units_since_origin(self, time: Time) -> int:
        if self.unit is None:
            number = whole_number(str(time).strip())
            if number is None:
                raise UserError(
                    f"This dataset has no dates: give the time as a whole number from {self.origin}, "
                    f"not {quoted(time)}."
                )
            return number - int(self.origin)
        start, moment = datetime.fromisoformat(str(self.origin)), self._moment(time)
        if self.unit in _MONTHS_IN:
            return (12 * (moment.year - start.year) + moment.month - start.month) // _MONTHS_IN[self.unit]
        if self.unit in ("day", "week"):
            moment, start = (datetime(day.year, day.month, day.day) for day in (moment, start))
        return (moment - start) // timedelta(minutes=_MINUTES_IN[self.unit])

    def _moment(self, time: Time) -> datetime:
        if isinstance(time, datetime):
            return naive_utc(time)
        text = str(time).strip()
        if self.unit == "year" and re.fullmatch("[0-9]{4}", text):
            text += datetime.fromisoformat(str(self.origin)).strftime("-%m")
        return parse_dates([text])[0]
