"""Reading dates in their common spellings, without guessing between day and month."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, timezone
from functools import cache
from typing import NamedTuple

from tkgrl.core.errors import UserError, quoted

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_FILLERS = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=[0-9])(st|nd|rd|th)\b|\bof\b")
_SEPARATORS = re.compile(r"[\s./,年月日-]+")
_CLOCK = re.compile(
    r"(?:,?\s+(?:at\s+)?|T)([0-9]{1,2}):([0-5][0-9])(?::[0-5][0-9](?:[.,][0-9]+)?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(Z|UTC|GMT)?(?:([+-])([01][0-9]):?([0-5][0-9])?)?$",
    re.IGNORECASE,
)
ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_LAST_OF_THIS_CENTURY, _FIRST_OF_THE_LAST = 49, 70  # Two-digit years. Those between could be of either.


class NotADate(UserError):
    """`text` is not a date, or not one in the spelling of the others.

    `alike` has all texts with that fault, if leaving them out would leave the others' meaning sure.
    """

    def __init__(self, text: str, cause: str = "is not a date", alike: Sequence[str] = ()) -> None:
        super().__init__(f"{quoted(text)} {cause}. Write it as YYYY-MM-DD.")
        self.text, self.cause, self.alike = text, cause, alike


def refuse_dates(texts: Sequence[str], date_format: str | None = None) -> None:
    """Raise `NotADate` for all of `texts`, if there are any."""
    if texts:
        cause = f"does not fit the date format {quoted(date_format)}" if date_format else "is not a date"
        raise NotADate(texts[0], cause, texts)


class UnclearDate(NotADate):
    """`text` is a different date under each of the strftime `formats`, and no other date settles it."""

    def __init__(self, text: str, day: str, orders: Sequence[str]) -> None:
        super().__init__(text, "could be " + " or ".join(ORDERS[order] for order in orders))
        self.formats = [_format_of(day, order) for order in orders]


class Dates(NamedTuple):
    moments: list[datetime]  # Without time zones.
    order: str | None = None  # Of day, month and year, if any date depended on it.
    in_utc: bool = False  # Whether any was moved from its own time zone.


def naive_utc(moment: datetime) -> datetime:
    """`moment` without a time zone, moved to UTC if it had one."""
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def parse_dates(texts: Sequence[str]) -> list[datetime]:
    """The moments of `read_dates`."""
    return read_dates(texts).moments


def read_dates(texts: Sequence[str], date_format: str | None = None, order: str | None = None) -> Dates:
    """The dates of one column. One date such as 25/12/2014 settles the order of day and month for all.

    If none does, `order` may. A `date_format` of strftime codes need not cover the time of day.
    """
    read = list(map(_iso, texts)) if date_format is None else _formatted(texts, date_format)
    others = {row: _without_clock(texts[row]) for row, moment in enumerate(read) if moment is None}
    spellings = defaultdict[str, list[str]](list)
    for row, (day, _) in others.items():
        spellings[day].append(texts[row])
    days, order = _days(spellings, order)
    moments = [
        moment or datetime.combine(days[others[row][0]], others[row][1]) for row, moment in enumerate(read)
    ]
    if not any(moment.tzinfo for moment in moments):
        return Dates(moments, order)
    if all(moment.time() == time() for moment in moments):  # Days, written as local midnights.
        return Dates([moment.replace(tzinfo=None) for moment in moments], order)
    for row, moment in enumerate(moments):
        try:
            moments[row] = naive_utc(moment)
        except OverflowError:
            refuse_dates([texts[row]])
    return Dates(moments, order, in_utc=True)


def _iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(f"{text[:8]}T{text[8:]}" if len(text) > 8 and text.isdigit() else text)
    except ValueError:
        return None


def _without_clock(text: str) -> tuple[str, time]:
    """The day's part of `text`, and its time of day to the minute."""
    match = _CLOCK.search(text)
    if match is None or int(match[1]) > (12 if match[3] else 23):
        return text, time()
    hour, minute, half, utc, sign, hours, minutes = match.groups()
    zone = UTC if utc else None
    if sign:
        zone = timezone(int(f"{sign}1") * timedelta(hours=int(hours), minutes=int(minutes or 0)))
    hour = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
    return text[: match.start()], time(hour, int(minute), tzinfo=zone)


def _formatted(texts: Sequence[str], date_format: str) -> list[datetime | None]:
    @cache
    def read(text: str) -> datetime | None:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, date_format)
        return None

    def moment(text: str) -> datetime | None:
        day, clock = _without_clock(text)
        if day != text and (midnight := read(day)):
            return datetime.combine(midnight, clock)
        # A cell that holds a true date, as in a workbook, comes as an ISO stamp whatever its look.
        return read(text) or (_iso(text) if text[10:11] == "T" else None)

    moments = list(map(moment, texts))
    refuse_dates([text for text, found in zip(texts, moments, strict=True) if found is None], date_format)
    return moments


def _parts(day: str) -> list[str]:
    return [part for part in _SEPARATORS.split(_FILLERS.sub("", day.lower())) if part]


def _reading(parts: list[str], order: str) -> datetime | None:
    """The day that `parts` spell. `order` decides only what their own look leaves open."""
    if len(parts) == 2 and any(len(part) == 4 and part.isdigit() for part in parts):  # A whole month.
        parts, order = ([*parts, "1"], "ymd") if parts[0][2:].isdigit() else (["1", *parts], "dmy")
    if len(parts) != 3:
        return None
    if parts[0] in _MONTHS:
        order = "mdy"
    elif len(parts[0]) == 4:
        order = "ymd"
    elif parts[1] in _MONTHS and (order == "mdy" or len(parts[2]) == 4):
        order = "dmy"
    day, month, year = (parts[order.index(field)] for field in "dmy")
    if len(day) > 2 or len(year) not in (2, 4):
        return None
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) <= _LAST_OF_THIS_CENTURY else 1900
        return datetime(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except (ValueError, OverflowError):
        return None


def _days(texts: dict[str, list[str]], hint: str | None) -> tuple[dict[str, datetime], str | None]:
    """What each key of `texts` means, and the order that this took. The values are for messages."""
    parts = {day: _parts(day) for day in texts}
    readings = {
        order: {day: date for day in parts if (date := _reading(parts[day], order))} for order in ORDERS
    }
    best = max(ORDERS, key=lambda order: len(readings[order]))
    refuse_dates(
        [text for day in parts if not any(day in r for r in readings.values()) for text in texts[day]]
    )
    for day in parts:
        if day not in readings[best]:
            raise NotADate(texts[day][0], "has its day and month in another order than most dates here")
    if all(reading == readings[best] for reading in readings.values()):
        fitting = []
    else:
        fitting = _fitting_orders({o: days for o, days in readings.items() if len(days) == len(parts)}, hint)
    days = readings[fitting[0] if fitting else best]
    for day in parts:
        if len({readings[order][day] for order in fitting}) > 1:
            distinct = {readings[order][day]: order for order in reversed(fitting)}.values()
            raise UnclearDate(texts[day][0], day, sorted(distinct))
        unclear_century = _LAST_OF_THIS_CENTURY < days[day].year % 100 < _FIRST_OF_THE_LAST
        if unclear_century and str(days[day].year).zfill(4) not in parts[day]:
            raise NotADate(texts[day][0], "has a two-digit year that could be of either century")
    return days, fitting[0] if fitting else None


def _fitting_orders(readings: dict[str, dict[str, datetime]], hint: str | None) -> list[str]:
    """Those orders of `readings` that are believable. Nearly any 25/12/14 can also be read year first."""
    if hint in readings:
        return [str(hint)]
    spans = {order: max(days.values()) - min(days.values()) for order, days in readings.items()}
    rivals = [span for order, span in spans.items() if order != "ymd"]
    return [order for order in spans if order != "ymd" or all(spans[order] < span for span in rivals)]


def _format_of(day: str, order: str) -> str:
    """The strftime codes that read `day` in `order`."""
    fields = iter(order)

    def code(match: re.Match[str]) -> str:
        field = next(fields, "d")
        return "%b" if match[0].isalpha() else "%Y" if len(match[0]) == 4 else f"%{field}"

    return re.sub("[0-9]+|[A-Za-z]+", code, day)
