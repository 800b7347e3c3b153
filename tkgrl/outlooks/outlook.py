"""Outlooks and briefs as users get them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tkgrl.forecasts.evidence import EvidencePath, Fact, Terms, plain_data
from tkgrl.outlooks.totals.results import Totals
from tkgrl.reports.notebooks import Displayed, frame
from tkgrl.reports.outlook_text import outlook_columns, outlook_rows, outlook_text


@dataclass(frozen=True)
class Event:
    """Something that may happen in a window.

    Attributes:
        subject: Who would act.
        relation: The kind of event.
        object: Towards whom.
        chance: That it happens at least once.
        expected: How many rows it should have in the window, on average.
        base_rate: In what share of up to 52 earlier windows of this length it happened.
        first_time: Whether it has never happened.
        last_time: When it last did, if it has.
        paths: The likeliest, if any were asked for. With the `remainder` they add up to `expected`.
        remainder: The weight of the paths that are not listed.
        before: Among `Changes`, its chance in the earlier outlook.
        new_rows: There too, up to three facts between its two ends since then, its own first.
    """

    subject: str
    relation: str
    object: str
    chance: float
    expected: float
    base_rate: float
    first_time: bool
    last_time: str | int | None = None
    paths: list[EvidencePath] | None = None
    remainder: float | None = None
    before: float | None = None
    new_rows: list[Fact] | None = None


@dataclass(frozen=True)
class Changes:
    """How an outlook differs from the one for a window as long, as that stood at an earlier time.

    Attributes:
        since: That time.
        risers: The events whose chance has risen most, by two points or more. Each is an `Event`.
        fallers: Those whose chance has fallen most.
        entries: Those that are among the likeliest now, and were not then.
    """

    since: str | int
    risers: list[Event]
    fallers: list[Event]
    entries: list[Event]


@dataclass(frozen=True)
class Outlook(Displayed):
    """The likeliest events of a window. Printing it gives the command's text.

    Attributes:
        time: The window's first step.
        until: Its last.
        within: How many steps it has.
        length: The same in words.
        step: How long a step is, in words.
        known_until: The time of the latest fact that it could use.
        cautions: Reasons to trust it less.
        events: The likeliest first, each an `Event`.
        verdict: How such chances did in earlier windows, in a line or two.
        scorecard: The figures behind that, or None if the history is too short.
        each: If there is a list for each subject, relation or object, which. The lists follow one another.
        changes: The `Changes` since an earlier time, if one was given.
        terms: As in a `Forecast`.
    """

    time: str | int
    until: str | int
    within: int
    length: str
    step: str
    known_until: str | int
    cautions: tuple[str, ...]
    events: list[Event]
    verdict: str = ""
    scorecard: dict[str, Any] | None = None
    each: str | None = None
    changes: Changes | None = None
    terms: Terms = field(default_factory=Terms, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        return plain_data(self) | {"cautions": list(self.cautions)}

    def to_html(self) -> str:
        """Its events as one page that works offline."""
        from tkgrl.reports.page import outlook_page  # jinja2 is slow to load.

        return outlook_page(self)

    def to_frame(self) -> Any:
        """A pandas data frame with the rows of `--format csv`: one for each event, or for each path."""
        return frame(outlook_columns(self), outlook_rows(self))

    def __str__(self) -> str:
        return outlook_text(self)


@dataclass(frozen=True)
class Brief(Displayed):
    """What is likely in one window, and what has changed, to hand on as one page.

    Attributes:
        likeliest: The `Outlook` of the likeliest events.
        rising: That of the events most above their base rate, among the likeliest that have happened before.
        first_time: That of the likeliest events that never have.
        falling: That of the usual events whose chance is most below their base rate, and at most half of it.
        totals: The `Totals` of the window, or None if the history is shorter than that.
        narrowed_to: The names that the events were limited to, by `subject`, `relation` and `object`.
    """

    likeliest: Outlook
    rising: Outlook
    first_time: Outlook
    falling: Outlook
    totals: Totals | None
    narrowed_to: dict[str, list[str]]
    _backtest: Callable[[], dict[str, Any] | None] = field(repr=False, compare=False)

    @cached_property
    def backtest(self) -> dict[str, Any] | None:
        """What `backtest_outlook` returns, or None if the test period is shorter than the window."""
        return self._backtest()

    def to_html(self) -> str:
        """One page that works offline."""
        from tkgrl.reports.page import brief_page  # jinja2 is slow to load.

        return brief_page(self)

    def __str__(self) -> str:
        return outlook_text(self.likeliest)
