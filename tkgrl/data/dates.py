"""Reading dates in their common spellings. dateutil knows those, and is kept from guessing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import cache
from typing import Any, NamedTuple

from dateutil import parser

from tkgrl._utils.errors import UserError, quoted

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_CLOCK = re.compile(r"(?i)(?:T|,?\s+(?:at\s+)?)(\d\d?:\d\d)(?::[0-5]\d(?:[.,]\d+)?)?(\s*[ap]\.?m\b\.?)?")
_ZONE = re.compile(r"(?i)\s*(Z|UTC|GMT)?([+-]\d\d?(?::?\d\d)?)?(?: \([^()]*\))?(?=$| \d{4}$)")
_LAST_OF_THIS_CENTURY, _FIRST_OF_THE_LAST = 49, 70  # Two-digit years. Those between could be of either.


class BadTime(UserError):
    """`text` is no time, or not one in the spelling of the others.

    `alike` has all texts with that fault, if it is theirs alone and not a doubt about the whole column.
    """

    def __init__(self, text: str, cause: str, alike: Sequence[str] = ()) -> None:
        super().__init__(f"the time {quoted(text)} {cause}")
        self.text, self.cause, self.alike = text, cause, alike


def refuse_times(texts: Sequence[str], cause: str) -> None:
    """Raise `BadTime` for all of `texts`, if there are any."""
    if texts:
        raise BadTime(texts[0], cause, texts)


class Dates(NamedTuple):
    moments: list[datetime]  # With any time zone that they state.
    order: str | None = None  # Of day, month and year, if any date depended on it.


class _English(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """dateutil's own century would depend on today's date."""
        if year >= 100 or century_specified:
            return year
        return year + (2000 if year <= _LAST_OF_THIS_CENTURY else 1900)


_ENGLISH = _English()


def naive_utc(moment: datetime) -> datetime:
    """`moment` without a time zone, moved to UTC if it had one."""
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def read_date(text: str) -> datetime:
    """A date that a user typed."""
    try:
        return read_dates([text]).moments[0]
    except BadTime as error:
        raise UserError(f"{quoted(text)} {error.cause.split('. ')[0]}. Write it as YYYY-MM-DD.") from None


def read_dates(texts: Sequence[str], date_format: str | None = None, order: str | None = None) -> Dates:
    """The dates of one column. One date such as 25/12/2014 settles the order of day and month for all.

    If none does, `order` may. A `date_format` of strftime codes need not cover the time of day.
    """
    if date_format is not None:
        return Dates(_formatted(texts, date_format))
    moments = {text: _iso(text) for text in texts}
    # dateutil is slow, so it reads each day and each time of day once, and not each pair.
    parts = {text: _day_and_clock(text) for text, moment in moments.items() if moment is None}
    readings = {day: _readings(day) for day in {day for day, _ in parts.values()}}
    refuse_times([text for text, (day, _) in parts.items() if not readings[day]], "is not a date")
    days, order = _days(readings, {day: text for text, (day, _) in reversed(parts.items())}, order)
    return Dates(
        [moments[text] or datetime.combine(days[parts[text][0]], parts[text][1]) for text in texts], order
    )


def _iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(f"{text[:8]}T{text[8:]}" if len(text) > 8 and text.isdigit() else text)
    except ValueError:
        return None


def _day_and_clock(text: str) -> tuple[str, time]:
    """The day's part of `text`, and its time of day to the minute. Some programs put the year after that."""
    if clock := _CLOCK.search(text):
        zone = _ZONE.search(text, clock.end())
        offset = (zone[2] or (zone[1] and "+00") or "") if zone else ""
        with suppress(ValueError):
            rest = text[clock.end() : zone.start()] + text[zone.end() :] if zone else text[clock.end() :]
            return text[: clock.start()] + rest, _time_of_day(f"{clock[1]}{clock[2] or ''} {offset}")
    return text, time()


@cache
def _time_of_day(text: str) -> time:
    moment = parser.parse(text)
    moment.utcoffset()  # Raises ValueError if it is a day or more.
    return moment.timetz()


def _formatted(texts: Sequence[str], date_format: str) -> list[datetime]:
    @cache
    def read(text: str) -> datetime | None:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, date_format)
        return None

    def moment(text: str) -> datetime | None:
        day, clock = _day_and_clock(text)
        if day != text and (midnight := read(day)):
            return datetime.combine(midnight, clock)
        # A cell that holds a true date, as in a workbook, comes as an ISO stamp whatever its look.
        return read(text) or (_iso(text) if text[10:11] == "T" else None)

    moments = list(map(moment, texts))
    unfit = [text for text, moment in zip(texts, moments, strict=True) if moment is None]
    refuse_times(unfit, f"does not fit the date format {quoted(date_format)}")
    return list(filter(None, moments))


def _readings(day: str) -> dict[str, datetime]:
    """What `day` means under each order in which it is a date."""
    day = re.sub("[年月日]", " ", day)
    numbers = re.findall(r"\d+", day)
    words = re.findall("[A-Za-z]+", day)
    names_month = any(map(_ENGLISH.month, words))
    full_year = any(len(number) == 4 for number in numbers)
    is_month = len(numbers) + names_month == 2 and full_year
    if ":" in day or any(len(number) not in (1, 2, 4) for number in numbers):
        return {}
    readings = {}
    for order in ORDERS:
        with suppress(ValueError, OverflowError):
            first: dict[str, Any] = {"dayfirst": order == "dmy", "yearfirst": order == "ymd"}
            date = parser.parse(day, _ENGLISH, default=datetime(1, 1, 1), ignoretz=True, **first)
            # dateutil takes an order as a mere hint, and fills in whatever is missing.
            stated = [part for part in order if (part, True) not in (("m", names_month), ("d", is_month))]
            values = [{"d": date.day, "m": date.month, "y": date.year}[part] for part in stated]
            fits = [value % 100 for value in values] == [int(number) % 100 for number in numbers]
            if fits and len(numbers[stated.index("y")]) == (4 if full_year else 2) and date.time() == time():
                readings[order] = date
    shows_order = is_month or (names_month and not day[0].isdigit())
    if readings and (shows_order or (full_year and (names_month or "ymd" in readings))):
        return dict.fromkeys(ORDERS, readings.get("mdy") or next(iter(readings.values())))
    return readings


def _days(
    readings: dict[str, dict[str, datetime]], examples: dict[str, str], hint: str | None
) -> tuple[dict[str, datetime], str | None]:
    """What each day of `readings` means, and the order that this took. `examples` has a cell for each."""
    by_order = {order: {d: readings[d][order] for d in examples if order in readings[d]} for order in ORDERS}
    best = max(ORDERS, key=lambda order: len(by_order[order]))
    mend = "Mend it, or give its spelling with --date-format, such as %d/%m/%Y."
    for day in sorted(examples.keys() - by_order[best].keys()):
        raise BadTime(examples[day], f"has its day and month in another order than most dates here. {mend}")
    if all(days == by_order[best] for days in by_order.values()):
        orders = []
    else:
        orders = _believable({o: days for o, days in by_order.items() if len(days) == len(examples)}, hint)
    days = by_order[orders[0] if orders else best]
    for day, example in reversed(examples.items()):
        if len(rivals := sorted({by_order[order][day]: order for order in reversed(orders)}.values())) > 1:
            meanings = " or ".join(ORDERS[order] for order in rivals)
            flags = " or ".join(f"--date-format {quoted(_format_of(day, order))}" for order in rivals)
            raise BadTime(example, f"could be {meanings}. Say which, with {flags}.")
        if _LAST_OF_THIS_CENTURY < days[day].year % 100 < _FIRST_OF_THE_LAST and not re.search(r"\d{4}", day):
            raise BadTime(example, f"has a two-digit year that could be of either century. {mend}")
    return days, orders[0] if orders else None


def _believable(by_order: dict[str, dict[str, datetime]], hint: str | None) -> list[str]:
    """Nearly any 25/12/14 can also be read year first, which counts only if it brings the dates closer."""
    if hint in by_order:
        return [str(hint)]
    spans = {order: max(days.values()) - min(days.values()) for order, days in by_order.items()}
    rivals = [span for order, span in spans.items() if order != "ymd"]
    return [order for order in spans if order != "ymd" or all(spans[order] < span for span in rivals)]


def _format_of(day: str, order: str) -> str:
    """The strftime codes that read `day` in `order`."""
    fields = iter(order)

    def code(match: re.Match[str]) -> str:
        field = next(fields, "d")
        return "%b" if match[0].isalpha() else "%Y" if len(match[0]) == 4 else f"%{field}"

    return re.sub("[0-9]+|[A-Za-z]+", code, day)
