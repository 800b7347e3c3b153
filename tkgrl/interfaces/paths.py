"""Evidence as models give it: paths over ids."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.graph.history import History

Edge = tuple[int, int, int, int]  # (from, relation or inverse, to, step), as it was crossed
ClueGraph = list[Edge]  # All of one step.

FACTS_SHOWN = 3  # For a step that stands on many.


@dataclass(frozen=True)
class Hop:
    """One move of a path.

    Attributes:
        kind: `fact` if it crosses its edges. Any other kind, such as `jump`, is only supported by them.
        to: The entity that it reaches.
        edges: Each as `(from, relation or inverse, to, step)`.
    """

    kind: str
    to: int
    edges: tuple[Edge, ...]


@dataclass(frozen=True)
class Path:
    """A way from the query's subject to an answer.

    Attributes:
        weight: What the model gives it.
        hops: Its moves, in order.
    """

    weight: float
    hops: tuple[Hop, ...]

    def scaled(self, factor: float) -> "Path":
        """The same path with its weight times `factor`."""
        return Path(self.weight * factor, self.hops)


@dataclass(frozen=True)
class Support:
    """One answer's evidence, as a forecaster's `support(history, query, answers, limit)` lists it.

    Attributes:
        paths: At least the `limit` heaviest paths.
        total: The weight of all of its paths, listed or not.
    """

    paths: list[Path]
    total: float


@runtime_checkable
class GivesPaths(Protocol):
    """The extra interface of a forecaster that can say why."""

    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        """For each of `answers` to `(subject, relation, step)`, at least its `limit` heaviest paths."""


@runtime_checkable
class GivesRelationPaths(Protocol):
    """The extra interface of a forecaster that can say why it forecasts a relation."""

    def support_relations(self, history: History, pair: Ints, answers: Ints, limit: int) -> list[Support]:
        """As `support`, for the relations `answers` to `(subject, object, step)`."""


@runtime_checkable
class GivesOneShotPaths(Protocol):
    """The extra interface of a forecaster that can say why, for a relation that it knows by one example."""

    def support_like(
        self, history: History, query: Ints, example: Ints, answers: Ints, limit: int
    ) -> list[Support]:
        """As `support`, for `(subject, step)` and the `example` `(subject, object, step)`."""


@runtime_checkable
class GivesClues(Protocol):
    """The extra interface of a forecaster that reasons over some facts as a whole."""

    def clues(self, history: History, query: Ints) -> list[ClueGraph] | None:
        """Those facts for `(subject, relation, step)`, oldest first."""


def as_stated(edge: Edge, num_relations: int) -> Edge:
    """The fact as the data holds it, whichever way `edge` crossed it."""
    source, relation, target, step = edge
    return edge if relation < num_relations else (target, relation - num_relations, source, step)


def jump_path(history: History, relation: int, answer: int, weight: float) -> Path:
    """A jump to `answer`, supported by the latest facts in which it was the object of `relation`."""
    inverse = (relation + history.num_relations) % (2 * history.num_relations)
    past = history.past_answers(np.array([answer]), np.array([inverse]))
    latest = zip(past.entity[:FACTS_SHOWN].tolist(), past.step.tolist(), strict=False)
    return Path(weight, (Hop("jump", answer, tuple((by, relation, answer, step) for by, step in latest)),))
