"""Which header names mean subject, relation, object and time."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

Positions = tuple[int, ...]

_EXPORTS = {
    "ICEWS": "sourcename eventtext targetname eventdate",
    "ACLED": "actor1 eventtype actor2 eventdate",
    "GDELT": "actor1name eventcode actor2name sqldate",
    "GDELT 2": "actor1name eventcode actor2name day",
}
# In pairs, so that the "subject" of an e-mail is not read beside its "to".
_ENDS = (
    *("subject object", "head tail", "source target", "source destination", "src dst", "from to", "s o"),
    *("sender receiver", "sender recipient", "actor target", "actor1 actor2", "entity1 entity2", "subj obj"),
)
# In tiers: a word of an earlier one wins.
RELATION_WORDS = ("relation predicate relationship rel r p", "relationtype eventtype action verb event type")
TIME_WORDS = ("date eventdate datetime", "time timestamp eventtime ts t when", "day step week month year")
START_WORDS = "start startdate starttime begin begindate since validfrom datefrom fromdate startyear"
# For files whose purpose is known, so that each column can be told by itself.
ROLE_WORDS = {
    "subject": ("subject", "head source src from sender actor actor1 s h"),
    "relation": (*RELATION_WORDS, "eventtext"),
    "object": ("object", "tail target destination dst to receiver recipient actor2 o"),
    "time": TIME_WORDS,
}


def plain(cell: str) -> str:
    """What is left of a header cell without case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def word_positions(header: Sequence[str], words: str) -> list[int]:
    """The columns that go by one of `words`, or else by one of them with "name" or "id" after it."""
    cells = _plain_cells(tuple(header))
    for wanted in _with_endings(words):
        if not wanted.isdisjoint(cells):
            return [position for position, cell in enumerate(cells) if cell in wanted]
    return []


@lru_cache(maxsize=1)  # Each row that might be the header is searched for dozens of words in turn.
def _plain_cells(header: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(plain, header))


@cache
def _with_endings(words: str) -> list[set[str]]:
    return [{word + ending for word in words.split()} for ending in ("", "name", "id")]


def tier_positions(header: Sequence[str], tiers: Sequence[str]) -> list[int]:
    return next(filter(None, (word_positions(header, words) for words in tiers)), [])


def end_positions(header: Sequence[str]) -> list[list[int]] | None:
    """The columns that could be the subject, and the object, if `header` names one such pair."""
    pairs = ([word_positions(header, word) for word in pair.split()] for pair in _ENDS)
    ends = [pair for pair in pairs if all(pair)]
    return ends[0] if len(ends) == 1 else None


def obvious_positions(header: Sequence[str]) -> Positions | None:
    """Where the four stand, if `header` is a known export's or leaves no doubt."""
    cells = list(map(plain, header))
    for names in map(str.split, _EXPORTS.values()):
        if all(cells.count(name) == 1 for name in names):
            return tuple(map(cells.index, names))
    if (ends := end_positions(header)) is None:
        return None
    return _only(ends[0], tier_positions(header, RELATION_WORDS), ends[1], tier_positions(header, TIME_WORDS))


def edge_positions(header: Sequence[str]) -> Positions | None:
    """Where subject, object and time stand, if `header` names a time, two more and no relation."""
    times, named = tier_positions(header, TIME_WORDS), [p for p, cell in enumerate(header) if plain(cell)]
    others = [[position] for position in named if position not in times]
    if len(others) != 2 or tier_positions(header, RELATION_WORDS):
        return None
    return _only(*end_positions(header) or others, times)


def _only(*found: list[int]) -> Positions | None:
    return tuple(only for [only] in found) if all(len(positions) == 1 for positions in found) else None


def named_positions(header: Sequence[str], name: str) -> list[int]:
    """The columns called `name`. An exact spelling wins."""
    exact = [position for position, cell in enumerate(header) if cell == name]
    return exact or [position for position, cell in enumerate(header) if plain(cell) == plain(name) != ""]
