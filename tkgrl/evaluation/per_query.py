"""Per-query files, with the rank of each query. `evaluate` writes and `compare` reads them."""

import csv
import io
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import UserError, choose, quoted
from tkgrl._utils.files import checked_path, write_atomically
from tkgrl.data.columns import ENDS, OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.opening import open_tables
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.source import Layout, Source
from tkgrl.data.vocabulary import SIDES, Vocabulary
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import is_new
from tkgrl.evaluation.misses import CAUSES, NO_MISS, Misses
from tkgrl.evaluation.protocol import task_description
from tkgrl.evaluation.ranks import Ranks

SUFFIXES = (".csv", ".parquet")
_KEY = ("subject", "relation", "object", "time", "side")
_OF_PROTOCOL = ("split", "task", "filter", "history", "fingerprint")


def checked_target(path: object) -> Path:
    """Where a per-query file is to go, refused before any work if it could not be written there."""
    file = checked_path(path, "A per-query file")
    if file.suffix.lower() not in SUFFIXES or not file.parent.is_dir():
        raise UserError(f"{file} must end in {' or '.join(SUFFIXES)}, and be in a folder that exists.")
    if file.is_file() and file.stat().st_size and not _is_per_query(file):
        raise UserError(
            f"{file} exists and is no per-query file, so it is not replaced. Choose another name."
        )
    return file


def _stated(ranked_facts: Ints, data: Dataset) -> dict[str, list[Any]]:
    """The columns that name each query: its fact as the data holds it, and the side that is asked for."""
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


def _top_answers(top: Ints, evaluator: Evaluator) -> list[str]:
    data = evaluator.dataset
    if not task_description(evaluator.protocol.task).ranks_relations:
        return [data.entities[entity] for entity in top.tolist()]
    names = [*data.relations, *(f"{name} (backwards)" for name in data.relations)]
    return [names[relation] for relation in top.tolist()]


def write_per_query(file: Path, ranks: Ranks, evaluator: Evaluator, misses: Misses | None) -> None:
    """Each row also has the protocol, so that the file cannot be compared under another."""
    data = evaluator.dataset
    about = evaluator.describe() | {"split": evaluator.split}
    assert ranks.probability is not None
    assert ranks.top is not None
    causes = [NO_MISS] * len(ranks.asked) if misses is None else misses.cause.tolist()
    columns = _stated(ranks.asked, data) | {
        "rank": ranks.mean.tolist(),
        "probability": ranks.probability.tolist(),
        "repeated": (is_new(ranks.asked, data) == 0).tolist(),
        **{key: [about[key]] * len(ranks.asked) for key in _OF_PROTOCOL},
        "top_answer": _top_answers(ranks.top, evaluator),
        "miss": ["" if cause == NO_MISS else CAUSES[cause] for cause in causes],
    }
    if file.suffix.lower() == ".csv":
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerows(map(as_text, row) for row in (columns, *zip(*columns.values(), strict=True)))
        return write_atomically(file, text.getvalue().encode())
    from tkgrl.data.tables import duck  # DuckDB is slow to import, and every `Run` imports this module.

    with duck.connect() as database, tempfile.TemporaryDirectory() as folder:
        database.execute("SET enable_progress_bar = false").register(
            "ranks",
            {
                name: np.array(column, object if isinstance(column[0], str) else None)
                for name, column in columns.items()
            },
        )
        database.table("ranks").write_parquet(str(scratch := Path(folder, "ranks.parquet")))
        return write_atomically(file, scratch.read_bytes())


def _layout(source: Source) -> Layout:
    line, names = source.top[0] if source.top else (0, [])
    positions_by_name = {name.lower(): position for position, name in enumerate(names)}
    if missing := [name for name in (*_KEY, "rank") if name not in positions_by_name]:
        raise UserError(
            f"{source.name} has no column {missing[0]!r}. A per-query file needs {', '.join(_KEY)} and rank."
        )
    source.padding = ""  # A name may end in a space.
    wanted = {
        name: positions_by_name[name] for name in (*_KEY, "rank", *_OF_PROTOCOL) if name in positions_by_name
    }
    return Layout(wanted, line + 1, len(names), (line, names))


def _tables(file: Path) -> Iterator[tuple[Source, Layout]]:
    return open_tables(file, TableOptions(), len(_KEY), _layout)


def _is_per_query(file: Path) -> bool:
    try:
        return bool(list(_tables(file)))
    except UserError:
        return False


def read_per_query(file: Path, evaluator: Evaluator) -> tuple[Floats, bool]:
    """The rank of each of the evaluator's queries, and whether the file states that it has their protocol.

    Rows may be in any order, but there must be one for each query.
    """
    data, ranked_facts = evaluator.dataset, evaluator.asked
    rows = Rows(_tables(file))
    if rows.bad:
        raise rows.doubt(f"{file} cannot be read whole.")
    table = {name: rows.column(name) for name in rows.columns}
    about = evaluator.describe() | {"split": evaluator.split}
    for key in filter(table.__contains__, _OF_PROTOCOL):
        if other := {text.strip() for text in table[key].texts} - {about[key]}:
            raise UserError(
                f"{file} was ranked with the {key} {quoted(other.pop())}, not {quoted(about[key])}. "
                "Compare results of one protocol and dataset."
            )

    waiting: dict[tuple[int, ...], list[int]] = defaultdict(list)  # Repeated facts are asked repeatedly.
    for row, fact in enumerate(ranked_facts.tolist()):
        waiting[tuple(fact)].append(row)
    as_subject, as_object = (_finder(data.entities, side) for side in SIDES)
    relation = _finder(data.relations)
    step = cache(data.timeline.step)
    ranks = np.zeros(len(ranked_facts))
    most = max(data.num_entities, 2 * data.num_relations)
    columns = (
        np.array(texts, dtype=object)[codes] for texts, codes in map(table.__getitem__, (*_KEY, "rank"))
    )
    for row, subject, kind, object_, time, side, rank in zip(
        np.flatnonzero(rows.used), *columns, strict=True
    ):
        try:
            choose("side", side := side.strip().lower(), ("object", "subject"))
            ends = (as_subject(subject), as_object(object_))[:: 1 if side == "object" else -1]
            places = waiting[
                ends[0],
                relation(kind) + (data.num_relations if side == "subject" else 0),
                ends[1],
                0 if data.static else step(time),
            ]
            if not places:
                raise UserError(f"The {evaluator.split} split has no such query, or has it less often.")
            ranks[places.pop(0)] = _checked_rank(rank, most)
        except UserError as error:
            raise UserError(f"{rows.place(row)}: {error}") from None
    if len(absent := np.flatnonzero(ranks == 0)):
        first = ", ".join(
            f"{name} {quoted(cell)}" for name, [cell] in _stated(ranked_facts[absent[:1]], data).items()
        )
        raise UserError(
            f"{file} lacks {len(absent):,} of the {len(ranked_facts):,} queries, such as: {first}."
        )
    return ranks, table.keys() >= set(_OF_PROTOCOL)


def _finder(names: Vocabulary, side: str | None = None) -> Callable[[str], int]:
    """From a cell to an id. It holds a name, as it is or as it was written to CSV, or else the id."""
    ids = {str(number): number for number in range(len(names))}
    for spelling in (as_text, str):
        ids |= {
            spelling(name): number
            for number, name in enumerate(names)
            if not names.sides or names.sides[number] == side
        }
    return lambda cell: ids[cell] if cell in ids else names.find(cell, side)


def _checked_rank(cell: str, most: int) -> float:
    with suppress(ValueError):
        if 1 <= (rank := float(cell)) <= most:
            return rank
    raise UserError(f"The rank {quoted(cell)} is no number from 1 to {most:,}. The best rank is 1, not 0.")
