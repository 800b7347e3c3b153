"""Which header names mean subject, relation, object and time."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from tkgrl.data.tables.time_parts import part_roles

Positions = dict[str, int]  # By role, from 0.

# The subject, relation and object of each, and then its times, the best first.
_EXPORTS = {
    "ICEWS": "sourcename eventtext targetname eventdate",
    "ACLED": "actor1 eventtype actor2 eventdate",
    "GDELT": "actor1name eventcode actor2name dateadded sqldate day",
    "UCDP": "sidea typeofviolence sideb datestart year+month+day",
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


@lru_cache(maxsize=1000)  # Each row that might be the header is searched for dozens of words in turn.
def plain(cell: str) -> str:
    """What is left of a header cell without case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def word_positions(header: Sequence[str], *tiers: str) -> list[int]:
    """The columns that go by a word of the first tier that has any. A word may end in "name" or "id"."""
    cells = list(map(plain, header))
    wanted = next((words for words in _with_endings(tiers) if not words.isdisjoint(cells)), set[str]())
    return [position for position, cell in enumerate(cells) if cell in wanted]


@cache
def _with_endings(tiers: tuple[str, ...]) -> list[set[str]]:
    return [{word + ending for word in words.split()} for words in tiers for ending in ("", "name", "id")]


def named_positions(header: Sequence[str], name: str) -> list[int]:
    """The columns called `name`. An exact spelling wins."""
    exact = [position for position, cell in enumerate(header) if cell == name]
    return exact or [position for position, cell in enumerate(header) if plain(cell) == plain(name) != ""]


def end_positions(header: Sequence[str]) -> list[list[int]] | None:
    """The columns that could be the subject, and the object, if `header` names one such pair."""
    pairs = ([word_positions(header, word) for word in pair.split()] for pair in _ENDS)
    ends = [pair for pair in pairs if all(pair)]
    return ends[0] if len(ends) == 1 else None


def known_export(header: Sequence[str]) -> tuple[str, Positions] | None:
    """The publisher whose `header` it is, and where its events stand."""
    cells = list(map(plain, header))
    for publisher, words in _EXPORTS.items():
        subject, relation, object_, *times = words.split()
        for names in ([subject, relation, object_, *time.split("+")] for time in times):
            if all(cells.count(name) == 1 for name in names):
                places = list(map(cells.index, names))
                return publisher, dict(zip(list(ROLE_WORDS)[:3], places, strict=False)) | part_roles(
                    "time", places[3:]
                )
    return None


def obvious_positions(header: Sequence[str]) -> Positions | None:
    """Where the events stand, if `header` leaves no doubt. Without a relation it may have no other column."""
    times = word_positions(header, *TIME_WORDS)
    relations = word_positions(header, *RELATION_WORDS)
    calendar = [position for word in ("year", "month", "day") for position in word_positions(header, word)]
    if len(times) > 1 and [plain(header[p]) for p in calendar] == ["year", "month", "day"][: len(times)]:
        times = calendar
    elif len(times) != 1:
        return None
    ends = end_positions(header)
    others = [[p] for p, cell in enumerate(header) if plain(cell) and p not in times]
    if ends and relations:
        candidates = {"subject": ends[0], "relation": relations, "object": ends[1]}
    elif len(others) == 2 and not relations:
        candidates = dict(zip(("subject", "object"), ends or others, strict=True))
    else:
        return None
    if any(len(positions) > 1 for positions in candidates.values()):
        return None
    return {role: only for role, [only] in candidates.items()} | part_roles("time", times)
