"""Reading a table whose rows each name one of a split's queries, by its fact and the side asked for."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import UserError, choose, quoted
from tkgrl.data.columns import ENDS, OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.source import Layout, Source
from tkgrl.data.vocabulary import SIDES, Vocabulary

KEY = ("subject", "relation", "object", "time", "side")


def stated(ranked_facts: Ints, data: Dataset) -> dict[str, list[Any]]:
    """The columns that name each query: its fact as the data holds it, and the side asked for."""
    backwards, relation = np.divmod(ranked_facts[:, RELATION], data.num_relations)
    subject, object_ = np.where(
        backwards, ranked_facts[:, [OBJECT, SUBJECT]].T, ranked_facts[:, ENDS].T
    ).tolist()
    times = {
        step: "" if data.static else data.timeline.label(step)
        for step in np.unique(ranked_facts[:, STEP]).tolist()
    }
    return {
        "subject": [data.entities[entity] for entity in subject],
        "relation": [data.relations[number] for number in relation.tolist()],
        "object": [data.entities[entity] for entity in object_],
        "time": [times[step] for step in ranked_facts[:, STEP].tolist()],
        "side": [("object", "subject")[side] for side in backwards.tolist()],
    }


def keyed_layout(source: Source, needed: str, kind: str, optional: tuple[str, ...] = ()) -> Layout:
    """That of a `kind` of file, whose header has the `KEY`, one more `needed` column, and any `optional`."""
    line, names = source.top[0] if source.top else (0, [])
    positions = {name.lower(): position for position, name in enumerate(names)}
    if missing := [name for name in (*KEY, needed) if name not in positions]:
        raise UserError(
            f"{source.name} has no column {missing[0]!r}. {kind} needs {', '.join(KEY)} and {needed}."
        )
    source.padding = ""  # A name may end in a space.
    wanted = {name: positions[name] for name in (*KEY, needed, *optional) if name in positions}
    return Layout(wanted, line + 1, len(names), (line, names))


def named_queries(
    rows: Rows, column: str, asked: Ints, data: Dataset
) -> Iterator[tuple[int, list[int], str]]:
    """For each row: its number, the rows of `asked` that it names, and its cell of `column`.

    Rows that name one query get the same list, which is empty if the split has no such query.
    """
    places: dict[tuple[int, ...], list[int]] = defaultdict(list)  # Repeated facts are asked repeatedly.
    for place, fact in enumerate(asked.tolist()):
        places[tuple(fact)].append(place)
    as_subject, as_object = (finder(data.entities, side) for side in SIDES)
    relation_id, step_of = finder(data.relations), cache(data.timeline.step)
    columns = (np.array(texts, dtype=object)[codes] for texts, codes in map(rows.column, (*KEY, column)))
    for row, subject, relation, object_, time, side, cell in zip(
        np.flatnonzero(rows.used), *columns, strict=True
    ):
        try:
            choose("side", side := side.strip().lower(), ("object", "subject"))
            given, answer = (as_subject(subject), as_object(object_))[:: 1 if side == "object" else -1]
            directed = relation_id(relation) + (data.num_relations if side == "subject" else 0)
            step = 0 if data.static else step_of(time)
        except UserError as error:
            raise UserError(f"{rows.place(row)}: {error}") from None
        yield row, places[given, directed, answer, step], cell


def check_none_lacking(name: str, lacking: Ints, asked: Ints, data: Dataset) -> None:
    """Refuse the table `name` if it has no row for the `lacking` rows of `asked`."""
    if len(lacking):
        first = ", ".join(
            f"{part} {quoted(cell)}" for part, [cell] in stated(asked[lacking[:1]], data).items()
        )
        raise UserError(f"{name} lacks {len(lacking):,} of the {len(asked):,} queries, such as: {first}.")


def finder(names: Vocabulary, side: str | None = None) -> Callable[[str], int]:
    """From a cell to an id. It holds a name, as it is or as it was written to CSV, or else the id."""
    ids = {str(number): number for number in range(len(names))}
    for spelling in (as_text, str):
        ids |= {
            spelling(name): number
            for number, name in enumerate(names)
            if not names.sides or names.sides[number] == side
        }
    return lambda cell: ids[cell] if cell in ids else names.find(cell, side)
