"""Excel workbooks."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl

from tkgrl.core.errors import UserError, quoted
from tkgrl.data.tables.source import Row, Source, cell_text


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                yield book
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
    def __init__(self, path: Path, title: str) -> None:
        super().__init__(f"{path} (sheet {quoted(title)})")
        self._path, self.title = path, title

    def all_rows(self) -> Iterator[Row]:
        with _opened(self._path) as book:
            sheet = book[self.title]
            sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
            for number, cells in enumerate(sheet.iter_rows(), 1):
                yield number, list(map(_shown, cells))


def sheets(path: Path, wanted: str | int | None) -> list[Sheet]:
    """The sheet of that name or number, or else each visible one that holds anything."""
    with _opened(path) as book:
        visible = {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}
    if not visible:  # The library finds no sheets in a Strict Open XML workbook.
        raise UserError(
            f"{path} has no sheet that can be read. Save it as an ordinary Excel workbook, not as Strict."
        )
    if wanted is None:
        found = [Sheet(path, title) for title in visible if visible[title]]
        return [sheet for sheet in found if sheet.top] or found[:1] or [Sheet(path, next(iter(visible)))]
    titles = {str(number): title for number, title in enumerate(visible, 1)}
    titles |= {title.strip().casefold(): title for title in visible}
    if (title := titles.get(str(wanted).strip().casefold())) is None:
        raise UserError(f"{path} has no sheet {quoted(wanted)}. Give --sheet one of: {', '.join(visible)}.")
    return [Sheet(path, title)]
