"""The immutable, time-sorted arrays behind every history view."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from tkgrl._kernels.scans import Edges
from tkgrl.core import limits
from tkgrl.core.arrays import Ints, owners, run_starts, sorting_order
from tkgrl.core.locks import Lock
from tkgrl.data.dataset import with_inverses

NEVER = np.iinfo(np.int32).max

_Derived = TypeVar("_Derived")


def _frozen(offsets: Ints, *columns: Ints) -> Edges:
    arrays: list[Ints] = [offsets.astype(np.int64), *(column.astype(np.int32) for column in columns)]
    for array in arrays:
        array.setflags(write=False)
    return Edges(*arrays)


def _scrambled(relation: Ints, object_: Ints, step: Ints) -> Ints:
    """An order within a step that favours neither low ids nor early rows, for caps that fall inside one."""
    code = (step.astype(np.int64) * 2 * limits.RELATIONS + relation) * 8_388_617 + object_
    mixed = code.view(np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's finaliser
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(multiplier)
    return mixed


def _next_steps(facts: Ints) -> Ints:
    """When the triple of each of `facts`, which are distinct and in time order, next occurs."""
    order = sorting_order(*facts.T[:3])
    together, steps = facts.take(order, axis=0), np.empty(len(facts), dtype=np.int32)
    following = np.roll(together[:, 3], -1)
    following[run_starts(*together.T[:3]) - 1] = NEVER
    steps[order] = following
    return steps


def _offsets(groups: Ints, count: int) -> Ints:
    return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=count))])


class FactIndex:
    """Facts sorted once, by subject and then time. Models never hold one: they get a `History`."""

    def __init__(self, facts: Ints, num_entities: int, num_relations: int) -> None:
        self.num_entities, self.num_relations = num_entities, num_relations
        self.facts = facts.take(sorting_order(*facts.T), axis=0).astype(np.int64, copy=False)
        self.facts.setflags(write=False)
        self._derived: dict[Hashable, Any] = {}
        self._lock = Lock()

        # A fact and its inverse recur together, so that is worked out before they are doubled.
        starts = run_starts(*self.facts.T)
        table: Ints = np.empty((len(starts), 6), dtype=np.int32)  # A fact, its rows and its next step.
        table[:, :4], table[:, 4] = self.facts.take(starts, axis=0), np.diff(starts, append=len(facts))
        table[:, 5] = _next_steps(table[:, :4])
        table = with_inverses(table, num_relations)

        subject, relation, object_, step = table.T[:4]
        order = sorting_order(_scrambled(relation, object_, step), -step, subject)
        # Moving whole rows misses the cache once each, and not once for every column.
        self.by_subject = _frozen(_offsets(subject, num_entities), *table.take(order, axis=0).T[1:])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def derived(self, key: Hashable, build: Callable[[], _Derived]) -> _Derived:
        """What `build` makes of this index. It is built once for each `key`, and then kept."""
        with self._lock:
            if key not in self._derived:
                self._derived[key] = build()
            return self._derived[key]

    @cached_property
    def steps_after_facts(self) -> Ints:
        """0, then one more than each step that has facts."""
        return np.append(0, self.facts[run_starts(self.facts[:, 3]), 3] + 1)

    @cached_property
    def first_meetings(self) -> Edges:
        """Of `by_subject`, only the earliest edge to each partner, so that a hub is quick to read."""
        edges = self.by_subject
        subject = owners(edges.offsets)
        order = sorting_order(edges.object, subject)
        kept = np.zeros(len(order), dtype=bool)
        kept[order[run_starts(subject, edges.object[order]) - 1]] = True
        return _frozen(_offsets(subject[kept], self.num_entities), *(column[kept] for column in edges[1:]))

    @cached_property
    def by_relation(self) -> Edges:
        """The same edges, grouped by relation."""
        edges = self.by_subject
        order = sorting_order(-edges.step, edges.relation)
        offsets = _offsets(edges.relation, 2 * self.num_relations)
        return _frozen(offsets, *(column[order] for column in edges[1:]))
