"""Keys: the ways in which facts are grouped for counting.

A key is a few words, such as "s q Ge". It matches the facts that agree with a probe (s, q, e) on each:

    s, q, e     the subject, the relation, the object
    Gs, Ge      the group of the subject, of the object
    Rs, Re      their roles
    same        whether subject and object are in one group
    ~q          the fact's relation is the inverse of the probe's
    new         the fact began its pair's history, or ended a long silence
"""

from collections.abc import Iterable
from functools import cache

import numpy as np

from tkgrl._kernels.traces import FIELDS
from tkgrl.core.arrays import Ints
from tkgrl.data.attributes import Attributes


def usable(keys: Iterable[str], has_attributes: bool) -> list[str]:
    """`keys`, less those that speak of groups or roles if the entities have none."""
    of_attributes = {"Gs", "Ge", "Rs", "Re", "same"}
    return [key for key in keys if has_attributes or of_attributes.isdisjoint(key.split())]


def stored_as(key: str) -> str:
    """The key of the table that answers `key`."""
    return " ".join(sorted(key.replace("~q", "q").split()))


def field_values(s: Ints, q: Ints, e: Ints, attributes: Attributes, num_relations: int) -> Ints:
    """[rows, FIELDS], for probes and facts alike."""
    values = np.empty((len(s), len(FIELDS)), dtype=np.int32)
    values[:, 0], values[:, 1], values[:, 2] = s, q, e
    values[:, 3], values[:, 4] = attributes.group[s], attributes.group[e]
    values[:, 5], values[:, 6] = attributes.role[s], attributes.role[e]
    values[:, 7] = values[:, 3] == values[:, 4]
    values[:, 8] = np.where(q < num_relations, q + num_relations, q - num_relations)
    return values


@cache
def place_values(key: str, num_entities: int, num_relations: int) -> Ints:
    """[FIELDS]: what turns a row of field values into its code under `key`, by a dot product."""
    places, size = np.zeros(len(FIELDS), dtype=np.int64), 1
    for field in sorted(set(key.split()) - {"new"}, key=lambda field: field.lstrip("~")):
        places[FIELDS.index(field)] = size
        size *= {"q": 2 * num_relations, "~q": 2 * num_relations, "same": 2}.get(field, num_entities + 1)
    if size >= 2**63:
        raise OverflowError(f"the key {key!r} has too many values")
    return places
