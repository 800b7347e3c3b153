"""Ids for the names that are known by some step, which tell nothing of any later name."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.data.columns import ENDS, RELATION, STEP
from tkgrl.data.dataset import SPLITS, Dataset
from tkgrl.data.kept import KeptCells, renumbered
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.graph.index import NEVER


def facts_between(data: Dataset, start: int, end: int) -> Ints:
    """Those of all splits from the step `start` to before `end`."""
    splits = map(data.split, SPLITS)
    return np.concatenate([facts[slice(*np.searchsorted(facts[:, STEP], [start, end]))] for facts in splits])


@dataclass(frozen=True)
class Numbering:
    """Some of a dataset's `entities` and `relations`, as its ids. The place of each is its new id.

    Places go by the step from which a name is known and then by its spelling, and not by the dataset's ids.
    """

    entities: Ints
    relations: Ints
    known_from: Ints  # For each entity.

    @classmethod
    def of_all(cls, data: Dataset) -> Self:
        """Every name under the id that it has, as known from the start."""
        entities = np.arange(data.num_entities)
        return cls(entities, np.arange(data.num_relations), np.zeros_like(entities))

    @classmethod
    def of_listed(cls, data: Dataset) -> Self:
        """The entities that the user gave a type or a group. Those are known before any event."""
        details = [texts for texts in (data.entities.types, data.entities.groups) if texts]
        listed = np.flatnonzero([any(texts) for texts in zip(*details, strict=True)])
        none = listed[:0]
        return cls(none, none, none).including(data, listed, none, known_from=0)

    def including(self, data: Dataset, entities: Ints, relations: Ints, known_from: Ints | int) -> Self:
        """These names, and after them any further `entities` and `relations` of `data`."""
        more_entities, steps = _further(self.entities, entities, known_from, data.entities)
        more_relations, _ = _further(self.relations, relations, known_from, data.relations)
        return type(self)(
            np.append(self.entities, more_entities),
            np.append(self.relations, more_relations),
            np.append(self.known_from, steps),
        )

    def including_facts(self, data: Dataset, facts: Ints) -> Self:
        return self.including(data, facts[:, ENDS], facts[:, [RELATION]], known_from=facts[:, [STEP]] + 1)

    def vocabularies(self, data: Dataset) -> tuple[Vocabulary, Vocabulary]:
        return _chosen(data.entities, self.entities), _chosen(data.relations, self.relations)

    def new_ids(self, data: Dataset) -> tuple[Ints, Ints]:
        """For each entity and each relation of `data`, its new id or -1."""
        return _places(self.entities, data.num_entities), _places(self.relations, data.num_relations)

    def facts(self, data: Dataset, facts: Ints) -> Ints:
        """`facts` of `data` under the new ids."""
        return renumbered(facts, *self.new_ids(data))

    def kept(self, data: Dataset, end: int) -> KeptCells | None:
        """The kept cells of the rows of `data` that start before the step `end`, under the new ids."""
        return data.kept and data.kept.only(data.kept.spans[:, STEP] < end).renumbered(*self.new_ids(data))


def _further(known: Ints, ids: Ints, steps: Ints | int, names: Vocabulary) -> tuple[Ints, Ints]:
    """Those of `ids` that are not `known`, each once and in their order, and the least of their `steps`."""
    first = np.full(len(names), NEVER + 1)
    np.minimum.at(first, ids.ravel(), np.broadcast_to(steps, ids.shape).ravel())
    first[known] = NEVER + 1
    sides = names.sides or [""] * len(names)
    further = sorted(
        np.flatnonzero(first <= NEVER).tolist(), key=lambda id_: (first[id_], names[id_], sides[id_])
    )
    return np.array(further, dtype=np.int64), first[further]


def _chosen(names: Vocabulary, ids: Ints) -> Vocabulary:
    places = ids.tolist()
    details = {key: [texts[id_] for id_ in places] for key, texts in names.details.items()}
    return Vocabulary(names.kind, [names[id_] for id_ in places], **details)


def _places(ids: Ints, count: int) -> Ints:
    places = np.full(count, -1)
    places[ids] = np.arange(len(ids))
    return places
