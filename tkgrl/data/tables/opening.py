"""From what a user names or hands over to the tables in it."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.tables.memory import Frame, Tuples
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.source import Source

_Found = TypeVar("_Found")

_FILES_SHOWN = 3
_UNREAD = {
    (".xls", ".xlsb", ".ods", ".numbers"): "Save it as .xlsx or CSV",
    (".zip", ".bz2", ".xz", ".7z", ".tar", ".tgz", ".zst"): "Unpack it first",
    (".feather", ".pkl"): "Load it into a data frame in Python, or save it as CSV",
}


def files_named(paths: Any) -> list[Path] | None:
    """The files that a path, a pattern or a list of those names, each once. None if `paths` is no such."""
    names = paths if isinstance(paths, list | tuple) else [paths]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        return None
    files: dict[Path, Path] = {}
    for path in (Path(name).expanduser() for name in names):
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not matches:
            raise UserError(f"There is no file {path}. Check the path.")
        for match in matches:
            if not match.is_file():
                raise UserError(f"{match} is not a file. Name the files, or a pattern such as 'data/*.csv'.")
            files.setdefault(match.resolve(), match)
    return list(files.values())


def open_tables(
    inputs: Any, options: TableOptions, least_cells: int, examine: Callable[[Source], _Found]
) -> Iterator[tuple[Source, _Found]]:
    """Each table of `inputs`, with what `examine` finds in it. It is open until the next is asked for."""
    if (files := files_named(inputs)) is None:
        if not isinstance(inputs, Iterable):
            raise UserError(f"Give files, a data frame or a list of tuples, not {quoted(inputs)}.")
        source = Frame(inputs) if hasattr(inputs, "columns") and hasattr(inputs, "dtypes") else Tuples(inputs)
        yield source, examine(source)
    faults = []
    for path in files or ():
        with ExitStack() as opened:
            try:
                yield _only(_tables_in(path, options, least_cells, opened), examine, path)
            except UserError as error:
                faults.append(str(error))
    if faults:
        more = [f"{len(faults) - _FILES_SHOWN:,} more file(s) are at fault."] if faults[_FILES_SHOWN:] else []
        raise UserError(" ".join([*faults[:_FILES_SHOWN], *more]))


def _tables_in(path: Path, options: TableOptions, least_cells: int, opened: ExitStack) -> dict[str, Source]:
    """By sheet. Each reader is imported only when needed, since their libraries are slow to load."""
    suffix = path.suffix.lower()
    for suffixes, remedy in _UNREAD.items():
        if suffix in suffixes:
            raise UserError(f"{path} is a {suffix} file, which tkgrl does not read. {remedy}.")
    if suffix in (".xlsx", ".xlsm"):
        from tkgrl.data.tables.workbook import sheets

        return {sheet.title: sheet for sheet in sheets(path, options.sheet, opened)}
    from tkgrl.data.tables import duck, json_lines, text

    if suffix in (".parquet", ".pq"):
        return {"": duck.ParquetFile(path)}
    if re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.name.lower()):
        return {"": json_lines.JsonLines(path, options.encoding, opened)}
    return {"": text.TextFile(path, options, least_cells, opened)}


def _only(
    tables: dict[str, Source], examine: Callable[[Source], _Found], path: Path
) -> tuple[Source, _Found]:
    """The one sheet that passes."""
    passed, errors = {}, {}
    for title, table in tables.items():
        try:
            passed[title] = table, examine(table)
        except UserError as error:
            errors[error] = len(table.top) if len(tables) > 1 else 0
    if not passed:
        raise max(errors, key=errors.__getitem__)  # That of the fullest sheet.
    if len(passed) > 1:
        raise UserError(
            f"{path} has a table on several sheets: {', '.join(passed)}. Choose one with --sheet."
        )
    [(title, found)] = passed.items()
    if errors:
        found[0].notes.append(f"only the sheet {quoted(title)} of {len(tables)} is read (--sheet)")
    return found
