"""Totals as users get them."""

from dataclasses import asdict, dataclass
from typing import Any

from tkgrl.reports.notebooks import Displayed, frame
from tkgrl.reports.totals_text import totals_columns, totals_rows, totals_text


@dataclass(frozen=True)
class Estimate:
    """A number that is not known yet.

    Attributes:
        mean: What it would be on average. Means add up across groups.
        median: It is as likely to be above this as below.
        low: With `high`, it bounds an 80% interval.
        high: The upper bound.
        usual: Its median in the latest windows.
        history: What it was in each of up to 12 windows before, oldest first.
        before: Its mean in the outlook as that stood at `since`, if one was asked for and had this group.
    """

    mean: float
    median: float
    low: float
    high: float
    usual: float
    history: list[float]
    before: float | None = None


@dataclass(frozen=True)
class Total:
    """What one group may have in a window.

    Attributes:
        group: Its text in each of the columns that were grouped by.
        chance: That it has any event.
        events: An `Estimate` of its number of rows.
        sum: One of the amount, if a column is summed.
        level: `above` or `below`, if its usual level lies outside the interval, and else `usual`.
        made_of: Its commonest recent events: `subject`, `relation`, `object` and their part of the `mean`.
        new_rows: Its rows from `since` on, if that was given.
    """

    group: dict[str, str]
    chance: float
    events: Estimate
    sum: Estimate | None
    level: str
    made_of: list[dict[str, Any]]
    new_rows: int | None = None

    @property
    def main(self) -> Estimate:
        """The `sum` if there is one, and else the `events`. The order and the `level` go by it."""
        return self.sum or self.events


@dataclass(frozen=True)
class Totals(Displayed):
    """How many events, and how much of an amount, each group may have. Printing it gives the command's text.

    Attributes:
        time: The window's first step.
        until: Its last.
        within: How many steps it has.
        length: The same in words.
        known_until: The time of the latest step that it could use.
        by: The columns that were grouped by. With none, there is one total.
        amount: The column that is summed, if any.
        since: The time of the earlier outlook that it is set against, if any.
        cautions: Reasons to trust it less.
        verdict: How such forecasts did in the latest windows, in a line.
        backtest: The figures behind that, or None if the history is too short.
        history_from: When each window of an estimate's `history` starts.
        overall: The `Total` of all rows.
        others: The mean `events` and any `sum` of the groups that are not listed, or not yet seen.
        totals: The largest first, each a `Total`.
    """

    time: str | int
    until: str | int
    within: int
    length: str
    known_until: str | int
    by: list[str]
    amount: str | None
    since: str | int | None
    cautions: tuple[str, ...]
    verdict: str
    backtest: dict[str, Any] | None
    history_from: list[str | int]
    overall: Total
    others: dict[str, float]
    totals: list[Total]

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        data = asdict(
            self, dict_factory=lambda pairs: {key: value for key, value in pairs if value is not None}
        )
        return data | {"cautions": list(self.cautions)}

    def to_html(self) -> str:
        """One page that works offline, with a chart of each of the largest groups."""
        from tkgrl.reports.page import totals_page  # jinja2 is slow to load.

        return totals_page(self)

    def to_frame(self) -> Any:
        """A pandas data frame with the rows of `--format csv`: one for each group."""
        return frame(totals_columns(self), totals_rows(self))

    def __str__(self) -> str:
        return totals_text(self)
