"""The parts of a forecast and of its evidence, in names and dates."""

from dataclasses import KW_ONLY, dataclass, field, is_dataclass
from typing import Any


@dataclass(frozen=True)
class Query:
    """What was asked. The part asked for is None, and so is the time in a static graph."""

    subject: str | None
    relation: str | None
    object: str | None
    time: str | int | None

    @property
    def start(self) -> str:
        """The entity that was given, where every path begins."""
        return str(self.object if self.subject is None else self.subject)


@dataclass(frozen=True)
class Fact:
    """A fact as the data holds it, whichever way a path crossed it. One that always holds has no time."""

    subject: str
    relation: str
    object: str
    time: str | int | None


@dataclass(frozen=True)
class SourcedFact(Fact):
    """A fact with the kept cells of the `rows` that state it, by column."""

    rows: list[dict[str, str]] = field(hash=False)


@dataclass(frozen=True)
class Step:
    """A move to the entity `to`. Kind `fact` crosses `facts`; other kinds are supported by them.

    total: how many facts stand behind it. `facts` are those that weighed most, latest first.
    rows: how many rows of the data state those.
    recent: how many are from the time `since` on, which is the last tenth or so of the history.
    times: some of their times, evenly chosen, for drawing.
    lead: the fact that weighed most.
    """

    kind: str
    to: str
    facts: list[Fact]
    _: KW_ONLY
    total: int | None = None
    rows: int | None = None
    recent: int | None = None
    since: str | int | None = None
    times: tuple[str | int, ...] = ()
    lead: Fact | None = None


@dataclass(frozen=True)
class SidedStep(Step):
    """A step in two-sided data, where `to` is only clear with its `side`: `subject` or `object`."""

    side: str


@dataclass(frozen=True)
class TrackRecord:
    """In earlier `cases` a pattern led to an entity, and in `right` of them that was a true answer."""

    cases: int
    right: int


@dataclass(frozen=True)
class EvidencePath:
    """One way to an answer, with the part of the answer's probability that it carries."""

    probability: float
    steps: list[Step]
    track_record: TrackRecord | None = None


@dataclass(frozen=True)
class Answer:
    """An entity, or the relation if that was asked for, with its probability. `explain` sets the rest.

    remainder: the probability of the paths that are not listed.
    factor: by how much all of its paths were scaled, after the model weighed them, to add up.
    rank: its place among all answers, where the list may leave some out.
    before, rank_before: its probability and rank without the changes of a what-if.
    """

    entity: str | None
    probability: float
    remainder: float | None = None
    factor: float | None = None
    paths: list[EvidencePath] | None = None
    relation: str | None = None
    rank: int | None = None
    before: float | None = None
    rank_before: int | None = None

    @property
    def name(self) -> str:
        return str(self.relation if self.entity is None else self.entity)


@dataclass(frozen=True)
class Clue:
    """The facts of one date, or of none, that a model reasoned over."""

    time: str | int | None
    facts: list[Fact]


def plain_data(record: Any) -> Any:
    """`record` as dicts and lists, without what is None or only serves to show it."""
    if isinstance(record, list):
        return list(map(plain_data, record))
    if not is_dataclass(record):
        return record
    parts = vars(record).items()
    return {
        key: plain_data(value) for key, value in parts if value is not None and key not in ("times", "lead")
    }
