"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.data.tables.duck import connect, literal, read_columns
from tkgrl.data.tables.source import Column, Layout, Row, Source, has_blank_row, too_many_rows

_TABLE = "read_parquet(?, hive_partitioning = false)"
_BATCH = 1024


def _as_text(position: int, kind: str) -> str:
    """SQL that writes a column as `cell_text` would."""
    cell = f"field{position}"
    if kind in ("FLOAT", "DOUBLE"):
        return rf"nullif(regexp_replace({cell}::VARCHAR, '\.0$', ''), 'nan')"
    if kind == "DATE" or (kind.startswith("TIMESTAMP") and "[" not in kind):
        return f"replace({cell}::TIMESTAMP::VARCHAR, ' ', 'T')"
    return f"coalesce(try(decode({cell})), {cell}::VARCHAR)" if kind == "BLOB" else f"{cell}::VARCHAR"


class ParquetFile(Source):
    named_columns = True

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._given = [literal(path)]
        with self._readable(), connect() as database:
            schema = database.execute(f"DESCRIBE SELECT * FROM {_TABLE}", self._given).fetchall()
            [(rows,)] = database.execute(f"SELECT count(*) FROM {_TABLE}", self._given).fetchall()
        if rows > limits.ROWS:
            raise too_many_rows(self.name)
        self._zoned = {position for position, column in enumerate(schema) if "TIME ZONE" in column[1]}
        # Named by position, since DuckDB 1.4 cannot bind its own positional references within `nullif`.
        self._table = f"{_TABLE} AS file({', '.join(f'field{position}' for position in range(len(schema)))})"
        self._header = [column[0] for column in schema]
        self._cells = [_as_text(position, column[1]) for position, column in enumerate(schema)]

    def all_rows(self) -> Iterator[Row]:
        yield 0, self._header
        with self._readable(), connect() as database:
            result = database.execute(f"SELECT {', '.join(self._cells)} FROM {self._table}", self._given)
            rows = (row for batch in iter(lambda: result.fetchmany(_BATCH), []) for row in batch)
            for number, row in enumerate(rows, 1):
                yield number, [cell or "" for cell in row]

    def columns(self, layout: Layout) -> list[Column]:
        if self._zoned.intersection(layout.positions):
            self.notes.append("times with a zone are read in UTC, as Parquet stores them")
        with self._readable():
            columns = read_columns(
                self.name, [self._cells[p] for p in layout.positions], self._table, self._given
            )
        return super().columns(layout) if has_blank_row(columns) else columns

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0][:200]
            raise UserError(f"{self.name} cannot be read as Parquet ({cause}). Copy it again.") from None
