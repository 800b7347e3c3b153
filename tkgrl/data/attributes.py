"""Static side information: the group that an entity belongs to, and its role there."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl.data.vocabulary import Vocabulary, plain_name

_BRACKETED = re.compile(r"(.+) \(([^()]+)\)")
_LEAST_SHARE = 0.25  # Fewer brackets than this only tell namesakes apart, as in "Paris (film)".
_NEARLY_ALL = 0.8


def name_parts(names: Sequence[str], least_share: float = _LEAST_SHARE) -> list[tuple[str, str]] | None:
    """(A, B) for each name "A (B)" and ("", name) for any other, or None if few names have brackets."""
    plain = [plain_name(name) for name in names]
    matches = [_BRACKETED.fullmatch(name) for name in plain]
    if len(names) - matches.count(None) < least_share * len(names):
        return None
    return [(match[1], match[2]) if match else ("", name) for match, name in zip(matches, plain, strict=True)]


@dataclass(frozen=True, eq=False)
class Attributes:
    """A group and a role for each entity, as ids below the number of entities plus one. Equal by value."""

    group: Ints
    role: Ints  # 0 for an entity that stands for its whole group.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attributes) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(np.array([self.group, self.role], dtype=np.int64).data).digest()

    @classmethod
    def none(cls, num_entities: int) -> Self:
        """Each entity alone in its group."""
        return cls(np.arange(num_entities), np.zeros(num_entities, dtype=np.int64))

    @classmethod
    def of_names(cls, names: Sequence[str], least_share: float = _LEAST_SHARE) -> Self:
        """Reads "Police (Australia)" as the role "Police" in the group that "Australia" is in too."""
        if (parts := name_parts(names, least_share)) is None:
            return cls.none(len(names))
        return cls._of_parts(parts)

    @classmethod
    def of_entities(cls, entities: Vocabulary, least_share: float = _LEAST_SHARE) -> Self:
        """By the groups that the user gave, with types for roles; by their names where there are none."""
        if entities.groups is None:
            return cls.of_names(entities.names, least_share)
        named = name_parts(entities.names, 0) or []
        listed = zip(entities.types or [""] * len(entities), map(plain_name, entities.groups), strict=True)
        return cls._of_parts(
            [
                bracketed if not group or bracketed == ("", group) else (plain_name(type_) or "member", group)
                for bracketed, (type_, group) in zip(named, listed, strict=True)
            ]
        )

    @classmethod
    def _of_parts(cls, parts: Sequence[tuple[str, str]]) -> Self:
        groups: dict[str, int] = {}
        roles = {"": 0}
        return cls(
            np.array([groups.setdefault(group, len(groups)) for _, group in parts]),
            np.array([roles.setdefault(role, len(roles)) for role, _ in parts]),
        )

    def holds_nearly_all(self, entity: int, by_role: bool = False) -> bool:
        """Whether the group of `entity`, or its role, is so large that sharing it says nothing."""
        shared = self.role if by_role else self.group
        return bool((shared == shared[entity]).mean() >= _NEARLY_ALL)

    @property
    def informative(self) -> bool:
        return bool(self.role.any())


@lru_cache(maxsize=4)
def attributes_of(entities: Vocabulary) -> Attributes:
    """Those of any model that goes by groups."""
    return Attributes.of_entities(entities, 0)


def role_and_group(entities: Vocabulary, id_: int) -> tuple[str, str]:
    """Those of `attributes_of`, as the data spells them. One that stands for a whole group has no role."""
    name = entities[id_].replace("_", " ").strip().removeprefix("<").removesuffix(">")
    match = _BRACKETED.fullmatch(name)
    own = (match[1], match[2]) if match else ("", name)
    group = entities.groups[id_] if entities.groups else ""
    if not group or (not match and plain_name(name) == plain_name(group)):
        return own
    return (entities.types[id_] if entities.types else "") or "member", group
