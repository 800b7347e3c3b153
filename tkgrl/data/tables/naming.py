"""From the texts of name columns to names, each once."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from tkgrl.core.errors import quoted
from tkgrl.data.tables.source import Column

_FLOAT_ID = re.compile(r"-?[0-9]+\.0")


def in_order(column: Column) -> Column:
    """With each name once, sorted, so that the order of rows decides no id."""
    texts, distinct = column.texts, set(column.texts)
    forms = {
        text: unicodedata.normalize("NFC", text)
        for text in distinct
        if not unicodedata.is_normalized("NFC", text)
    }
    counts = Counter(forms.values())
    # A name that has one form throughout stays as it is typed.
    if twins := {text: form for text, form in forms.items() if form in distinct or counts[form] > 1}:
        texts = [twins.get(text, text) for text in texts]
        distinct = set(texts)
    numbers = {text: number for number, text in enumerate(sorted(distinct))}
    return Column(list(numbers), np.array([numbers[text] for text in texts], dtype=np.int32)[column.codes])


def whole_ids(texts: list[str], elsewhere: Iterable[str]) -> list[str]:
    """`texts` without their ".0", if all have it, as pandas saves ids with a gap, but not `elsewhere`."""
    if all(map(_FLOAT_ID.fullmatch, filter(None, texts))):
        whole = [text.removesuffix(".0") for text in texts]
        if not set(filter(None, whole)).isdisjoint(elsewhere):
            return whole
    return texts


def case_notes(names: list[str]) -> list[str]:
    spellings = {name.casefold(): name for name in names}
    if not (twins := [name for name in names if spellings[name.casefold()] != name]):
        return []
    pair = f"{quoted(twins[0])} and {quoted(spellings[twins[0].casefold()])}"
    return [f"{len(twins):,} name(s) differ from another only in case and are kept apart, such as {pair}"]
