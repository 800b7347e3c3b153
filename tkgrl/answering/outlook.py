"""Outlooks and briefs as users get them: their records, and the ways to show those."""

from typing import Any

from tkgrl.evidence.outlooks import BriefRecord, OutlookRecord
from tkgrl.outputs.notebooks import Displayed, frame
from tkgrl.outputs.outlook_text import outlook_columns, outlook_rows, outlook_text


class Outlook(OutlookRecord, Displayed):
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
    """

    def to_html(self) -> str:
        """Its events as one page that works offline."""
        from tkgrl.outputs.brief import outlook_page  # jinja2 is slow to load.

        return outlook_page(self)

    def to_frame(self) -> Any:
        """A pandas data frame with the rows of `--format csv`: one for each event, or for each path."""
        return frame(outlook_columns(self), outlook_rows(self))

    def __str__(self) -> str:
        return outlook_text(self)


class Brief(BriefRecord, Displayed):
    """Three outlooks for one window, and how well such forecasts did.

    Attributes:
        likeliest: The `Outlook` of the likeliest events.
        rising: That of the events most above their base rate, among the likeliest that have happened before.
        first_time: That of the likeliest events that never have.
        backtest: What `backtest_outlook` returns, or None if the test period is shorter than the window.
    """

    def to_html(self) -> str:
        """One page that works offline."""
        from tkgrl.outputs.brief import brief_page  # jinja2 is slow to load.

        return brief_page(self)

    def __str__(self) -> str:
        return outlook_text(self.likeliest)
