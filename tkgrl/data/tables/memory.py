"""Tables that are already in Python: data frames and lists of tuples."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tkgrl._utils import limits
from tkgrl._utils.errors import quoted
from tkgrl.data.tables.source import (
    SAMPLE_ROWS,
    Cells,
    Layout,
    Row,
    Source,
    cell_text,
    coded,
    numbered,
    too_many_rows,
)


class Frame(Source):
    """A data frame of pandas or polars. Neither is imported. A named or dated index adds columns."""

    def __init__(self, frame: Any) -> None:
        super().__init__("the data frame")
        if len(frame) > limits.ROWS:
            raise too_many_rows(self.name)
        self._header = list(map(cell_text, frame.columns))
        self._rows = len(frame)
        self.named_columns = self._header != list(map(str, range(len(self._header))))
        self._columns = [getattr(frame, "iloc", frame)[:, position] for position in range(len(self._header))]
        for level, name in enumerate(frame.index.names if hasattr(frame, "index") else ()):
            values = frame.index.get_level_values(level)
            if is_dated := values.inferred_type in ("datetime64", "datetime", "date", "period"):
                self.time_position = len(self._columns)
            if (is_dated or name is not None) and name not in frame.columns:
                self._header.append(cell_text(name) or "index")
                self._columns.append(values.to_series())
            elif is_dated:
                self.time_position = self._header.index(cell_text(name))

    def all_rows(self) -> Iterator[Row]:
        if self.named_columns:
            yield 0, self._header
        for start in range(0, self._rows, SAMPLE_ROWS):
            parts = (getattr(column, "iloc", column)[start : start + SAMPLE_ROWS] for column in self._columns)
            for number, row in enumerate(zip(*(part.to_list() for part in parts), strict=True), start + 1):
                yield number, list(map(cell_text, row))

    def cells(self, layout: Layout) -> Cells:
        try:
            values = ((position, self._columns[position].to_list()) for position in layout.positions.values())
            columns = [coded(map(cell_text, cells) if p in layout.lists else cells) for p, cells in values]
        except TypeError:
            raise self.error(1, "a column holds lists or the like. Give one name a cell.") from None
        return numbered(columns)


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
