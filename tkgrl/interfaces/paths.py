"""Evidence as models give it: paths over ids."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from tkgrl._utils.arrays import Ints, unique_rows
from tkgrl.data.columns import OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.graph.history import History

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
        behind: If `edges` are only a few, all that it stands on [n, 4]: those that weighed most first.
    """

    kind: str
    to: int
    edges: tuple[Edge, ...]
    behind: Ints | None = field(default=None, compare=False, repr=False)

    @classmethod
    def over(cls, kind: str, to: int, behind: Ints) -> "Hop":
        """A move of a `kind`, `to` an entity, that stands on all edges `behind` [n, 4], heaviest first."""
        return cls(kind, to, tuple(map(tuple, behind[:FACTS_SHOWN].tolist())), behind)

    @property
    def all_edges(self) -> Ints:
        """[n, 4]: all that it stands on."""
        return np.array(self.edges, dtype=np.int64).reshape(-1, 4) if self.behind is None else self.behind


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


def stated_facts(edges: Ints, num_relations: int) -> Ints:
    """`as_stated` for `edges` [n, 4], in their order. One that was crossed twice is there once."""
    inverse = edges[:, 1:2] >= num_relations
    facts = np.where(inverse, edges[:, [OBJECT, RELATION, SUBJECT, STEP]] - [0, num_relations, 0, 0], edges)
    if len(facts) < 2:
        return facts
    return facts[np.sort(np.unique(unique_rows(facts)[1], return_index=True)[1])]


def merged(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    """The `paths` that have each `key`. Both those and the groups are heaviest first."""
    groups = defaultdict[Hashable, list[Path]](list)
    for path in sorted(paths, key=lambda path: -path.weight):
        groups[key(path)].append(path)
    return sorted(groups.values(), key=lambda group: -sum(path.weight for path in group))


def over_all_dates(paths: Iterable[Path]) -> list[Path]:
    """One path for all that cross single facts, and differ only in the dates of those."""

    def joined(hops: tuple[Hop, ...]) -> Hop:
        edges = dict.fromkeys(hop.edges[0] for hop in hops)
        return Hop.over(hops[0].kind, hops[0].to, np.array(list(edges)))

    return [
        Path(
            sum(path.weight for path in group),
            tuple(map(joined, zip(*(path.hops for path in group), strict=True))),
        )
        for group in merged(paths, lambda path: tuple(hop.edges[0][:3] for hop in path.hops))
    ]


def jump_path(history: History, relation: int, answer: int, weight: float) -> Path:
    """A jump to `answer`, supported by the facts in which it was the object of `relation`, latest first."""
    edges = history.all_edges_into(answer)
    return Path(weight, (Hop.over("jump", answer, edges[edges[:, RELATION] == relation]),))
