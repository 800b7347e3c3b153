"""What the texts of a time column mean, and the timeline that they make."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import compress, filterfalse

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError, quoted
from tkgrl.data.dates import ORDERS, Dates, NotADate, UnclearDate, read_dates, refuse_dates
from tkgrl.data.record import TableRecord
from tkgrl.data.timeline import Timeline, local_days, minutes_of, whole_number

_NUMBER = re.compile(r"[+-]?[0-9]{1,19}(\.[0-9]*)?")
# NumPy reads these at once, which counts where each row has a time of its own.
_PLAIN_STAMP = re.compile(r"[1-9][0-9]{3}-[0-9-]{5}(?:[ T][0-9:]{5,8}(?:\.[0-9]{1,9})?)?")
TIME_START = re.compile(
    r"(?i)\W*+((mon|tue|wed|thu|fri|sat|sun|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*+\W*+)*+\d"
)
_MASKED = re.compile(r"(?i)0*([1-9][0-9]{0,3})-(?:(0[1-9]|1[0-2])|[#x?]{2})-[#x?]{2}")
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
_LEAST_CLOCK_SPAN = 1_000  # Numbers with fractions that span less may be days or years.


class BadTime(UserError):
    """The message says what is wrong with `text`, and which flag settles it.

    `alike` has all texts with that fault, if it is theirs alone and not a doubt about the column.
    """

    def __init__(self, text: str, cause: str, alike: Sequence[str] = ()) -> None:
        super().__init__(f"the time {quoted(text)} {cause}")
        self.text, self.cause, self.alike = text, cause, alike


@dataclass(frozen=True)
class Times:
    """Minutes since 1970 if `dated`, else plain numbers. `date_format` and `order` say how they were read."""

    values: Ints
    dated: bool
    date_format: str | None = None
    order: str | None = None
    in_utc: bool = False
    unit: str | None = None  # The finest that all of them state, if some are masked.
    remark: str = ""

    def timeline(self, unit: str | None) -> Timeline:
        """In steps of `unit`. By default the largest that separates the times, or days if those are many."""
        if not self.dated:
            if unit is not None:
                raise UserError(
                    "The times are plain numbers, so --time-unit does not apply. "
                    "If they are dates, give --date-format."
                )
            return Timeline.of_numbers(self.values.tolist())
        timeline = Timeline.of_minutes(self.values, unit := unit or self.unit)
        for coarser in ("hour", "day") if unit is None else ():
            fine = timeline.unit in ("minute", "hour") and timeline.unit != coarser
            if fine and timeline.steps(self.values).max() >= _MOST_FINE_STEPS:
                timeline = Timeline.of_minutes(self.values, coarser)
        return timeline

    def describe(self, texts: Sequence[str], example: int) -> str:
        """How they were read from `texts`, shown by one."""
        if not self.dated:
            return f"times are plain numbers, not dates{self.remark} (--date-format)"
        moment = str(np.datetime64(int(self.values[example]), "m")).removesuffix("T00:00")
        order = f", {ORDERS[self.order]}" if self.order else ""
        zone = ", and times with a zone are moved to UTC" if self.in_utc else ""
        return f"{quoted(texts[example])} is read as {moment}{order}{zone}{self.remark} (--date-format)"


def read_times(texts: Sequence[str], date_format: str | None = None, order: str | None = None) -> Times:
    """The times of one column. `order` settles day against month, if no date does."""
    if date_format is None:
        others = list(filterfalse(_PLAIN_STAMP.fullmatch, texts))
        if not others:
            with suppress(ValueError):  # Which date is none is found below.
                stamps = np.array(texts, dtype="datetime64[us]")
                return Times(stamps.astype("datetime64[m]").astype(np.int64), True)
        _refuse(list(filterfalse(TIME_START.match, others)), "is no date or number")
        if 2 * sum(bool(_NUMBER.fullmatch(text)) for text in texts[:1000]) > len(texts[:1000]):
            date_format = _format_of_numbers(texts)
    if date_format == "number":
        return _numbers(texts)
    if date_format in _COUNTS:
        minutes = _counted(texts, *_COUNTS[date_format])
        if (days := local_days(minutes)) is None or date_format == "excel":
            return Times(minutes, True, date_format)
        return Times(days, True, date_format, remark=", since the times are local days under daylight saving")
    if date_format is not None and not re.search("%[YyGcx]", date_format):
        words = ", ".join([*_COUNTS, "number"])
        raise UserError(f"--date-format takes strftime codes with a year, such as %d/%m/%Y, or: {words}.")
    masked = {} if date_format else {text: found for text in texts if (found := _MASKED.fullmatch(text))}
    whole = {text: f"{found[1]:0>4}-{found[2] or '01'}-01" for text, found in masked.items()}
    dates = _dates([whole.get(text, text) for text in texts], date_format, order)
    values = np.fromiter(map(minutes_of, dates.moments), dtype=np.int64, count=len(texts))
    unit = ("month" if all(found[2] for found in masked.values()) else "year") if masked else None
    remark = f", and a masked date as the start of its {unit}" if masked else ""
    return Times(values, True, date_format, dates.order, dates.in_utc, unit, remark)


def times_as_before(texts: Sequence[str], date_format: str | None, earlier: TableRecord | None) -> Times:
    """`read_times`, by the format of the `earlier` table if none is given and that one fits."""
    formats = [earlier.date_format, None] if date_format is None and earlier else [date_format]
    errors = []
    for each in dict.fromkeys(formats):
        try:
            return read_times(texts, each, earlier.date_order if earlier else None)
        except BadTime as error:
            errors.append(error)
    raise errors[0] if 0 < 2 * len(errors[0].alike) < len(texts) else errors[-1]


def could_be_times(texts: Sequence[str]) -> bool:
    """Whether a column without a name could be no weight or id: it holds dates, or numbers in order."""
    if not all(map(_NUMBER.fullmatch, texts)):
        return True
    gaps = np.diff(numbers := np.array(texts, dtype=float))
    in_order = ((gaps >= 0).all() or (gaps <= 0).all()) and gaps.any()
    with suppress(BadTime):
        return bool(in_order or (numbers.min() > 1000 and read_times(texts).dated))
    return True


def _refuse(texts: Sequence[str], cause: str) -> None:
    if texts:
        raise BadTime(texts[0], cause, texts)


def _numbers(texts: Sequence[str]) -> Times:
    """Whole numbers. A clock's fractions are dropped, but a lone fraction is a slip."""
    numbers = list(map(whole_number, texts))
    others = [text for text, number in zip(texts, numbers, strict=True) if number is None]
    _refuse(
        [text for text in others if not _NUMBER.fullmatch(text) or abs(float(text)) >= 1e18], "is no number"
    )
    if not others:
        return Times(np.array(numbers, dtype=np.int64), False, "number")
    values = np.floor(np.array(texts, dtype=float)).astype(np.int64)
    if len(others) < 0.1 * len(texts):
        _refuse(others, "is not a whole number")
    if np.ptp(values) < _LEAST_CLOCK_SPAN:
        raise BadTime(others[0], "is not a whole number. Mend it, or give --date-format.")
    return Times(values, False, "number", remark=", and their fractions are dropped")


def _dates(texts: Sequence[str], date_format: str | None, order: str | None) -> Dates:
    try:
        if date_format is not None and _COMPACT_FORMAT.startswith(date_format):
            return _compact(texts, date_format)
        return read_dates(texts, date_format, order)
    except UnclearDate as error:
        flags = " or ".join(f"--date-format {quoted(codes)}" for codes in error.formats)
        raise BadTime(error.text, f"{error.cause}. Say which, with {flags}.") from None
    except NotADate as error:
        remedy = (
            "" if error.alike else ". Mend it, or give its spelling with --date-format, such as %d/%m/%Y."
        )
        raise BadTime(error.text, error.cause + remedy, error.alike) from None


def _compact(texts: Sequence[str], date_format: str) -> Dates:
    """Digits alone, from the year on. strptime would read 2014218, which has lost one, without a word."""
    digits, moments, unfit = len(date_format) + 2, [], []
    for text in texts:
        stamp = text[:10].replace("-", "")[:digits] if text[10:11] == "T" else re.sub(r"\.0+$", "", text)
        try:
            if len(stamp) != digits:
                raise ValueError(stamp)
            moments.append(datetime.fromisoformat(f"{(stamp + '0101')[:8]}T{stamp[8:] or '00'}"))
        except ValueError:
            unfit.append(text)
    refuse_dates(unfit, date_format)
    return Dates(moments)


def _counted(texts: Sequence[str], start: int, a_minute: float) -> Ints:
    counts = np.array([float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts])
    minutes = start + np.floor(counts / a_minute + 1e-4)
    valid = (minutes >= minutes_of(datetime.min)) & (minutes <= minutes_of(datetime.max))
    _refuse(list(compress(texts, ~valid)), "is no date, counted as the others are")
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
