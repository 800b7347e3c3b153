"""A forecast and its evidence, in names and dates."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Query:
    """What was asked. The part asked for is None."""

    subject: str | None
    relation: str | None
    object: str | None
    time: str | int

    @property
    def start(self) -> str:
        """The entity that was given, where every path begins."""
        return str(self.object if self.subject is None else self.subject)


@dataclass(frozen=True)
class Fact:
    """A fact as the data holds it, whichever way a path crossed it."""

    subject: str
    relation: str
    object: str
    time: str | int


@dataclass(frozen=True)
class SourcedFact(Fact):
    """A fact with the kept cells of the `rows` that state it, by column."""

    rows: list[dict[str, str]] = field(hash=False)


@dataclass(frozen=True)
class Step:
    """A move to the entity `to`. Kind `fact` crosses `facts`; other kinds are supported by them."""

    kind: str
    to: str
    facts: list[Fact]


@dataclass(frozen=True)
class SidedStep(Step):
    """A step in two-sided data, where `to` is only clear with its `side`: `subject` or `object`."""

    side: str


@dataclass(frozen=True)
class EvidencePath:
    """One way to an answer, with the part of the answer's probability that it carries."""

    probability: float
    steps: list[Step]


@dataclass(frozen=True)
class Answer:
    """An entity, or the relation if that was asked for, with its probability. `explain` sets the rest.

    remainder: the probability of the paths that are not listed.
    factor: by how much all of its paths were scaled, after the model weighed them, to add up.
    """

    entity: str | None
    probability: float
    remainder: float | None = None
    factor: float | None = None
    paths: list[EvidencePath] | None = None
    relation: str | None = None

    @property
    def name(self) -> str:
        return str(self.relation if self.entity is None else self.entity)


@dataclass(frozen=True)
class Clue:
    """The facts of one date that a model reasoned over."""

    time: str | int
    facts: list[Fact]


@dataclass(frozen=True)
class ForecastRecord:
    """The likeliest answers to a query, best first, and any `clues` behind them all, oldest first.

    known_until: the time of the latest fact that it could use.
    cautions: reasons to trust it less, such as an old history.
    """

    query: Query
    answers: list[Answer]
    clues: list[Clue] | None = None
    known_until: str | int | None = None
    cautions: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        answers = [asdict(answer) for answer in self.answers]
        present = [{key: value for key, value in answer.items() if value is not None} for answer in answers]
        clues = {} if self.clues is None else {"clues": [asdict(clue) for clue in self.clues]}
        cautions = {"cautions": list(self.cautions)} if self.cautions else {}
        return {"query": asdict(self.query), "answers": present, **clues, **cautions}


@dataclass(frozen=True)
class Report:
    """What an output is written from.

    forecasts: one for each query. They may be computed as they are read, so read them only once.
    explained: whether their answers have paths.
    origin: a line on what made them.
    """

    forecasts: Iterable[ForecastRecord]
    explained: bool
    origin: str = ""
