"""What the texts of a time column mean."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from itertools import compress, filterfalse

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.dates import ORDERS, BadTime, Dates, read_dates, refuse_times
from tkgrl.data.timeline import DAY, NUMBER, Time, local_days, minutes_of, moment_of, scaled, whole_number

# NumPy reads these at once, which counts where each row has a time of its own.
_PLAIN_STAMP = re.compile(r"[1-9][0-9]{3}-[0-9-]{5}(?:[ T][0-9:]{5,8}(?:\.[0-9]{1,9})?)?")
TIME_START = re.compile(
    r"(?i)\W*+((mon|tue|wed|thu|fri|sat|sun|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*+\W*+)*+\d"
)
_MASKED = re.compile(r"(?i)0*([1-9][0-9]{0,3})-(?:(0[1-9]|1[0-2])|[#x?]{2})-[#x?]{2}")
_SEASON = re.compile("([12][0-9]{3})[/\u2013-]([0-9]{2}|[0-9]{4})")
_COMPACT = re.compile(r"[12][0-9]{3}((0[1-9]|1[0-2])([0-3][0-9]([0-2][0-9]([0-5][0-9]){0,2})?)?)?(\.0*)?")
_COMPACT_FORMAT = "%Y%m%d%H%M%S"
_UNIX = {"%s": 60, "unix-ms": 60e3, "unix-us": 60e6, "unix-ns": 60e9}  # How many make a minute.
_UNIX_BY_DIGITS = {9: "%s", 10: "%s", 12: "unix-ms", 13: "unix-ms", 16: "unix-us", 19: "unix-ns"}
_EXCEL_DAYS = range(30_000, 55_000)  # 1982 to 2050.
_FIRST_STEPS = 60  # Numbered steps start low, and days do not.
_LEAST_CLOCK_SPAN = 1_000  # Numbers that span less are told apart by their fractions.


@dataclass(frozen=True)
class Times:
    """Minutes since 1970 if `dated`, else numbers times 10 ** `decimals`, and how they were read."""

    values: Ints
    dated: bool
    date_format: str | None = None
    order: str | None = None
    in_utc: bool = False
    unit: str | None = None  # The finest that all of them state, if some are masked.
    remark: str = ""
    decimals: int = 0

    def moment(self, place: int) -> Time:
        """One of them, as a user would ask for it."""
        value = int(self.values[place])
        return moment_of(value) if self.dated else str(value / 10**self.decimals) if self.decimals else value

    def describe(self, texts: Sequence[str]) -> str:
        """How they were read from `texts`, shown by the earliest."""
        text = texts[int(self.values.argmin())]
        value = self.values.min()
        if not self.dated:
            return f"times are plain numbers, not dates{self.remark} (--date-format)"
        moment = str(np.datetime64(int(value), "m")).removesuffix("T00:00")
        order = f", {ORDERS[self.order]}" if self.order else ""
        zone = ", and times with a zone are moved to UTC" if self.in_utc else ""
        return f"{quoted(text)} is read as {moment}{order}{zone}{self.remark} (--date-format)"


def read_times(
    texts: Sequence[str],
    date_format: str | None = None,
    order: str | None = None,
    utc: bool | None = None,
    decimals: int | None = None,
) -> Times:
    """The times of one column. `order` settles day against month, if no date does.

    Times with a zone move to UTC if `utc`. Left open, they do unless all are midnights, and so mere days.
    Plain numbers keep so many `decimals`, or as many as tell them apart.
    """
    if date_format is None:
        if not (others := list(filterfalse(_PLAIN_STAMP.fullmatch, texts))):
            with suppress(ValueError):  # Which date is none is found below.
                stamps = np.array(texts, dtype="datetime64[us]")
                return Times(stamps.astype("datetime64[m]").astype(np.int64), True)
        refuse_times(list(filterfalse(TIME_START.match, others)), "is no date or number")
        if years := _first_years(texts):
            return replace(read_times(years, "%Y"), date_format=None, remark=", the season's first year")
        if 2 * sum(bool(NUMBER.fullmatch(text)) for text in texts[:1000]) > len(texts[:1000]):
            date_format = _format_of_numbers(texts)
    if date_format == "number":
        return _numbers(texts, decimals)
    if date_format == "excel":
        return Times(_counted(texts, minutes_of(datetime(1899, 12, 30)), 1 / DAY), True, date_format)
    if date_format in _UNIX:
        return in_own_zone(Times(_counted(texts, 0, _UNIX[date_format]), True, date_format), utc)
    if date_format is not None and not re.search("%[YyGcx]", date_format):
        words = ", ".join([*_UNIX, "excel", "number"])
        raise UserError(f"--date-format takes strftime codes with a year, such as %d/%m/%Y, or: {words}.")
    return _dates(texts, date_format, order, utc)


def in_own_zone(instants: Times, utc: bool | None) -> Times:
    """`instants`, which are in UTC since their zone was not stored, as days if they are local midnights."""
    minutes = instants.values
    clocks = set(np.unique(instants.values % DAY).tolist())
    days = None if utc else local_days(minutes)
    # A few newer times cannot show a pattern, but then the earlier ones have. Noon is no zone's midnight.
    if days is None and not utc and len(clocks) == 1 + (utc is False and len(clocks) == 2):
        is_midnight = not min(clocks) % 15 and min(clocks) not in (0, DAY // 2)
        days = (minutes + DAY // 2) // DAY * DAY if is_midnight or utc is False else None
    if days is None:
        return replace(instants, in_utc=True)
    return replace(instants, values=days, remark=", since the times are the midnights of another zone")


def _dates(texts: Sequence[str], date_format: str | None, order: str | None, utc: bool | None) -> Times:
    masked = {} if date_format else {text: match for text in texts if (match := _MASKED.fullmatch(text))}
    unmasked = {text: f"{match[1]:0>4}-{match[2] or '01'}-01" for text, match in masked.items()}
    if date_format is not None and _COMPACT_FORMAT.startswith(date_format):
        moments, order = _compact(texts, date_format)
    else:
        moments, order = read_dates([unmasked.get(text, text) for text in texts], date_format, order)
    values = np.array([minutes_of(moment.replace(tzinfo=None)) for moment in moments], dtype=np.int64)
    in_utc = any(moment.tzinfo for moment in moments) and (
        any(moment.time() != time() for moment in moments) if utc is None else utc
    )
    if in_utc:
        values -= [(moment.utcoffset() or timedelta()) // timedelta(minutes=1) for moment in moments]
        refuse_times(list(compress(texts, ~_on_the_calendar(values))), "is not a date")
    unit = ("month" if all(match[2] for match in masked.values()) else "year") if masked else None
    remark = f", and a masked date as the start of its {unit}" if masked else ""
    return Times(values, True, date_format, order, in_utc, unit, remark)


def _first_years(texts: Sequence[str]) -> list[str] | None:
    """Those of seasons such as 2001/02, if that is what `texts` are. Some may be whole years."""
    seasons = [_SEASON.fullmatch(text) for text in texts if len(text) != 4 and "/" not in text[:4]]
    if not all(season and str(int(season[1]) + 1).endswith(season[2]) for season in seasons):
        return None
    second_years = {int(season[2]) for season in seasons if season}
    could_be_a_month = len(second_years) == 1 and 1 <= min(second_years) <= 12
    if not second_years or could_be_a_month or not all(text[:4].isdigit() for text in texts):
        return None
    return [text[:4] for text in texts]


def _numbers(texts: Sequence[str], decimals: int | None) -> Times:
    """A long clock's fractions are dropped, and a short one's are kept. A rare fraction is a slip."""
    numbers = list(map(whole_number, texts))
    others = [text for text, number in zip(texts, numbers, strict=True) if number is None]
    if not others and not decimals:
        return Times(np.array(numbers, dtype=np.int64), False, "number")
    refuse_times([t for t in others if not NUMBER.fullmatch(t) or abs(float(t)) >= 1e18], "is no number")
    if not decimals and (len(others) < 0.1 * len(texts) or (len(others) == 1 and len(texts) > 2)):
        refuse_times(others, "is not a whole number, as the others are")
    values = np.array(texts, dtype=float)
    if decimals is None and (span := np.ptp(values)) < _LEAST_CLOCK_SPAN:
        most = 6 - math.ceil(math.log10(max(span, 1e-3, np.abs(values).max() / 1e9)))  # A million steps.
        decimals = next((places for places in range(most) if (values.round(places) == values).all()), most)
    decimals = max(decimals or 0, 0)
    remark = f", to {decimals} decimal(s)" if decimals else ", and their fractions are dropped"
    return Times(scaled(values, decimals), False, "number", remark=remark, decimals=decimals)


def _compact(texts: Sequence[str], date_format: str) -> Dates:
    """Digits alone, from the year on. strptime would read 2014218, which has lost one, without a word."""
    digits = len(date_format) + 2
    moments = []
    unfit = []
    for text in texts:
        stamp = text[:10].replace("-", "")[:digits] if text[10:11] == "T" else re.sub(r"\.0+$", "", text)
        try:
            if len(stamp) != digits:
                raise ValueError(stamp)
            moments.append(datetime.fromisoformat(f"{(stamp + '0101')[:8]}T{stamp[8:] or '00'}"))
        except ValueError:
            unfit.append(text)
    refuse_times(unfit, f"does not fit the date format {quoted(date_format)}")
    return Dates(moments)


def _counted(texts: Sequence[str], start: int, a_minute: float) -> Ints:
    counts = np.array([float(text) if NUMBER.fullmatch(text) else np.nan for text in texts])
    minutes = start + np.floor(counts / a_minute + 1e-4)
    refuse_times(list(compress(texts, ~_on_the_calendar(minutes))), "is no date, counted as the others are")
    return minutes.astype(np.int64)


def _on_the_calendar(minutes: np.ndarray) -> np.ndarray:
    return (minutes >= minutes_of(datetime.min)) & (minutes <= minutes_of(datetime.max))


def _format_of_numbers(texts: Sequence[str]) -> str:
    """What a column of numbers stands for, going by most of them so that a slip is an error."""
    wholes = [text.partition(".")[0] for text in texts]
    [(digits, alike)] = Counter(map(len, wholes)).most_common(1)
    usual = [text for text, whole in zip(texts, wholes, strict=True) if len(whole) == digits]
    if sum(bool(_COMPACT.fullmatch(text)) for text in usual) >= len(texts) * {4: 1, 6: 0.9}.get(digits, 0.5):
        return _COMPACT_FORMAT[: digits - 2]
    if digits in _UNIX_BY_DIGITS:
        return _UNIX_BY_DIGITS[digits]
    numbers = [whole_number(whole) or 0 for whole in wholes]
    if max(numbers) in _EXCEL_DAYS and min(numbers) > _FIRST_STEPS:
        raise BadTime(
            usual[0], "could be one of Excel's days. Give --date-format excel or --date-format number."
        )
    if digits in (6, 8) and 2 * alike > len(texts) and all(map(_could_be_a_date, wholes)):
        raise BadTime(
            usual[0], "could be a date. Give --date-format, such as %d%m%Y, or --date-format number."
        )
    return "number"


def _could_be_a_date(digits: str) -> bool:
    """Whether its first or second pair could be a month, as in 25122014, 122514 or 141225."""
    padded = digits.zfill(len(digits) + len(digits) % 2)
    return len(padded) in (6, 8) and any("01" <= pair <= "12" for pair in (padded[:2], padded[2:4]))
