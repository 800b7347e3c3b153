"""Training on the entities that a batch touches, and a sample that stands in for the idle rest."""

from typing import NamedTuple, Self

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl.data.columns import ENDS


class EntitySample(NamedTuple):
    entities: Ints  # Sorted.
    stands_for: Floats  # How many entities each represents. They add up to all entities.

    @classmethod
    def everyone(cls, num_entities: int) -> Self:
        return cls(np.arange(num_entities), np.ones(num_entities, dtype=np.float32))

    @classmethod
    def drawn(cls, needed: list[Ints], idle: int, num_entities: int, rng: np.random.Generator) -> Self:
        """All ids in the arrays `needed`, and `idle` of the others. 0 takes them all."""
        stands_for = np.zeros(num_entities, dtype=np.float32)
        for ids in needed:
            stands_for[ids] = 1
        others = np.flatnonzero(stands_for == 0)
        sample = rng.permutation(others)[: idle or None]
        stands_for[sample] = len(others) / max(len(sample), 1)
        entities = np.flatnonzero(stands_for)
        return cls(entities, stands_for[entities])

    def rows(self, entities: Ints) -> Ints:
        return np.searchsorted(self.entities, entities)

    def renumbered(self, facts: Ints) -> Ints:
        """`facts` with each entity's row for its id."""
        facts = facts.copy()
        facts[:, ENDS] = self.rows(facts[:, ENDS])
        return facts


def ends(snapshots: list[Ints]) -> list[Ints]:
    """The subjects and objects of each of `snapshots`."""
    return [facts[:, ENDS] for facts in snapshots]
