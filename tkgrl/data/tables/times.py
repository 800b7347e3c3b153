"""What the texts of a time column mean, and the timeline that they make."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError, quoted
from tkgrl.data.dates import ORDERS, Dates, NotADate, UnclearDate, read_dates
from tkgrl.data.timeline import Timeline, minutes_of, whole_number

_NUMBER = re.compile(r"[+-]?[0-9]{1,19}(\.[0-9]*)?")
# NumPy reads these at once, which counts where each row has a time of its own.
_PLAIN_STAMP = re.compile(r"[1-9][0-9]{3}-[0-9-]{5}(?:[ T][0-9:]{5,8}(?:\.[0-9]{1,9})?)?")
_COMPACT = re.compile(r"[12][0-9]{3}((0[1-9]|1[0-2])([0-3][0-9]([0-2][0-9]([0-5][0-9]){0,2})?)?)?")
_COMPACT_FORMAT = "%Y%m%d%H%M%S"
# Formats that count from a day: its minutes since 1970, and how many of the unit make a minute.
_COUNTS = {
    "%s": (0, 60),
    "unix-ms": (0, 60e3),
    "unix-us": (0, 60e6),
    "unix-ns": (0, 60e9),
    "excel": (minutes_of(datetime(1899, 12, 30)), 1 / 1440),
}
_UNIX_BY_DIGITS = {9: "%s", 10: "%s", 12: "unix-ms", 13: "unix-ms", 16: "unix-us", 19: "unix-ns"}
_EXCEL_DAYS = range(30_000, 55_000)  # 1982 to 2050.
_FIRST_STEPS = 60  # Numbered steps start low, and days do not.
_MOST_FINE_STEPS = 100_000


class BadTime(UserError):
    """The message says what is wrong with `text`, and which flag settles it."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(f"the time {quoted(text)} {cause}")
        self.text = text


@dataclass(frozen=True)
class Times:
    """Minutes since 1970 if `dated`, else plain numbers. `date_format` and `order` say how they were read."""

    values: Ints
    dated: bool
    date_format: str | None = None
    order: str | None = None
    in_utc: bool = False

    def timeline(self, unit: str | None) -> Timeline:
        """In steps of `unit`. By default the largest that separates the times, or days if those are many."""
        if not self.dated:
            if unit is not None:
                raise UserError(
                    "The times are plain numbers, so --time-unit does not apply. "
                    "If they are dates, give --date-format."
                )
            return Timeline.of_numbers(self.values.tolist())
        timeline = Timeline.of_minutes(self.values, unit)
        for coarser in ("hour", "day") if unit is None else ():
            fine = timeline.unit in ("minute", "hour") and timeline.unit != coarser
            if fine and timeline.steps(self.values).max() >= _MOST_FINE_STEPS:
                timeline = Timeline.of_minutes(self.values, coarser)
        return timeline

    def describe(self, texts: Sequence[str], example: int) -> str:
        """How they were read from `texts`, shown by one."""
        if not self.dated:
            return "times are plain numbers, not dates (--date-format)"
        moment = str(np.datetime64(int(self.values[example]), "m")).removesuffix("T00:00")
        order = f", {ORDERS[self.order]}" if self.order else ""
        zone = ", and times with a zone are moved to UTC" if self.in_utc else ""
        return f"{quoted(texts[example])} is read as {moment}{order}{zone} (--date-format)"


def read_times(texts: Sequence[str], date_format: str | None = None, order: str | None = None) -> Times:
    """The times of one column. `order` settles day against month, if no date does."""
    if date_format is None and 2 * sum(bool(_NUMBER.fullmatch(t)) for t in texts[:1000]) > len(texts[:1000]):
        date_format = _format_of_numbers(texts)
    if date_format == "number":
        numbers = list(map(whole_number, texts))
        if None in numbers:
            raise BadTime(
                texts[numbers.index(None)], "is not a whole number. Mend it, or give --date-format."
            )
        return Times(np.array(numbers, dtype=np.int64), False, date_format)
    if date_format in _COUNTS:
        return Times(_counted(texts, *_COUNTS[date_format]), True, date_format)
    if date_format is not None and not re.search("%[YyGcx]", date_format):
        words = ", ".join([*_COUNTS, "number"])
        raise UserError(f"--date-format takes strftime codes with a year, such as %d/%m/%Y, or: {words}.")
    if date_format is None and all(map(_PLAIN_STAMP.fullmatch, texts)):
        with suppress(ValueError):  # Which date is none is found below.
            return Times(
                np.array(texts, dtype="datetime64[us]").astype("datetime64[m]").astype(np.int64), True
            )
    dates = _dates(texts, date_format, order)
    values = np.fromiter(map(minutes_of, dates.moments), dtype=np.int64, count=len(texts))
    return Times(values, True, date_format, dates.order, dates.in_utc)


def _dates(texts: Sequence[str], date_format: str | None, order: str | None) -> Dates:
    try:
        if date_format is not None and _COMPACT_FORMAT.startswith(date_format):
            return _compact(texts, date_format)
        return read_dates(texts, date_format, order)
    except UnclearDate as error:
        flags = " or ".join(f"--date-format {quoted(codes)}" for codes in error.formats)
        raise BadTime(error.text, f"{error.cause}. Say which, with {flags}.") from None
    except NotADate as error:
        remedy = "Mend it, or give its spelling with --date-format, such as %d/%m/%Y."
        raise BadTime(error.text, f"{error.cause}. {remedy}") from None


def _compact(texts: Sequence[str], date_format: str) -> Dates:
    """Digits alone, from the year on. strptime would read 2014218, which has lost one, without a word."""
    digits, moments = len(date_format) + 2, []
    for text in texts:
        stamp = text[:10].replace("-", "")[:digits] if text[10:11] == "T" else text.removesuffix(".0")
        try:
            if len(stamp) != digits:
                raise ValueError(stamp)
            moments.append(datetime.fromisoformat(f"{(stamp + '0101')[:8]}T{stamp[8:] or '00'}"))
        except ValueError:
            raise NotADate(text, f"does not fit the date format {quoted(date_format)}") from None
    return Dates(moments)


def _counted(texts: Sequence[str], start: int, a_minute: float) -> Ints:
    counts = np.array([float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts])
    minutes = start + np.floor(counts / a_minute + 1e-4)
    valid = (minutes >= minutes_of(datetime.min)) & (minutes <= minutes_of(datetime.max))
    if not valid.all():
        raise BadTime(texts[int(valid.argmin())], "is no date, counted as the others are. Mend it.")
    return minutes.astype(np.int64)


def _format_of_numbers(texts: Sequence[str]) -> str:
    """What a column of numbers stands for, going by most of them so that a slip is an error."""
    wholes = [text.partition(".")[0] for text in texts]
    [(digits, alike)] = Counter(map(len, wholes)).most_common(1)
    compact = sum(len(whole) == digits and bool(_COMPACT.fullmatch(whole)) for whole in wholes)
    if compact >= len(texts) * {4: 1, 6: 0.9}.get(digits, 0.5):
        return _COMPACT_FORMAT[: digits - 2]
    if digits in _UNIX_BY_DIGITS:
        return _UNIX_BY_DIGITS[digits]
    example = next(text for text, whole in zip(texts, wholes, strict=True) if len(whole) == digits)
    numbers = [whole_number(whole) or 0 for whole in wholes]
    if max(numbers) in _EXCEL_DAYS and min(numbers) > _FIRST_STEPS:
        raise BadTime(
            example, "could be one of Excel's days. Give --date-format excel or --date-format number."
        )
    if digits in (6, 8) and 2 * alike > len(texts) and all(map(_could_be_a_date, wholes)):
        raise BadTime(
            example, "could be a date. Give --date-format, such as %d%m%Y, or --date-format number."
        )
    return "number"


def _could_be_a_date(digits: str) -> bool:
    """Whether its first or second pair could be a month, as in 25122014, 122514 or 141225."""
    padded = digits.zfill(len(digits) + len(digits) % 2)
    return len(padded) in (6, 8) and any("01" <= pair <= "12" for pair in (padded[:2], padded[2:4]))
