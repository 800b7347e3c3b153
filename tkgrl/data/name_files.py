"""The files of a benchmark folder that map names to ids, and count them."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

from tkgrl.core.errors import UserError, quoted
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.source import Row, cell_text
from tkgrl.data.tables.text import TextFile

_ID = re.compile("[0-9]{1,18}")


class FolderFile(TextFile):
    """Published names have stray quotes, and one ends in a no-break space."""

    names_hold_quotes = True
    padding = " \t\r\n\ufeff"


def line_error(path: Path, line: int, cause: str) -> UserError:
    """The error for one line of a file."""
    return UserError(f"{path}, line {line}: {cause}")


def is_id(text: str) -> bool:
    """Whether `text` is a number that could be an id."""
    return _ID.fullmatch(text) is not None


def read_rows(path: Path, columns: int, encoding: str | None = None) -> list[Row]:
    """The line and the cells of each row. Spaces separate them if nothing else gives that many `columns`."""
    if path.suffix.lower() == ".json":
        try:
            pairs = json.loads(path.read_text(encoding=encoding or "utf-8-sig")).items()
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{path} is no JSON object of names and their ids. Copy it again.") from None
        return list(enumerate(([key, cell_text(value)] for key, value in pairs), 1))
    with ExitStack() as opened:
        file = FolderFile(path, TableOptions(encoding=encoding), columns, opened)
        if 2 * sum(len(cells) >= columns for _, cells in file.top) < len(file.top):
            file = FolderFile(path, TableOptions(encoding=encoding, delimiter=" "), columns, opened)
        rows = list(file.rows())
    file.check_undamaged()
    return rows


def read_names(path: Path, limit: int, encoding: str | None = None) -> dict[int, str]:
    """The name of each id in a file of `name id` or `id name` rows. Further columns are ignored."""
    rows = read_rows(path, 2, encoding)
    # Above the names may stand a title, a header or their count: none pairs a name with an id.
    while len(rows) > 1 and rows[0][0] <= 3 and not (len(rows[0][1]) > 1 and any(map(is_id, rows[0][1][:2]))):
        del rows[0]
    if not rows:
        raise UserError(f"{path} holds no names. Copy it again, or remove it to use the ids as names.")
    ids_in = [sum(len(cells) > column and is_id(cells[column]) for _, cells in rows) for column in (0, 1)]
    id_column = 0 if ids_in[0] > ids_in[1] else 1
    names: dict[int, str] = {}
    seen: set[str] = set()
    for line, cells in rows:
        if len(cells) < 2 or not is_id(cells[id_column]) or not cells[1 - id_column]:
            raise line_error(path, line, "expected a name and its id, separated by a tab.")
        id_, name = int(cells[id_column]), cells[1 - id_column]
        if id_ >= limit:
            raise line_error(path, line, f"the id {id_} is past the limit of {limit:,}. Number them from 0.")
        if id_ in names or name in seen:
            repeated = f"id {id_}" if id_ in names else f"name {quoted(name)}"
            raise line_error(path, line, f"the {repeated} is listed twice. Give each name one id of its own.")
        names[id_] = name
        seen.add(name)
    return names


def read_counts(path: Path) -> tuple[int, int]:
    """The numbers of entities and relations in `stat.txt`. A third number means nothing."""
    for line, cells in read_rows(path, 2):
        if len(cells) < 2 or not all(map(is_id, cells[:2])):
            raise line_error(path, line, "expected the number of entities, then the number of relations.")
        return int(cells[0]), int(cells[1])
    raise UserError(f"{path} is empty. Copy it again, or remove it: it is optional.")
