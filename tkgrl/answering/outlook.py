"""Outlooks and briefs as users get them: their records, and the ways to show those."""

from tkgrl.evidence.outlooks import BriefRecord, OutlookRecord
from tkgrl.outputs.outlook_text import outlook_text


class Outlook(OutlookRecord):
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

    def __str__(self) -> str:
        return outlook_text(self)


class Brief(BriefRecord):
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
