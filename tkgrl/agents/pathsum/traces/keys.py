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

from tkgrl._kernels.traces import FIELDS, fill_fields
from tkgrl._utils.arrays import Ints
from tkgrl.data.attributes import Attributes

_OF_INVERSE = {"s": "e", "e": "s", "q": "~q", "~q": "q", "Gs": "Ge", "Ge": "Gs", "Rs": "Re", "Re": "Rs"}
# The column of a fact's field values that holds each field of its inverse.
INVERSE_FIELDS = [FIELDS.index(_OF_INVERSE.get(field, field)) for field in FIELDS]


def usable(keys: Iterable[str], has_attributes: bool) -> list[str]:
    """`keys`, less those that speak of groups or roles if the entities have none."""
    of_attributes = {"Gs", "Ge", "Rs", "Re", "same"}
    return [key for key in keys if has_attributes or of_attributes.isdisjoint(key.split())]


def stored_as(key: str) -> str:
    """The key of the table that answers `key`."""
    return " ".join(sorted(key.replace("~q", "q").split()))


def mirrored(key: str) -> str:
    """The key with subject and object swapped. Every fact has its inverse, so both count the same."""
    return " ".join(word if "q" in word else _OF_INVERSE.get(word, word) for word in key.split())


def fact_codes(facts: Ints, places: Ints, attributes: Attributes, num_relations: int) -> Ints:
    """`field_values` of `facts` [F, 4] times `places`, without a table of those values."""
    s, q, e, _ = facts.T
    place = dict(zip(FIELDS, places, strict=True))
    group = attributes.group
    role = attributes.role
    relations = np.arange(2 * num_relations)
    codes = (relations * place["q"] + np.roll(relations, num_relations) * place["~q"])[q]
    for end, word in ((s, "s"), (e, "e")):
        if (
            parts := np.arange(len(group)) * place[word]
            + group * place[f"G{word}"]
            + role * place[f"R{word}"]
        ).any():
            codes += parts[end]
    if place["same"]:
        codes += (group[s] == group[e]) * place["same"]
    return codes


def field_values(s: Ints, q: Ints, e: Ints, attributes: Attributes, num_relations: int) -> Ints:
    """[rows, FIELDS], for probes and facts alike."""
    values = np.empty((len(s), len(FIELDS)), dtype=np.int32)
    s, q, e = np.array([s, q, e], dtype=np.int64)  # Of one type, so that the kernel is compiled once.
    fill_fields(s, q, e, attributes.group, attributes.role, num_relations, values)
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
