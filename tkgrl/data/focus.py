"""Narrowing what is trained and measured to the relations that matter. The history keeps all facts."""

from dataclasses import replace
from typing import Any

from tkgrl._utils.errors import UserError
from tkgrl.data.dataset import SPLITS, Dataset, asked_among
from tkgrl.data.tables.options import listed
from tkgrl.data.vocabulary import Vocabulary


def with_asked_relations(data: Dataset, relations: Any) -> Dataset:
    """`relations` are a list of names, or a text with commas between them."""
    names = [str(name) for name in listed(relations) if name != ""]
    if not names:
        raise UserError("--relations needs the name of at least one relation.")
    ids = data.relations.find_all(_rejoined(names, data.relations) if isinstance(relations, str) else names)
    focused = replace(data, asked_relations=tuple(sorted(set(ids))))
    for split in SPLITS:
        if len(data.split(split)) and not len(asked_among(focused, data.split(split))):
            raise UserError(f"The {split} split of {data.name} has no fact of those --relations. Name more.")
    count = len(asked_among(focused, data.facts))
    note = f"only {count:,} fact(s), of {len(set(ids)):,} relation(s), are asked for (--relations)"
    return replace(focused, notes=(*data.notes, note))


def _rejoined(parts: list[str], known: Vocabulary) -> list[str]:
    """A name may have commas of its own, so the longest run of `parts` that makes one is taken for it."""
    names, start = [], 0
    while start < len(parts):
        runs = (
            (end, comma.join(parts[start:end]))
            for end in range(len(parts), start, -1)
            for comma in (", ", ",")
        )
        start, name = next(((end, run) for end, run in runs if known.alike(run)), (start + 1, parts[start]))
        names.append(name)
    return names
