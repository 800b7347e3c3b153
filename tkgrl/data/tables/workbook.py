"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import openpyxl

from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.tables.source import Row, Source, cell_text


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception:  # The zip, XML and cell parsers each raise their own kinds.
        raise UserError(
            f"{path} is damaged, locked by a password or not an Excel workbook. Save it again as .xlsx."
        ) from None


def _shown(cell: Any) -> str:
    """The text of a cell, with the leading zeros that its format gives a code such as 042."""
    text = cell_text(cell.value)
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))
    return text


class Sheet(Source):
    """A cell that is merged down several rows is in each of them."""

    def __init__(self, path: Path, sheet: Any) -> None:
        super().__init__(f"{path} (sheet {quoted(sheet.title)})")
        self._path, self._sheet, self.title = path, sheet, sheet.title

    def all_rows(self) -> Iterator[Row]:
        merged: dict[int, list[Any]] = {}  # By row, the first cells of the ranges that reach down into it.
        if self._sheet.parent.read_only:
            self._sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
        else:
            for cells in self._sheet.merged_cells.ranges:
                for row in range(cells.min_row + 1, cells.max_row + 1):
                    merged.setdefault(row, []).append(cells.start_cell)
        with _readable(self._path):
            for number, cells in enumerate(self._sheet.iter_rows(), 1):
                texts = list(map(_shown, cells))
                for first in merged.get(number, ()):
                    texts[first.column - 1] = _shown(first)
                yield number, texts


def sheets(path: Path, wanted: str | int | None, opened: ExitStack) -> list[Sheet]:
    """The sheet of that name or number, or else each visible one that holds anything."""
    file = opened.enter_context(path.open("rb"))
    with _readable(path), warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
        # openpyxl knows of merged cells only if it loads a book whole, which takes far more memory.
        with zipfile.ZipFile(file) as archive:
            merges = any(b"mergeCell " in archive.read(part) for part in archive.namelist())
        book = openpyxl.load_workbook(file, read_only=not merges, data_only=True, keep_links=False)
    visible = {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}
    if not visible:  # The library finds no sheets in a Strict Open XML workbook.
        raise UserError(
            f"{path} has no sheet that can be read. Save it as an ordinary Excel workbook, not as Strict."
        )
    if wanted is None:
        sheets = [Sheet(path, book[title]) for title in visible if visible[title]]
        return [sheet for sheet in sheets if sheet.top] or sheets[:1] or [Sheet(path, book.worksheets[0])]
    titles = {str(number): title for number, title in enumerate(visible, 1)}
    titles |= {title.strip().casefold(): title for title in visible}
    if (title := titles.get(str(wanted).strip().casefold())) is None:
        raise UserError(f"{path} has no sheet {quoted(wanted)}. Give --sheet one of: {', '.join(visible)}.")
    return [Sheet(path, book[title])]
