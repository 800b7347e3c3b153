"""Names of entities or relations, and finding one as a user types it."""

import difflib
import heapq
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.entity_numbers import EntityNumbers

SIDES = ("subject", "object")
_SUGGESTIONS, _UNKNOWN_SHOWN = 3, 5
_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_LOOK_ALIKES: dict[int, int | str | None] = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # Full-width letters, digits and signs.
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " "),
    **dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF]),  # These have no width.
}


def usual_form(name: str) -> str:
    """The one spelling of all that a reader cannot tell from `name`."""
    return unicodedata.normalize("NFC", name.translate(_LOOK_ALIKES)).strip() or name


def check_name_counts(name: str, entities: int, relations: int) -> None:
    for kind, count, limit in (
        ("entity", entities, limits.ENTITIES),
        ("relation", relations, limits.RELATIONS),
    ):
        if count > limit:
            raise UserError(f"{name} has {count:,} {kind} names; the limit is {limit:,}. Check --columns.")


def plain_name(name: str) -> str:
    """What is left of a name once case, underscores, spacing and YAGO's angle brackets are set aside."""
    text = unicodedata.normalize("NFKC", name).casefold().strip()
    if text.startswith("<") and text.endswith(">"):
        text = text[1:-1]
    return " ".join(text.replace("_", " ").split())


def _unaccented(text: str) -> str:
    """Only Latin's accents go. The marks of other scripts are letters' own parts."""
    return text if text.isascii() else unicodedata.normalize("NFD", text).translate(_ACCENTS)


def _spellings(name: str) -> tuple[str, str]:
    """`name`, and the one form of all that only a program's way of saving tells from it."""
    whole = name.removesuffix(".0")
    return name, whole if whole.isdigit() else name if name.isascii() else usual_form(name)


class Vocabulary:
    """An immutable list of names, in which a name's position is its id.

    Each of the following is None, or has a text for each name.

    sides: `subject` or `object`, in two-sided data. One name may then be on both.
    types, groups: what the user has said of each, or "".

    The user's `numbers` for each name serve only as features, so they are no part of a fingerprint.
    """

    def __init__(
        self,
        kind: str,
        names: Iterable[str],
        sides: Iterable[str] | None = None,
        types: Iterable[str] | None = None,
        groups: Iterable[str] | None = None,
        numbers: EntityNumbers | None = None,
    ) -> None:
        self.kind, self.numbers = kind, numbers
        self.names = tuple(names)
        self.sides, self.types, self.groups = (
            None if each is None else tuple(each) for each in (sides, types, groups)
        )
        if any(len(each) != len(self.names) for each in self.details.values()):
            raise UserError("Sides, types and groups must have one text for each name.")

    @property
    def details(self) -> dict[str, tuple[str, ...]]:
        """Those of `sides`, `types` and `groups` that it has."""
        return {key: each for key in ("sides", "types", "groups") if (each := getattr(self, key)) is not None}

    def extended(self, names: Sequence[str], sides: Sequence[str] | None = None) -> "Vocabulary":
        """These names and then more, which have no type or group."""
        added = {"sides": sides or ()}
        details = {
            key: (*details, *added.get(key, [""] * len(names))) for key, details in self.details.items()
        }
        longer = Vocabulary(
            self.kind,
            (*self.names, *names),
            **details,
            numbers=self.numbers and self.numbers.extended(len(names)),
        )
        count = len(self)
        # Indexing the names again would take longer than all else that a day's new events call for.
        longer._ids = longer._indexed(self._ids, count)
        longer._ids_by_plain_name = longer._indexed_plainly(self._ids_by_plain_name, count)
        return longer

    def only(self, ids: Sequence[int]) -> "Vocabulary":
        """The names of `ids`, in that order."""
        details = {key: [texts[id_] for id_ in ids] for key, texts in self.details.items()}
        return Vocabulary(
            self.kind,
            [self.names[id_] for id_ in ids],
            **details,
            numbers=self.numbers and self.numbers.only(ids),
        )

    def with_any_new(
        self, names: Sequence[str], sides: Sequence[str] | None = None
    ) -> tuple["Vocabulary", Ints]:
        """These names and then any of `names` that they lack, with the id of each of `names`."""
        ids = np.array([-1 if id_ is None else id_ for id_ in self.ids_of(names, sides)], dtype=np.int64)
        if not (new := np.flatnonzero(ids < 0).tolist()):
            return self, ids
        ids[new] = len(self) + np.arange(len(new))
        return self.extended([names[place] for place in new], sides and [sides[place] for place in new]), ids

    def alike(self, name: str) -> str | None:
        """A name that differs from `name` in no more than case, spaces and underscores, if there is one."""
        return next((self.names[id_] for id_ in self._ids_by_plain_name.get(plain_name(name), [])[-1:]), None)

    def ids_of(self, names: Sequence[str], sides: Sequence[str] | None = None) -> list[int | None]:
        """The id of each of `names` as another file would spell it: the same text, or 5.0 for 5."""
        keys = zip(sides or [""] * len(names), names, strict=True)
        forms = ([(side, form) for form in _spellings(name)] for side, name in keys)
        return [next((self._ids[key] for key in each if key in self._ids), None) for each in forms]

    @cached_property
    def _ids(self) -> dict[tuple[str, str], int]:
        return self._indexed({}, 0)

    def _indexed(self, earlier: dict[tuple[str, str], int], first: int) -> dict[tuple[str, str], int]:
        """The ids by side and spelling, given the `earlier` ones, of the names before the id `first`."""
        ids = dict(earlier)
        for id_, name in enumerate(self.names[first:], first):
            side = self.sides[id_] if self.sides else ""
            usual = _spellings(name)[-1]
            if (side, usual) not in ids or self.names[ids[side, usual]] != usual:  # An exact spelling wins.
                ids[side, usual] = id_
            ids[side, name] = id_
        return ids

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, id_: int) -> str:
        return self.names[id_]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.names, self.details) == (other.names, other.details)

    def __hash__(self) -> int:
        return hash(self.names)

    def find(self, name: str, side: str | None = None) -> int:
        """The id of `name`, on any `side`. An exact spelling wins; else case and underscores are ignored."""
        name = str(name)
        matches = self._ids_by_plain_name.get(plain_name(name), [])
        if self.sides and matches:
            on_side = [id_ for id_ in matches if side in (None, self.sides[id_])]
            if not on_side:
                raise UserError(
                    f"{quoted(name)} is never the {side} here. Give it as the {self.sides[matches[0]]}."
                )
            if len({self.sides[id_] for id_ in on_side}) > 1:
                raise UserError(
                    f"{quoted(name)} is both a subject and an object in this data. Say which side."
                )
            matches = on_side
        exact = [id_ for id_ in matches if self.names[id_] == name]
        if exact or len(matches) == 1:
            return (exact or matches)[0]
        if matches:
            raise UserError(
                f"The {self.kind} {quoted(name)} could be {self._list(matches)}. Spell it exactly."
            )
        near = self._nearest(plain_name(name)[:200])
        remedy = (
            f"Did you mean {self._list(near)}?"
            if near
            else f"Names in this dataset look like {self._list(range(min(len(self), _SUGGESTIONS)))}."
        )
        raise UserError(f"Unknown {self.kind} {quoted(name)}. {remedy}")

    def find_all(self, names: Sequence[str], side: str | None = None) -> list[int]:
        """`find` for each of `names`. The error tells of several that are unknown, and counts the rest."""
        unknown = [name for name in names if plain_name(name) not in self._ids_by_plain_name]
        faults = []
        for name in unknown[:_UNKNOWN_SHOWN]:
            try:
                self.find(name)
            except UserError as error:
                faults.append(str(error))
        if more := unknown[_UNKNOWN_SHOWN:]:
            faults.append(f"{len(more):,} more are unknown.")
        if faults:
            raise UserError(" ".join(faults))
        return [self.find(name, side) for name in names]

    def completions(self, typed: str, most: int) -> list[str]:
        """Names that hold `typed`, whatever their accents: first at their start, then at that of a word."""
        typed = _unaccented(plain_name(typed))
        containing = ((name, id_) for id_, name in enumerate(self._unaccented_names) if typed in name)
        best = heapq.nsmallest(
            2 * most,  # A name may be on both sides.
            containing,
            lambda found: (
                not found[0].startswith(typed),
                f" {typed}" not in found[0],
                len(found[0]),
                found[0],
            ),
        )
        return list(dict.fromkeys(self.names[id_] for _, id_ in best))[:most]

    def suggestions(self, name: str) -> list[str]:
        """What may have been meant by a `name` that `find` refuses."""
        ids = self._ids_by_plain_name.get(plain_name(name)) or self._nearest(plain_name(name)[:200])
        return [own for own in dict.fromkeys(self.names[id_] for id_ in ids) if own != name]

    @cached_property
    def _unaccented_names(self) -> list[str]:
        return [_unaccented(plain_name(name)) for name in self.names]

    @cached_property
    def _ids_by_plain_name(self) -> dict[str, list[int]]:
        return self._indexed_plainly({}, 0)

    def _indexed_plainly(self, earlier: dict[str, list[int]], first: int) -> dict[str, list[int]]:
        ids = dict(earlier)
        for id_, key in enumerate(map(plain_name, self.names[first:]), first):
            ids[key] = [*ids.get(key, ()), id_]
        return ids

    def _nearest(self, typed: str) -> list[int]:
        known = self._ids_by_plain_name
        misspelt = difflib.get_close_matches(typed, known, n=_SUGGESTIONS, cutoff=0.7)
        longer = sorted((name for name in known if typed and typed in name), key=len)
        # "Obama" should offer "Barack Obama" before look-alikes such as "Osama".
        whole_word = [name for name in longer if f" {typed} " in f" {name} "]
        near = dict.fromkeys(whole_word[:2] + misspelt + longer)
        return [known[name][0] for name in near][:_SUGGESTIONS]

    def _list(self, ids: Iterable[int]) -> str:
        return " or ".join(quoted(self.names[id_]) for id_ in ids)
