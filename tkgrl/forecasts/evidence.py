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
class Terms:
    """What a table calls the parts of an event. `relation` is None if it has no such column."""

    subject: str = "subject"
    relation: str | None = "relation"
    object: str = "object"
    undirected: bool = False


@dataclass(frozen=True)
class Count:
    """So many earlier `rows`, at so many different `times`, of which one is the `last`.

    The entity that a step leads to is on one `side` of them, and so many different `partners` on the other.
    """

    rows: int
    times: int
    last: str | int | None
    partners: int
    side: str


@dataclass(frozen=True)
class Step:
    """A move to the entity `to`. Kind `fact` crosses `facts`; other kinds are supported by them.

    total: how many facts stand behind it. `facts` are those that weighed most, latest first.
    rows: how many rows of the data state those.
    recent: how many are from the time `since` on, which is the last tenth or so of the history.
    times: some of their times, evenly chosen, for drawing.
    lead: the fact that weighed most.
    alike: how many of `total` are of the lead's own event or, if it crosses none, of the lead's relation.
    count: that of all earlier rows which are like the lead in that way, whether or not the model used them.
    shared: the group or the kind that it goes by, if any.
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
    alike: int | None = None
    count: Count | None = None
    shared: str | None = None


@dataclass(frozen=True)
class SidedStep(Step):
    """A step in two-sided data, where `to` is only clear with its `side`: `subject` or `object`."""

    side: str


@dataclass(frozen=True)
class TrackRecord:
    """In earlier `cases` a pattern led to an entity, and in `right` of them that was a true answer.

    It was followed for so many earlier `questions` or, in an outlook, from the start of so many `windows`.
    """

    cases: int
    right: int
    questions: int | None = None
    windows: int | None = None


@dataclass(frozen=True)
class EvidencePath:
    """One way to an answer, with the part of the answer's probability that it carries.

    asked: the earlier rows of the very event that is forecast.
    """

    probability: float
    steps: list[Step]
    track_record: TrackRecord | None = None
    asked: Count | None = None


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
    """The facts of one date, or of none, that a model reasoned over.

    weights: for each, the probability of the listed paths that stand on it.
    """

    time: str | int | None
    facts: list[Fact]
    weights: list[float] = field(default_factory=list)


_ONLY_SHOWN: dict[type, tuple[str, ...]] = dict.fromkeys((Step, SidedStep), ("times", "lead"))


def plain_data(record: Any) -> Any:
    """`record` as dicts and lists, without what is None or only serves to show it."""
    if isinstance(record, list):
        return list(map(plain_data, record))
    if not is_dataclass(record):
        return record
    parts = vars(record).items()
    return {
        key: plain_data(value)
        for key, value in parts
        if value is not None and key not in _ONLY_SHOWN.get(type(record), ()) and key != "terms"
    }
