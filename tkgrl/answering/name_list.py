"""A list of names, from a file or from memory."""

import os
from pathlib import Path
from typing import Any

from tkgrl.core import limits
from tkgrl.core.errors import UserError, as_list
from tkgrl.data.tables.headers import word_positions
from tkgrl.data.tables.opening import open_tables
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.source import Source

_HEADINGS = ("name", "entity answer")


def read_names(given: Any) -> tuple[str, ...]:
    """A file has one name a row, or else a header with a column called `name`."""
    if isinstance(given, str | os.PathLike):
        [(_, names)] = open_tables(Path(given), TableOptions(), 1, _names)
    else:
        names = list(map(str, as_list("among", given)))
    if not 0 < len(names) <= limits.ENTITIES:
        raise UserError(f"The list of names must hold from 1 to {limits.ENTITIES:,}.")
    return tuple(names)


def _names(source: Source) -> list[str]:
    if not source.top:
        return []
    line, cells = source.top[0]
    column = word_positions(cells, *_HEADINGS)[:1]
    rows = [(number, row) for number, row in source.rows(line + len(column)) if any(row)]
    source.check_undamaged()
    for number, row in rows:
        if not column and any(row[1:]):
            raise source.error(number, "several cells. Give one name a row, in quotes if it has a comma.")
    return [name for _, row in rows for name in row[sum(column) :][:1] if name]
