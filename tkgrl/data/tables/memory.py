"""Tables that are already in Python: data frames and lists of tuples."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tkgrl.core import limits
from tkgrl.core.errors import quoted
from tkgrl.data.tables.source import (
    Column,
    Layout,
    Row,
    Source,
    cell_text,
    coded,
    has_blank_row,
    too_many_rows,
)

_BATCH = 1024


class Frame(Source):
    """A data frame of pandas or polars. Neither is imported."""

    def __init__(self, frame: Any) -> None:
        super().__init__("the data frame")
        if len(frame) > limits.ROWS:
            raise too_many_rows(self.name)
        self._header = list(map(cell_text, frame.columns))
        self.named_columns = self._header != list(map(str, range(len(self._header))))
        self._cells, self._length = getattr(frame, "iloc", frame), len(frame)

    def all_rows(self) -> Iterator[Row]:
        if self.named_columns:
            yield 0, self._header
        for start in range(0, self._length, _BATCH):
            columns = (self._cells[start : start + _BATCH, p].to_list() for p in range(len(self._header)))
            for number, row in enumerate(zip(*columns, strict=True), start + 1):
                yield number, list(map(cell_text, row))

    def columns(self, layout: Layout) -> list[Column]:
        if layout.first_line > 1:
            return super().columns(layout)
        try:
            columns = [coded(self._cells[:, position].to_list()) for position in layout.positions]
        except TypeError:
            raise self.error(1, "a column holds lists or the like. Give one name a cell.") from None
        return super().columns(layout) if has_blank_row(columns) else columns


class Tuples(Source):
    """Rows of cells. Dictionaries and named tuples bring their own header."""

    counts_cells = True

    def __init__(self, rows: Iterable[Any]) -> None:
        super().__init__("the list")
        self._rows = list(rows)
        first = self._rows[0] if self._rows else None
        self._keys = list(first) if isinstance(first, Mapping) else list(getattr(first, "_fields", ()))
        self.named_columns = bool(self._keys)

    def all_rows(self) -> Iterator[Row]:
        if self._keys:
            yield 0, list(map(cell_text, self._keys))
        for number, row in enumerate(self._rows, 1):
            if isinstance(row, str | bytes) or not isinstance(row, Iterable):
                raise self.error(number, f"{quoted(row)} is not a tuple (subject, relation, object, time).")
            yield number, list(map(cell_text, map(row.get, self._keys) if isinstance(row, Mapping) else row))
