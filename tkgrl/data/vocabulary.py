"""Names of entities or relations, and finding one as a user types it."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from tkgrl.core.errors import UserError, quoted

_SUGGESTIONS = 3


def plain_name(name: str) -> str:
    """What is left of a name once case, underscores, spacing and YAGO's angle brackets are set aside."""
    text = unicodedata.normalize("NFKC", name).casefold().strip()
    if text.startswith("<") and text.endswith(">"):
        text = text[1:-1]
    return " ".join(text.replace("_", " ").split())


class Vocabulary:
    """An immutable list of names, in which a name's position is its id."""

    def __init__(self, kind: str, names: Iterable[str]) -> None:
        self.kind = kind
        self.names = tuple(names)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, id_: int) -> str:
        return self.names[id_]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.names == other.names

    def __hash__(self) -> int:
        return hash(self.names)

    def find(self, name: str) -> int:
        """The id of `name`. An exact spelling wins; else case and underscores are ignored."""
        name = str(name)
        matches = self._ids_by_plain_name.get(plain_name(name), [])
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

    @cached_property
    def _ids_by_plain_name(self) -> dict[str, list[int]]:
        ids = defaultdict(list)
        for id_, name in enumerate(self.names):
            ids[plain_name(name)].append(id_)
        return dict(ids)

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
