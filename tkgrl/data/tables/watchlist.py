"""A table of queries: a subject or an object, a relation and perhaps a time on each row."""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.data.dataset import Dataset
from tkgrl.data.record import TableRecord
from tkgrl.data.tables import headers
from tkgrl.data.tables.events import times_as_before
from tkgrl.data.tables.opening import open_tables
from tkgrl.data.tables.options import ROLES, TableOptions
from tkgrl.data.tables.source import Layout, Source, cleaned
from tkgrl.data.tables.times import BadTime
from tkgrl.data.timeline import Time, moment_of

_WORDS = (
    ("subject", "head source src from sender actor actor1 s"),
    (*headers.RELATION_WORDS, "eventtext"),
    ("object", "tail target destination dst to receiver recipient actor2 o"),
    headers.TIME_WORDS,
)
_TITLE_ROWS = 10


@dataclass(frozen=True)
class Watched:
    """One row. What it leaves open is None."""

    place: str
    subject: str | None = None
    relation: str | None = None
    object: str | None = None
    time: Time | None = None


def read_watchlist(given: Any, options: TableOptions, data: Dataset) -> list[Watched]:
    """The rows of `given`, whose header may also be that of the table that `data` came from."""
    earlier, options = data.table, options.on(data.timeline)
    examine, rows = partial(_layout, earlier=earlier, known=frozenset(data.entities)), list[dict[str, Any]]()
    for source, (roles, layout) in open_tables(given, options, 2, examine):
        for line, cells in islice(source.full_rows(layout), limits.QUERIES + 1):
            own = (cleaned(cells[position]) for position in layout.positions)
            asked = {role: text for role, text in zip(roles, own, strict=True) if text not in ("", "?")}
            rows.append({"place": source.place(line), **asked})
        if not 0 < len(rows) <= limits.QUERIES:
            raise UserError(f"{source.name} must hold from 1 to {limits.QUERIES:,} queries.")
    texts = list(dict.fromkeys(row["time"] for row in rows if "time" in row))
    try:
        times = times_as_before(texts, options.date_format, earlier)
    except BadTime as error:
        raise UserError(f"{next(r['place'] for r in rows if r.get('time') == error.text)}: {error}") from None
    meanings = dict(zip(texts, map(moment_of if times.dated else int, times.values), strict=True))
    for row in rows:
        row["time"] = meanings.get(row.get("time", ""))
    return [Watched(**row) for row in rows]


def _layout(source: Source, earlier: TableRecord | None, known: frozenset[str]) -> tuple[list[str], Layout]:
    """The roles that the table has columns for, and where those are."""
    if not source.top:
        raise UserError(f"{source.name} holds no queries. Give it the columns subject, relation and time.")
    for line, cells in source.top[: 1 if source.named_columns else _TITLE_ROWS]:
        if not source.named_columns and known.intersection(cells):
            break
        found = {}
        for number, role in enumerate(ROLES):
            own = headers.named_positions(cells, str(earlier.columns[number])) if earlier else []
            if positions := own or headers.tier_positions(cells, _WORDS[number]):
                if positions[1:]:
                    raise source.error(line, f"several columns could hold the {role}. Keep one.")
                found[role] = positions[0]
        if found.keys() & {"subject", "object"}:
            return list(found), Layout(
                tuple(found.values()), line + 1, len(cells), (line, cells), ragged=True
            )
    width = max(len(cells) for _, cells in source.top)
    if source.named_columns or width > len(ROLES):
        raise UserError(f"{source.name} needs a header that names a subject or an object, and a relation.")
    leaves_a_side = any({"", "?"} & {cells[0], cells[-1]} for _, cells in source.top if len(cells) == 3)
    dated = any(cells[2][:1].isdigit() and cells[2] not in known for _, cells in source.top if len(cells) > 2)
    roles = (
        ["subject", "relation", "time"]
        if width == 3 and (dated or not leaves_a_side)
        else list(ROLES[:width])
    )
    return roles, Layout(tuple(range(width)), source.top[0][0], width, ragged=True)
