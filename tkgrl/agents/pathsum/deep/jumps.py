"""What the merged walk falls back on in a static graph: a jump to an object of the relation, or to anyone."""

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl.data.columns import OBJECT, RELATION
from tkgrl.data.graph.history import History
from tkgrl.interfaces.paths import Support, jump_path

_FACTS_OF_ANYONE = 0.1  # What each entity counts for, besides its facts.


def jump_distribution(history: History, relations: Ints) -> Floats:
    """[Q, entities]"""
    counts, rows = _counts(history, relations)
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)[rows]


def jump_chances(history: History, facts: Ints) -> Floats:
    """[F]: that of the object of each of the training `facts`, which does not count itself."""
    chances = np.empty(len(facts))
    for relation in np.unique(facts[:, RELATION]):  # One at a time, since there may be many of both.
        [counts], rows = _counts(history, relation[None])[0], facts[:, RELATION] == relation
        chances[rows] = (counts[facts[rows, OBJECT]] - 1) / (counts.sum() - 1)
    return chances


def jump_supports(history: History, relation: int, answers: Ints) -> list[Support]:
    [chances] = jump_distribution(history, np.array([relation]))[:, answers].tolist()
    pairs = zip(answers.tolist(), chances, strict=True)
    return [Support([jump_path(history, relation, answer, chance)], chance) for answer, chance in pairs]


def _counts(history: History, relations: Ints) -> tuple[Floats, Ints]:
    """[distinct relations, entities], and the row of each of `relations`."""
    distinct, rows = np.unique(relations, return_inverse=True)
    return history.object_counts(distinct) + _FACTS_OF_ANYONE, rows
