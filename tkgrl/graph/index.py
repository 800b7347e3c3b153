"""The immutable, time-sorted arrays behind every history view."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tkgrl import limits
from tkgrl.arrays import Ints, run_starts, sorting_order
from tkgrl.data.dataset import with_inverses

NEVER = np.iinfo(np.int32).max


class Edges(NamedTuple):
    """Distinct facts and their inverses. Group g is `offsets[g]:offsets[g + 1]`, latest first."""

    offsets: Ints
    relation: Ints
    object: Ints
    step: Ints
    rows: Ints  # How many rows of the data state this fact.
    next_step: Ints  # When the same subject, relation and object next occur, or NEVER.


def _frozen(offsets: Ints, *columns: Ints) -> Edges:
    arrays: list[Ints] = [offsets.astype(np.int64), *(column.astype(np.int32) for column in columns)]
    for array in arrays:
        array.setflags(write=False)
    return Edges(*arrays)


def _scrambled(relation: Ints, object_: Ints, step: Ints) -> Ints:
    """An order within a step that favours neither low ids nor early rows, for caps that fall inside one."""
    mixed = ((step * 2 * limits.RELATIONS + relation) * 8_388_617 + object_).astype(np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's finaliser
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(multiplier)
    return mixed


def _offsets(groups: Ints, count: int) -> Ints:
    return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=count))])


class FactIndex:
    """Facts sorted once, by subject and then time. Models never hold one: they get a `History`."""

    def __init__(self, facts: Ints, num_entities: int, num_relations: int) -> None:
        self.num_entities, self.num_relations = num_entities, num_relations
        self.facts = facts[sorting_order(*facts.T)].astype(np.int64, copy=False)
        self.facts.setflags(write=False)

        subject, relation, object_, step = with_inverses(self.facts, num_relations).T
        triple = (subject * 2 * num_relations + relation) * num_entities + object_
        order = sorting_order(step, triple)
        starts = run_starts(triple[order], step[order])
        rows = np.diff(starts, append=len(order))
        subject, relation, object_, step, triple = (
            column[order[starts]] for column in (subject, relation, object_, step, triple)
        )
        next_step = np.full(len(step), NEVER)
        next_step[:-1] = np.where(triple[1:] == triple[:-1], step[1:], NEVER)

        order = sorting_order(_scrambled(relation, object_, step), -step, subject)
        columns = (column[order] for column in (relation, object_, step, rows, next_step))
        self.by_subject = _frozen(_offsets(subject, num_entities), *columns)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @cached_property
    def steps_after_facts(self) -> Ints:
        """0, then one more than each step that has facts."""
        return np.append(0, self.facts[run_starts(self.facts[:, 3]), 3] + 1)

    @cached_property
    def by_relation(self) -> Edges:
        """The same edges, grouped by relation."""
        edges = self.by_subject
        order = sorting_order(-edges.step, edges.relation)
        offsets = _offsets(edges.relation, 2 * self.num_relations)
        return _frozen(offsets, *(column[order] for column in edges[1:]))
