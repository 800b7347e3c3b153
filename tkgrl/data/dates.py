"""Reading dates in their common spellings, without guessing between day and month."""

from collections.abc import Sequence
from datetime import UTC, datetime

from tkgrl.errors import UserError, quoted

_CLOCKS = ("", " %H:%M", " %H:%M:%S")
_CLEAR_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m"),
    *("%d %B %Y", "%d %b %Y", "%d-%b-%Y", "%B %d, %Y", "%b %d, %Y", "%B %d %Y", "%b %d %Y"),
)
_DAY_FIRST = ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y")
_MONTH_FIRST = ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y")


class NotADate(UserError):
    """`text` is not a date in any known spelling."""

    def __init__(self, text: str) -> None:
        super().__init__(f"{quoted(text)} is not a date. Write it as YYYY-MM-DD.")
        self.text = text


def naive_utc(moment: datetime) -> datetime:
    """`moment` without a time zone, moved to UTC if it had one."""
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _read(text: str, days: Sequence[str]) -> datetime | None:
    for clock in _CLOCKS:
        for day in days:
            try:
                return datetime.strptime(text, day + clock)
            except ValueError:
                continue
    return None


def _read_clear(text: str) -> datetime | None:
    try:
        return naive_utc(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        return _read(text, _CLEAR_DAYS)


def parse_dates(texts: Sequence[str]) -> list[datetime]:
    """The dates of one column. One date such as 25/12/2014 settles the order of day and month for all."""
    dates = {text: date for text in texts if (date := _read_clear(text))}
    unclear = [text for text in texts if text not in dates]
    day_first, month_first = (
        {text: date for text in unclear if (date := _read(text, days))} for days in (_DAY_FIRST, _MONTH_FIRST)
    )
    dates |= day_first if len(day_first) >= len(month_first) else month_first
    for text in unclear:
        if text not in dates:
            raise NotADate(text)
    if len(day_first) == len(month_first) and day_first != month_first:
        example = next(text for text in unclear if day_first[text] != month_first[text])
        raise UserError(f"{quoted(example)} could be day first or month first. Write dates as YYYY-MM-DD.")
    return [dates[text] for text in texts]
