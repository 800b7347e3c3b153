"""The immutable, time-sorted arrays behind every history view."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from tkgrl._kernels.scans import Edges
from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints, owners, run_starts, sorting_order
from tkgrl._utils.cache import cached
from tkgrl._utils.locks import Lock
from tkgrl.data.columns import FACT, RELATION, STEP
from tkgrl.data.dataset import digest

NEVER = np.iinfo(np.int32).max

_Derived = TypeVar("_Derived")
_FEWEST_CACHED = 10_000  # Facts. Fewer are as quickly sorted again.


def scrambled(relation: Ints, object_: Ints, step: Ints) -> Ints:
    """An order within a step that favours neither low ids nor early rows, for caps that fall inside one."""
    code = (step.astype(np.int64) * 2 * limits.RELATIONS + relation) * 8_388_617 + object_
    mixed = code.view(np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's finaliser
        mixed ^= mixed >> np.uint64(30)
        mixed *= np.uint64(multiplier)
    return mixed


def _next_steps(facts: Ints) -> Ints:
    """When the triple of each of `facts`, which are distinct and in time order, next occurs."""
    order = sorting_order(*facts.T[:3])
    together = facts.take(order, axis=0)
    steps = np.empty(len(facts), dtype=np.int32)
    following = np.roll(together[:, STEP], -1)
    following[run_starts(*together.T[:3]) - 1] = NEVER
    steps[order] = following
    return steps


def group_offsets(groups: Ints, count: int) -> Ints:
    """Where each of `count` groups would start, and the end, if items were sorted by their `groups`."""
    return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=count))], dtype=np.int64)


class FactIndex:
    """Facts sorted once, by subject and then time. Models never hold one: they get a `History`.

    One that is `lasting` will be wanted again by later commands, so its arrays go in the user's cache.
    """

    name: str | None = None  # By which the cache knows it, and all that is derived from it.

    def __init__(self, facts: Ints, num_entities: int, num_relations: int, lasting: bool = False) -> None:
        self._start(num_entities, num_relations)
        if lasting and len(facts) >= _FEWEST_CACHED:
            self.name = f"{digest(facts)} {num_entities} {num_relations}"
        [self.facts] = self._frozen(
            "facts", lambda: [facts.take(sorting_order(*facts.T), axis=0).astype(np.int64, copy=False)]
        )
        self.by_subject = self._edges("by subject", self._by_subject)

    def _start(self, num_entities: int, num_relations: int) -> None:
        self.num_entities, self.num_relations = num_entities, num_relations
        self.most_entities = max(num_entities, min(2 * num_entities, limits.ENTITIES))  # After appending.
        self._derived: dict[Hashable, Any] = {}
        self._lock = Lock()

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
        return np.append(0, self.facts[run_starts(self.facts[:, STEP]), STEP] + 1)

    @cached_property
    def first_meetings(self) -> Edges:
        """Of `by_subject`, only the earliest edge to each partner, so that a hub is quick to read."""
        return self._edges("first meetings", self._first_meetings)

    @cached_property
    def by_relation(self) -> Edges:
        """The same edges, grouped by relation."""
        return self._edges("by relation", self._by_relation)

    def _frozen(self, part: str, build: Callable[[], Sequence[Ints]]) -> Sequence[Ints]:
        arrays = cached(self.name and f"{self.name} {part}", build)
        for array in arrays:
            array.setflags(write=False)
        return arrays

    def _edges(self, part: str, build: Callable[[], Sequence[Ints]]) -> Edges:
        return Edges(*self._frozen(part, build))

    def _by_subject(self) -> list[Ints]:
        # A fact and its inverse recur together, so that is worked out before they are doubled.
        starts = run_starts(*self.facts.T)
        table: Ints = np.empty((2 * len(starts), 6), dtype=np.int32)  # A fact, its rows and its next step.
        stated, inverses = np.split(table, 2)
        stated[:, FACT] = self.facts.take(starts, axis=0)
        stated[:, 4] = np.diff(starts, append=len(self.facts))
        stated[:, 5] = _next_steps(stated[:, FACT])
        stated.take([2, 1, 0, 3, 4, 5], axis=1, out=inverses, mode="clip")
        inverses[:, RELATION] += self.num_relations

        subject, relation, object_, step = table.T[:4]
        order = sorting_order(scrambled(relation, object_, step), -step, subject)
        # Moving whole rows misses the cache once each, and not once for every column.
        columns = map(np.ascontiguousarray, table.take(order, axis=0).T[1:])
        return [group_offsets(subject, self.num_entities), *columns]

    def _first_meetings(self) -> list[Ints]:
        edges = self.by_subject
        subject = owners(edges.offsets)
        order = sorting_order(edges.object, subject)
        kept = np.zeros(len(order), dtype=bool)
        kept[order[run_starts(subject, edges.object[order]) - 1]] = True
        return [group_offsets(subject[kept], self.num_entities), *(column[kept] for column in edges[1:])]

    def _by_relation(self) -> list[Ints]:
        edges = self.by_subject
        order = sorting_order(-edges.step, edges.relation)
        return [
            group_offsets(edges.relation, 2 * self.num_relations),
            *(column[order] for column in edges[1:]),
        ]
