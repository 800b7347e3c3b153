"""Forecasts as users get them: of the answers to a query, and of when a fact will next happen."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from tkgrl._utils.errors import printable
from tkgrl.forecasts.evidence import Answer, Clue, Query, Terms, plain_data
from tkgrl.reports import spreadsheet
from tkgrl.reports.notebooks import Displayed, frame
from tkgrl.reports.text import caution_lines, chance_text, fact_text, forecast_text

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
        terms: What the table calls the `subject`, `relation` and `object`, for its sentences.
    """

    query: Query
    answers: list[Answer]
    clues: list[Clue] | None = None
    known_until: str | int | None = None
    cautions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    terms: Terms = field(default_factory=Terms, compare=False)

    @property
    def ranked(self) -> list[tuple[int, Answer]]:
        """Each answer after its rank."""
        return [(answer.rank or place, answer) for place, answer in enumerate(self.answers, 1)]

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        clues = {} if self.clues is None else {"clues": list(map(plain_data, self.clues))}
        remarks = {key: list(texts) for key in ("cautions", "notes") if (texts := getattr(self, key))}
        return {
            "query": asdict(self.query),
            "answers": list(map(plain_data, self.answers)),
            **clues,
            **remarks,
        }

    # The other outputs are imported on use, since jinja2 and networkx are slow to load.

    def to_networkx(self) -> "networkx.MultiDiGraph[str]":
        """The paths as a graph of names, with the probability that each edge carries."""
        from tkgrl.reports.graph import evidence_graph

        return evidence_graph(self)

    def to_graphml(self) -> str:
        """The paths as a GraphML document."""
        from tkgrl.reports.graph import evidence_graphml

        return evidence_graphml([self])

    def to_html(self) -> str:
        """The evidence page: one document that works offline."""
        from tkgrl.reports.page import evidence_page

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


@dataclass(frozen=True)
class TimeForecast:
    """When a fact will next happen, given that it does by the horizon.

    Attributes:
        query: The fact, with the first time at which it could happen.
        time: The median time.
        earliest: The start of an interval around that.
        latest: The end of that interval.
        probability: The chance that it falls within the interval.
        horizon: The last time that is considered.
        cautions: Reasons to trust it less.
        chance: That it happens by the horizon at all. None for a model with hazards of its own.
    """

    query: Query
    time: str | int
    earliest: str | int
    latest: str | int
    probability: float
    horizon: str | int
    cautions: tuple[str, ...] = ()
    chance: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        present = {key: value for key, value in asdict(self).items() if value is not None}
        return present | {"cautions": list(self.cautions)}

    def __str__(self) -> str:
        whether = (
            "It does not say whether it will."
            if self.chance is None
            else f"The chance of that is {chance_text(self.chance)}."
        )
        lines = [
            f"From {fact_text(self.query)}",
            "",
            f"Next on {self.time}, with {self.probability:.0%} from {self.earliest} to {self.latest}.",
            "",
            f"This is conditional on it happening by {self.horizon}. {whether}",
        ]
        return "\n".join([*map(printable, lines), *caution_lines(self.cautions)])
