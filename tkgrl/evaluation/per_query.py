"""Per-query files, with the rank of each query. `evaluate` writes and `compare` reads them."""

import csv
import io
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.files import checked_path, write_atomically
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.opening import open_tables
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.source import Layout, Source
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import is_new
from tkgrl.evaluation.misses import CAUSES, NO_MISS, Misses
from tkgrl.evaluation.protocol import task_description
from tkgrl.evaluation.query_rows import KEY, check_none_lacking, keyed_layout, named_queries, stated
from tkgrl.evaluation.ranks import Ranks

SUFFIXES = (".csv", ".parquet")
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
    columns = stated(ranks.asked, data) | {
        "rank": ranks.mean.tolist(),
        "probability": ranks.probability.tolist(),
        "repeated": (is_new(ranks.asked, data) == 0).tolist(),
        **{key: [about[key]] * len(ranks.asked) for key in _OF_PROTOCOL},
        "top_answer": _top_answers(ranks.top, evaluator),
        "miss": ["" if cause == NO_MISS else CAUSES[cause] for cause in causes],
    }
    if about["candidates"] != evaluator.protocol.describe()["candidates"]:
        columns["candidates"] = [about["candidates"]] * len(ranks.asked)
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
    return keyed_layout(source, "rank", "A per-query file", (*_OF_PROTOCOL, "candidates"))


def _tables(file: Path) -> Iterator[tuple[Source, Layout]]:
    return open_tables(file, TableOptions(), len(KEY), _layout)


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
    for key in filter(table.__contains__, (*_OF_PROTOCOL, "candidates")):
        if other := {text.strip() for text in table[key].texts} - {about[key]}:
            raise UserError(
                f"{file} was ranked with the {key} {quoted(other.pop())}, not {quoted(about[key])}. "
                "Compare results of one protocol and dataset."
            )

    ranks = np.zeros(len(ranked_facts))
    most = max(data.num_entities, 2 * data.num_relations)
    for row, places, rank in named_queries(rows, "rank", ranked_facts, data):
        try:
            if not places:
                raise UserError(f"The {evaluator.split} split has no such query, or has it less often.")
            ranks[places.pop(0)] = _checked_rank(rank, most)
        except UserError as error:
            raise UserError(f"{rows.place(row)}: {error}") from None
    check_none_lacking(str(file), np.flatnonzero(ranks == 0), ranked_facts, data)
    return ranks, table.keys() >= set(_OF_PROTOCOL)


def _checked_rank(cell: str, most: int) -> float:
    with suppress(ValueError):
        if 1 <= (rank := float(cell)) <= most:
            return rank
    raise UserError(f"The rank {quoted(cell)} is no number from 1 to {most:,}. The best rank is 1, not 0.")
