"""The map between whole time steps and the dates or numbers that users see."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Self

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import UserError, counted, quoted
from tkgrl.data.columns import ALWAYS
from tkgrl.data.dates import naive_utc, read_date

Time = str | int | date

DAY = 1440  # In minutes.
_MINUTES_IN = {"minute": 1, "hour": 60, "day": DAY, "week": 7 * DAY}
_MONTHS_IN = {"month": 1, "year": 12}
UNITS = (*_MINUTES_IN, *_MONTHS_IN)
MEAN_MINUTES = {**_MINUTES_IN, "month": 43_829.1, "year": 525_949.2}
_SHORTEST_SEASON, _LEAST_A_SEASON = 60 * DAY, 3  # In minutes, and in times.
_EPOCH = datetime(1970, 1, 1)
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")
NUMBER = re.compile(r"[+-]?[0-9]{1,19}(\.[0-9]*)?([eE][+-]?[0-9]{1,2})?")


def scaled(numbers: Floats, decimals: int) -> Ints:
    """`numbers` in whole units of their last kept decimal."""
    return np.floor(np.round(numbers * 10.0**decimals, 3)).astype(np.int64)


def whole_number(text: str) -> int | None:
    """The value of `text` if it is a whole number, also as a spreadsheet writes one (24.0)."""
    return int(text.partition(".")[0]) if _WHOLE_NUMBER.fullmatch(text) else None


def minutes_of(moment: datetime) -> int:
    """Whole minutes since 1970."""
    since = moment - _EPOCH
    return since.days * DAY + since.seconds // 60


def moment_of(minutes: int) -> datetime:
    return _EPOCH + timedelta(minutes=int(minutes))


def local_days(minutes: Ints) -> Ints | None:
    """The start of each time's own day, if all are at one local hour, which daylight saving moves."""
    times = np.unique(minutes)
    clocks = (times - times[:1] + 60) % DAY  # 60 for the first, so 0 or 120 after a change.
    changes = times[1:][np.diff(clocks) != 0]
    if set(np.unique(clocks)) not in ({0, 60}, {60, 120}) or len(times) < _LEAST_A_SEASON * (
        len(changes) + 1
    ):
        return None
    if (np.diff(changes) < _SHORTEST_SEASON).any():
        return None
    winter = times[clocks.argmax()] % DAY
    shift = (winter + 720) % DAY - 720  # East of Greenwich, midnight is on the day before.
    return (minutes - shift + 60) // DAY * DAY


def _months(minutes: Ints) -> Ints:
    return minutes.astype("datetime64[m]").astype("datetime64[M]").astype(np.int64)


@dataclass(frozen=True)
class Timeline:
    """Step k lies `k * stride` units after `origin`.

    With a `unit`, the origin is an ISO date. Without one, times are the plain numbers of the files, and the
    origin and the stride count in units of their last kept decimal. With `utc`, its dates are those of UTC.
    A `static` graph has no times, and all of its facts stand at step 0.
    """

    origin: str | int = 0
    unit: str | None = None
    stride: int = 1
    decimals: int = 0
    utc: bool = field(default=False, compare=False)
    static: bool = False

    @classmethod
    def of_numbers(cls, times: Sequence[int], decimals: int = 0) -> Self:
        """The coarsest timeline on which each of `times` is a step."""
        first = min(times)
        return cls(first, None, math.gcd(*(time - first for time in times)) or 1, decimals)

    @classmethod
    def of_minutes(cls, times: Ints, unit: str | None = None) -> Self:
        """For minutes since 1970: steps of `unit`, or of the largest that separates them.

        A week starts on the first time's day.
        """
        first = moment_of(times.min())
        if unit is not None:
            code = {"minute": "m", "hour": "h", "month": "M", "year": "Y"}.get(unit, "D")
            start = np.datetime64(first).astype(f"datetime64[{code}]")
            return cls(str(start.astype("datetime64[s]")), unit)
        minutes = int(np.gcd.reduce(times - times.min()))
        if minutes % DAY:
            return cls(first.isoformat(), *(("minute", minutes) if minutes % 60 else ("hour", minutes // 60)))
        days = times.astype("datetime64[m]").astype("datetime64[D]")
        if minutes and (days == days.astype("datetime64[M]")).all():
            return cls(first.isoformat(), "month" if np.ptp(_months(times) % 12) else "year")
        return cls(first.isoformat(), "week" if minutes and not minutes % _MINUTES_IN["week"] else "day")

    @property
    def moves_to_utc(self) -> bool:
        """Whether a time with a zone is moved to UTC. Among mere days, it means the day that it names."""
        return self.utc or self.unit in ("minute", "hour")

    @property
    def step_name(self) -> str:
        """How long a step is, in words."""
        if self.unit is None:
            return f"{self._number(self.stride)} (no calendar unit known)"
        return f"{self.stride} {self.unit}{'s' if self.stride > 1 else ''}"

    @property
    def step_minutes(self) -> float | None:
        """How long a step is on average, if the times are dates."""
        return None if self.unit is None else self.stride * MEAN_MINUTES[self.unit]

    def label(self, step: int) -> str | int:
        """The time of `step` as users see it: a date as fine as the unit, or a plain number."""
        units = int(step) * self.stride
        if self.unit is None:
            return self._number(int(self.origin) + units)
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

    def label_if_dated(self, step: int) -> str | int | None:
        """`label`, or None for a background fact and in a static graph."""
        return None if self.static or step == ALWAYS else self.label(step)

    def step(self, time: Time) -> int:
        """The step in which `time` falls."""
        if self.static:
            raise UserError(f"This is a static graph, which has no times. Leave out the time {quoted(time)}.")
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
            start -= start % DAY
        return (times - start) // (_MINUTES_IN[self.unit] * self.stride)

    def duration(self, steps: int) -> str:
        """A number of steps, in words."""
        units = steps * self.stride if self.unit else steps
        return counted(units, self.unit or "step")

    def _number(self, units: int) -> str | int:
        return f"{units / 10**self.decimals:.{self.decimals}f}" if self.decimals else units

    def _value(self, time: Time) -> int:
        text = str(time).strip()
        if self.unit is not None:
            return minutes_of(self._moment(time if isinstance(time, datetime) else text))
        if self.decimals and NUMBER.fullmatch(text) and abs(float(text)) * 10**self.decimals < 1e18:
            return int(scaled(np.array(float(text)), self.decimals))
        if self.decimals or (number := whole_number(text)) is None:
            raise UserError(
                f"This dataset has no dates: give the time as a {'' if self.decimals else 'whole '}number "
                f"from {self.label(0)}, not {quoted(time)}."
            )
        return number

    def _moment(self, time: datetime | str) -> datetime:
        if isinstance(time, str):
            if self.unit == "year" and re.fullmatch("[0-9]{4}([/\u2013-][0-9]{4}|/[0-9]{2})?", time):
                time = time[:4] + datetime.fromisoformat(str(self.origin)).strftime("-%m")  # Or a season.
            time = read_date(time)
        try:
            return naive_utc(time) if self.moves_to_utc else time.replace(tzinfo=None)
        except OverflowError:
            raise UserError(f"{quoted(time)} lies outside the calendar. Check the year.") from None
