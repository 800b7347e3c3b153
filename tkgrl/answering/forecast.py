"""Forecasts as users get them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from tkgrl.evidence.records import Answer, Clue, Query, plain_data
from tkgrl.outputs import spreadsheet
from tkgrl.outputs.notebooks import Displayed, frame
from tkgrl.outputs.text import forecast_text

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class Forecast(Displayed):
    """The likeliest answers to a query. Printing it gives the commands' text, and a notebook its page.

    Attributes:
        query: What was asked, as `subject`, `relation`, `object` and `time`. The part asked for is None.
        answers: Best first, each with its `entity` and `probability`. `explain` adds `paths` and `remainder`.
        clues: The dated graphs of facts that CluSTeR reasoned over, oldest first.
        known_until: The time of the latest fact that it could use.
        cautions: Reasons to trust it less, such as an old history.
        notes: How the list of answers was narrowed, and what was supposed.
    """

    query: Query
    answers: list[Answer]
    clues: list[Clue] | None = None
    known_until: str | int | None = None
    cautions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def ranked(self) -> list[tuple[int, Answer]]:
        """Each answer after its rank."""
        return [(answer.rank or place, answer) for place, answer in enumerate(self.answers, 1)]

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        clues = {} if self.clues is None else {"clues": list(map(plain_data, self.clues))}
        remarks = {key: list(own) for key in ("cautions", "notes") if (own := getattr(self, key))}
        return {
            "query": asdict(self.query),
            "answers": list(map(plain_data, self.answers)),
            **clues,
            **remarks,
        }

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


@dataclass(frozen=True)
class Report:
    """What an output is written from.

    forecasts: one for each query. They may be computed as they are read, so read them only once.
    explained: whether their answers have paths.
    origin: a line on what made them.
    cautions: those about the data, which each forecast has too.
    """

    forecasts: Iterable[Forecast]
    explained: bool
    origin: str = ""
    cautions: tuple[str, ...] = ()
