"""From the texts of name columns to names, each once."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import count, filterfalse

import numpy as np

from tkgrl._utils.errors import quoted
from tkgrl.data.tables.source import Column
from tkgrl.data.vocabulary import usual_form

# What spreadsheets, databases, R and pandas write for a missing value.
NEVER_NAMES = frozenset(
    [
        r"\N",
        r"<NA>",
        r"#N/A",
        r"#REF!",
        r"#VALUE!",
        r"#DIV/0!",
        r"#NAME?",
        r"#NUM!",
        r"#NULL!",
        r"#SPILL!",
        r"#CALC!",
    ]
)
MISSING_MARKS = NEVER_NAMES | {"NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"}
_FLOAT_ID = re.compile(r"-?[0-9]+\.0")


def missing_marks(texts: list[str], known: Collection[str]) -> set[str]:
    """Those of `texts` that stand for no name. NA does not if it is `known`, or among codes like it."""
    if not (marks := set(MISSING_MARKS.intersection(texts))):
        return marks

    def shape(name: str) -> tuple[object, ...]:
        return len(name), name.isalpha(), name.isupper(), name.islower()

    shapes = Counter(map(shape, {*texts, *known} - MISSING_MARKS - {""}))
    codes = {mark for mark in marks if mark.isalpha() and 2 * shapes[shape(mark)] > shapes.total()}
    return marks.difference(codes, known)


def whole_ids(texts: list[str], elsewhere: Iterable[str]) -> dict[str, str]:
    """`texts` without ".0", if all have it, as pandas saves ids with a gap, but not `elsewhere`."""
    if not all(map(_FLOAT_ID.fullmatch, filter(None, texts))):
        return {}
    whole = {text: text.removesuffix(".0") for text in texts if text}
    return {} if set(whole.values()).isdisjoint(elsewhere) else whole


def twins(texts: list[str]) -> dict[str, str]:
    """The usual form of each name that is spelled in several ways. One with a single spelling keeps it."""
    forms = {name: form for name in filterfalse(str.isascii, texts) if (form := usual_form(name)) != name}
    spellings = Counter(forms.values())
    spellings.update(filter(spellings.__contains__, texts if forms else ()))
    return {name: form for name, form in forms.items() if spellings[form] > 1}


def in_order(column: Column) -> Column:
    """With each name once, sorted, so that the order of rows decides no id."""
    numbers = dict(zip(dict.fromkeys(sorted(column.texts)), count()))
    return Column(list(numbers), np.fromiter(map(numbers.__getitem__, column.texts), np.int32)[column.codes])


def look_alike_notes(names: list[str]) -> list[str]:
    keys = [name.casefold().replace(" ", "") for name in names]
    if len(last := dict(zip(keys, names, strict=True))) == len(names):
        return []
    pairs = [(name, last[key]) for name, key in zip(names, keys, strict=True) if last[key] != name]
    if not pairs:  # In two-sided data, a subject and an object may have the very same name.
        return []
    example = " and ".join(map(quoted, pairs[0]))
    return [
        f"{len(pairs):,} name(s) differ from another only in case or spaces, and are kept apart: {example}"
    ]
