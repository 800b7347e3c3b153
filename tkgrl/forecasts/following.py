"""Following a pattern of steps from many queries at once, over the facts before each and by no model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints, items_of, run_starts
from tkgrl.data.attributes import attributes_of
from tkgrl.data.columns import ALWAYS, OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.graph.history import History
from tkgrl.data.vocabulary import Vocabulary

KINDS = ("fact", "jump", "group", "group-mates", "role-mates")  # Of the steps that can be followed.

_MOST_KEPT = 512
_SPAN = limits.STEPS + 1  # Of the codes of one key: the background's, and then one for each step.

_Made = TypeVar("_Made")


class PatternStep(NamedTuple):
    kind: str
    relation: int
    age: int  # The most steps by which a dated fact precedes the query. A background fact always counts.


class Follower:
    """`history` may show any facts, since each query is bounded by its own time."""

    def __init__(self, history: History, entities: Vocabulary) -> None:
        self._history, self._entities = history, entities
        self._made: dict[tuple[Any, ...], Any] = {}

    def kept(self, make: Callable[..., _Made], *arguments: Any) -> _Made:
        """`make(*given)`, remembered. An `lru_cache` of a method would keep the history alive in a cycle."""
        if (result := self._made.get(key := (make.__name__, *arguments))) is None:
            if len(self._made) >= _MOST_KEPT:
                self._made.clear()
            result = self._made[key] = make(*arguments)
        return result

    def ends(
        self, steps: Sequence[PatternStep], subjects: Ints, now: Ints, most_walks: int
    ) -> tuple[Ints, int]:
        """Where `steps` lead from each of `subjects`, and from how many of those they were followed.

        An end is its query's row times the number of entities, plus its entity. They are sorted and distinct.
        The last queries are left out where a step would take more than `most_walks`.
        """
        query, here, followed = np.arange(len(subjects)), subjects, len(subjects)
        for step in steps:
            codes, edges = self.kept(self._sorted_for, step.kind, step.relation)
            keys = self._keys(step.kind, here) * _SPAN
            bounds = keys, keys + 1, keys + 1 + (now[query] - step.age).clip(0), keys + 1 + now[query]
            starts, stops = np.searchsorted(codes, bounds).reshape(2, 2, -1).transpose(1, 2, 0)  # [walks, 2]
            if len(over := query[(stops - starts).sum(axis=1).cumsum() > most_walks]):
                followed = max(int(over[0]), 1)
                stops = np.where(query[:, None] < followed, stops, starts)
            ranges, positions = items_of(starts.ravel(), stops.ravel())
            query, (source, _, target, _) = query[ranges // 2], edges[positions].T
            kept = (source != subjects[query]) if step.kind != "fact" else slice(None)
            reached = np.sort((query * len(self._entities) + target)[kept])
            query, here = np.divmod(reached[run_starts(reached)], len(self._entities))
            if len(steps) > 1:  # Neither the way nor its end is the subject itself.
                query, here = (column[here != subjects[query]] for column in (query, here))
        return query * len(self._entities) + here, followed

    def edges_of(self, relation: int) -> Ints:
        """In time order, after any of the background. Only their ends and their step are right."""
        facts = self._history.all_facts()
        inverse, stated = divmod(relation, self._history.num_relations)
        return facts[facts[:, RELATION] == stated][
            :, [OBJECT, RELATION, SUBJECT, STEP] if inverse else slice(None)
        ]

    def _sorted_for(self, kind: str, relation: int) -> tuple[Ints, Ints]:
        """The edges of `relation` by their key under `kind` and then their step, with codes for both."""
        edges = self.kept(self.edges_of, relation)
        keys = self._keys(kind, edges[:, OBJECT if kind == "group" else SUBJECT])
        codes = keys * _SPAN + edges[:, STEP] - ALWAYS
        order = np.argsort(codes, kind="stable")
        return codes[order], edges[order]

    def _keys(self, kind: str, entities: Ints) -> Ints:
        """What an entity must share with a fact's end, for a step of `kind` from it to draw that fact."""
        if kind in ("fact", "jump"):
            return entities if kind == "fact" else np.zeros_like(entities)
        attributes = attributes_of(self._entities)
        return (attributes.role if kind == "role-mates" else attributes.group)[entities].astype(np.int64)
