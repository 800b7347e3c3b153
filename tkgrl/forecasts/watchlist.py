"""Tables that say what to forecast: a watchlist of queries, and a list of names."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError, as_list
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables import headers
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.headers import word_positions
from tkgrl.data.tables.opening import open_tables
from tkgrl.data.tables.options import EDGE_ROLES, ROLES, TableOptions
from tkgrl.data.tables.source import Layout, Source
from tkgrl.data.tables.stamps import Stamps
from tkgrl.data.timeline import Time

_TITLE_ROWS, _BAD_ROWS_SHOWN, _OPEN = 10, 50, ("", "?")

_HEADINGS = ("name", "entity answer")


@dataclass(frozen=True)
class Watched:
    """One row. What it leaves open is None."""

    place: str
    subject: str | None = None
    relation: str | None = None
    object: str | None = None
    time: Time | None = None


def read_watchlist(
    table: Any, options: TableOptions, data: Dataset, check: Callable[[Watched], object] | None = None
) -> list[Watched]:
    """The rows of `table`, whose header may also be that of the table that `data` came from.

    A row for which `check` raises a `UserError` is bad.
    """
    options = options.on(data.timeline)
    rows = Rows(open_tables(table, options, 2, partial(_layout, data=data)), _BAD_ROWS_SHOWN)
    if not 0 < rows.total <= limits.QUERIES:
        raise UserError(f"{rows.name} must hold from 1 to {limits.QUERIES:,} queries.")
    stamps = None
    if "time" in rows.columns:
        rows.rename("time", dict.fromkeys(_OPEN, ""))
        stamps = Stamps(rows, ["time"], options.date_format, data)
    watched, faults = [], {}
    for row in np.flatnonzero(rows.used).tolist():
        parts: dict[str, Any] = {
            role: text for role in rows.columns if (text := rows.cell(role, row)) not in _OPEN
        }
        if stamps and "time" in parts:
            parts["time"] = stamps.times.moment(stamps.codes[0, row])
        try:
            query = Watched(rows.place(row), **parts)
            if check is not None:
                check(query)
            watched.append(query)
        except UserError as error:
            faults[row] = str(error)
    rows.reject(np.array(list(faults), dtype=np.int64), "a query that cannot be answered", faults.__getitem__)
    rows.settle(options.skip_bad_rows, most=1)
    return watched


def _layout(source: Source, data: Dataset) -> Layout:
    if not source.top:
        raise UserError(f"{source.name} holds no queries. Give it the columns subject, relation and time.")
    known, earlier = frozenset(data.entities), data.table
    before = dict(zip(earlier.roles, map(str, earlier.columns), strict=True)) if earlier else {}
    for line, cells in source.top[: 1 if source.named_columns else _TITLE_ROWS]:
        if not source.named_columns and known.intersection(cells):
            break
        positions_by_role = {}
        for role in dict.fromkeys([*ROLES, *before]):
            as_before = headers.named_positions(cells, before[role]) if role in before else []
            if positions := as_before or headers.word_positions(cells, *headers.ROLE_WORDS.get(role, ())):
                if positions[1:]:
                    raise source.error(line, f"several columns could hold the {role}. Keep one.")
                positions_by_role[role] = positions[0]
        if positions_by_role.keys() & {"subject", "object"}:
            return Layout(positions_by_role, line + 1, len(cells), (line, cells), ragged=True)
    width = max(len(cells) for _, cells in source.top)
    if source.named_columns or width > len(ROLES):
        raise UserError(f"{source.name} needs a header that names a subject or an object, and a relation.")
    leaves_a_side = any({*_OPEN} & {cells[0], cells[-1]} for _, cells in source.top if len(cells) == 3)
    dated = any(cells[2][:1].isdigit() and cells[2] not in known for _, cells in source.top if len(cells) > 2)
    roles: tuple[str, ...] = (
        ("subject", "relation", "time") if width == 3 and (dated or not leaves_a_side) else ROLES
    )
    if "relation" not in before and before and width < len(ROLES):
        open_side = any({*_OPEN} & {*cells[:2]} for _, cells in source.top)
        roles = EDGE_ROLES if width == 3 or open_side else ("subject", "time")
    return Layout(dict(zip(roles, range(width), strict=False)), source.top[0][0], width, ragged=True)


def read_names(source: Any) -> tuple[str, ...]:
    """A file has one name a row, or else a header with a column called `name`."""
    if isinstance(source, str | os.PathLike):
        [(_, names)] = open_tables(Path(source), TableOptions(), 1, _names)
    else:
        names = list(map(str, as_list("among", source)))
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
