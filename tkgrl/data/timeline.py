"""The map between whole time steps and the dates or numbers that users see."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self

import numpy as np

from tkgrl.core import limits
from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError, quoted
from tkgrl.data.dates import naive_utc, parse_dates

Time = str | int | date

_MINUTES_IN = {"minute": 1, "hour": 60, "day": 1440, "week": 10080}
_MONTHS_IN = {"month": 1, "year": 12}
UNITS = (*_MINUTES_IN, *_MONTHS_IN)
MEAN_MINUTES = {**_MINUTES_IN, "month": 43_829.1, "year": 525_949.2}
_SHORTEST_SEASON, _LEAST_A_SEASON = 60 * 1440, 3  # In minutes, and in times.
_EPOCH = datetime(1970, 1, 1)
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")


def whole_number(text: str) -> int | None:
    """The value of `text` if it is a whole number, also as a spreadsheet writes one (24.0)."""
    return int(text.partition(".")[0]) if _WHOLE_NUMBER.fullmatch(text) else None


def minutes_of(moment: datetime) -> int:
    """Whole minutes since 1970."""
    since = moment - _EPOCH
    return since.days * 1440 + since.seconds // 60


def moment_of(minutes: int) -> datetime:
    return _EPOCH + timedelta(minutes=int(minutes))


def local_days(minutes: Ints) -> Ints | None:
    """The start of each time's own day, if all are at one local hour, which daylight saving moves."""
    times = np.unique(minutes)
    clocks = (times - times[:1] + 60) % _MINUTES_IN["day"]  # 60 for the first, so 0 or 120 after a change.
    changes = times[1:][np.diff(clocks) != 0]
    if set(np.unique(clocks)) not in ({0, 60}, {60, 120}) or len(times) < _LEAST_A_SEASON * (
        len(changes) + 1
    ):
        return None
    if (np.diff(changes) < _SHORTEST_SEASON).any():
        return None
    winter = times[clocks.argmax()] % _MINUTES_IN["day"]
    shift = (winter + 720) % _MINUTES_IN["day"] - 720  # East of Greenwich, midnight is on the day before.
    return (minutes - shift + 60) // _MINUTES_IN["day"] * _MINUTES_IN["day"]


def _months(minutes: Ints) -> Ints:
    return minutes.astype("datetime64[m]").astype("datetime64[M]").astype(np.int64)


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
        return cls.of_minutes(np.array([minutes_of(moment) for moment in dates]))

    @classmethod
    def of_minutes(cls, times: Ints, unit: str | None = None) -> Self:
        """`of_dates` for minutes since 1970, or steps of `unit`. A week starts on the first time's day."""
        first = moment_of(times.min())
        if unit is not None:
            code = {"minute": "m", "hour": "h", "month": "M", "year": "Y"}.get(unit, "D")
            start = np.datetime64(first).astype(f"datetime64[{code}]")
            return cls(str(start.astype("datetime64[s]")), unit)
        minutes = int(np.gcd.reduce(times - times.min()))
        if minutes % _MINUTES_IN["day"]:
            return cls(first.isoformat(), *(("minute", minutes) if minutes % 60 else ("hour", minutes // 60)))
        days = times.astype("datetime64[m]").astype("datetime64[D]")
        if minutes and (days == days.astype("datetime64[M]")).all():
            return cls(first.isoformat(), "month" if np.ptp(_months(times) % 12) else "year")
        return cls(first.isoformat(), "week" if minutes and not minutes % _MINUTES_IN["week"] else "day")

    @property
    def step_name(self) -> str:
        """How long a step is, in words."""
        if self.unit is None:
            return f"{self.stride} (no calendar unit known)"
        return f"{self.stride} {self.unit}{'s' if self.stride > 1 else ''}"

    @property
    def step_minutes(self) -> float | None:
        """How long a step is on average, if the times are dates."""
        return None if self.unit is None else self.stride * MEAN_MINUTES[self.unit]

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
        step = int(self.steps(np.array([self._value(time)]))[0])
        if step < 0:
            raise UserError(f"The time {quoted(time)} is before the data, which starts at {self.label(0)}.")
        if step >= limits.STEPS:
            raise UserError(
                f"The time {quoted(time)} is {step:,} steps after the first, {self.label(0)}; "
                f"the limit is {limits.STEPS:,}. Check both for a typing mistake."
            )
        return step

    def steps(self, times: Ints) -> Ints:
        """The unchecked steps of `times`: minutes since 1970, or without a unit plain numbers."""
        if self.unit is None:
            return (times - int(self.origin)) // self.stride
        start = np.array([minutes_of(datetime.fromisoformat(str(self.origin)))])
        if self.unit in _MONTHS_IN:
            return (_months(times) - _months(start)) // (_MONTHS_IN[self.unit] * self.stride)
        if self.unit in ("day", "week"):
            start -= start % _MINUTES_IN["day"]
        return (times - start) // (_MINUTES_IN[self.unit] * self.stride)

    def duration(self, steps: int) -> str:
        """A number of steps, in words."""
        units = steps * self.stride if self.unit else steps
        return f"{units:,} {self.unit or 'step'}{'s' * (units != 1)}"

    def _value(self, time: Time) -> int:
        if self.unit is not None:
            return minutes_of(self._moment(time))
        if (number := whole_number(str(time).strip())) is None:
            raise UserError(
                f"This dataset has no dates: give the time as a whole number from {self.origin}, "
                f"not {quoted(time)}."
            )
        return number

    def _moment(self, time: Time) -> datetime:
        if isinstance(time, datetime):
            return naive_utc(time)
        text = str(time).strip()
        if self.unit == "year" and re.fullmatch("[0-9]{4}", text):
            text += datetime.fromisoformat(str(self.origin)).strftime("-%m")
        return parse_dates([text])[0]
