"""A forecast as users get it: its record, and the ways to show that."""

from typing import TYPE_CHECKING, Any

from tkgrl.evidence.records import ForecastRecord
from tkgrl.outputs import spreadsheet
from tkgrl.outputs.notebooks import Displayed, frame
from tkgrl.outputs.text import forecast_text

if TYPE_CHECKING:
    import networkx


class Forecast(ForecastRecord, Displayed):
    """The likeliest answers to a query. Printing it gives the commands' text, and a notebook its page.

    Attributes:
        query: What was asked, as `subject`, `relation`, `object` and `time`. The part asked for is None.
        answers: Best first, each with its `entity` and `probability`. `explain` adds `paths` and `remainder`.
        clues: The dated graphs of facts that CluSTeR reasoned over, oldest first.
        known_until: The time of the latest fact that it could use.
        cautions: Reasons to trust it less, such as an old history.
        notes: How the list of answers was narrowed, and what was supposed.
    """

    # The other outputs are imported on use, since jinja2 and networkx are slow to load.

    def to_networkx(self) -> "networkx.MultiDiGraph[str]":
        """The paths as a graph of names, with the probability that each edge carries."""
        from tkgrl.outputs.graph import evidence_graph

        return evidence_graph(self)

    def to_graphml(self) -> str:
        """The paths as a GraphML document."""
        from tkgrl.outputs.graph import evidence_graphml

        return evidence_graphml([self])

    def to_html(self) -> str:
        """The evidence page: one document that works offline."""
        from tkgrl.outputs.page import evidence_page

        return evidence_page([self])

    def to_frame(self) -> Any:
        """A pandas data frame with the rows of `--format csv`: one for each answer, or for each path."""
        explained = any(answer.paths is not None for answer in self.answers)
        return frame(spreadsheet.columns(self, explained), spreadsheet.rows(self))

    def __str__(self) -> str:
        return forecast_text(self)
