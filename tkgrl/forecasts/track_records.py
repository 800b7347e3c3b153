"""How often a path's pattern has led to a true answer, counted from earlier facts and by no model.

A pattern is the kind and the relation of each step, and how old its fact may be. It is followed from each of
the latest earlier queries of the relation asked, over the facts before that query.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints, owners, run_starts, unique_rows
from tkgrl.data.attributes import Attributes
from tkgrl.data.columns import OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.graph.history import History
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.forecasts.evidence import TrackRecord
from tkgrl.interfaces.paths import Path

_QUERIES, _WALKS = 500, 20_000  # Fewer queries are replayed where their walks would be more.
_KINDS = ("fact", "jump", "group", "group-mates", "role-mates")
_MOST_KEPT = 512

_Made = TypeVar("_Made")


class _Step(NamedTuple):
    kind: str
    relation: int
    age: int  # The most steps by which its fact precedes the query.


class TrackRecords:
    """`history` may show any facts, since each count is bounded by its own time."""

    def __init__(self, history: History, entities: Vocabulary) -> None:
        self._history, self._entities = history, entities
        self._made: dict[tuple[Any, ...], Any] = {}

    def _kept(self, make: Callable[..., _Made], *arguments: Any) -> _Made:
        """`make(*given)`, remembered. An `lru_cache` of a method would keep the history alive in a cycle."""
        if (result := self._made.get(key := (make.__name__, *arguments))) is None:
            if len(self._made) >= _MOST_KEPT:
                self._made.clear()
            result = self._made[key] = make(*arguments)
        return result

    def of(self, path: Path, relation: int, now: int) -> TrackRecord:
        """That of `path` as evidence for a query of `relation` at the step `now`."""
        present = int(self._history.present(np.array([now]))[0])
        steps = []
        for hop in path.hops:
            if hop.kind not in _KINDS or not len(edges := hop.all_edges):
                return TrackRecord(0, 0)
            age = present - int(edges[edges[:, RELATION] == edges[0, RELATION], STEP].max())
            steps.append(_Step(hop.kind, int(edges[0, RELATION]), 1 << max(age - 1, 0).bit_length()))
        return self._counted(tuple(steps), relation, present)

    def _counted(self, steps: tuple[_Step, ...], relation: int, now: int) -> TrackRecord:
        subjects, times, answers = self._kept(self._latest_queries, relation, now)
        query, here = np.arange(len(subjects)), subjects
        presents = self._history.present(times)
        for step in steps:
            codes, edges = self._kept(self._sorted_for, step.kind, step.relation)
            keys = self._keys(step.kind, here) * limits.STEPS
            first = np.searchsorted(codes, keys + (presents[query] - step.age).clip(0))
            sizes = np.searchsorted(codes, keys + presents[query]) - first
            over = query[sizes.cumsum() > _WALKS]
            sizes *= query < max(over[0], 1) if len(over) else 1
            offsets = np.append(0, sizes.cumsum())
            walk = owners(offsets)
            source, _, target, _ = edges[first[walk] + np.arange(len(walk)) - offsets[walk]].T
            kept = (source != subjects[query[walk]]) if step.kind != "fact" else slice(None)
            reached = np.sort((query[walk] * len(self._entities) + target)[kept])
            query, here = np.divmod(reached[run_starts(reached)], len(self._entities))
            if len(steps) > 1:  # Neither the way nor its end is the subject itself.
                query, here = (column[here != subjects[query]] for column in (query, here))
        ends = query * len(self._entities) + here
        right = np.searchsorted(ends, answers, side="right") - np.searchsorted(ends, answers)
        return TrackRecord(len(ends), int(right.sum()))

    def _latest_queries(self, relation: int, now: int) -> tuple[Ints, Ints, Ints]:
        """Their subjects and steps, latest first, and a code for each true answer with its query's row."""
        edges = self._kept(self._edges_of, relation)
        edges = edges[: np.searchsorted(edges[:, STEP], now)]
        if not len(edges):
            return edges[:, SUBJECT], edges[:, STEP], edges[:, OBJECT]
        starts = run_starts(edges[:, STEP])
        edges = edges[starts[-_QUERIES:][0] :]
        queries, rows = unique_rows(np.column_stack([now - edges[:, STEP], edges[:, SUBJECT]]))
        queries = queries[:_QUERIES]
        answers = np.unique((rows * len(self._entities) + edges[:, OBJECT])[rows < _QUERIES])
        return queries[:, RELATION], now - queries[:, SUBJECT], answers

    def _edges_of(self, relation: int) -> Ints:
        """In time order. Only their ends and their step are read."""
        facts = self._history.facts()
        inverse, stated = divmod(relation, self._history.num_relations)
        return facts[facts[:, RELATION] == stated][:, [2, 1, 0, 3] if inverse else slice(None)]

    def _sorted_for(self, kind: str, relation: int) -> tuple[Ints, Ints]:
        """The edges of `relation` by their key under `kind` and then their step, with codes for both."""
        edges = self._kept(self._edges_of, relation)
        codes = self._keys(kind, edges[:, 2 if kind == "group" else 0]) * limits.STEPS + edges[:, STEP]
        order = np.argsort(codes, kind="stable")
        return codes[order], edges[order]

    def _keys(self, kind: str, entities: Ints) -> Ints:
        """What an entity must share with a fact's end, for a step of `kind` from it to draw that fact."""
        if kind in ("fact", "jump"):
            return entities if kind == "fact" else np.zeros_like(entities)
        return (self._attributes.role if kind == "role-mates" else self._attributes.group)[entities]

    @cached_property
    def _attributes(self) -> Attributes:
        return Attributes.of_entities(self._entities, 0)
