"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

from tkgrl._utils import limits
from tkgrl.data.tables.duck import DuckSource, sql_path
from tkgrl.data.tables.source import Cells, Layout, Row, numbered, too_many_rows


def _as_text(position: int, kind: str) -> str:
    """SQL that writes a column as `cell_text` would."""
    cell = f"field{position}"
    if kind in ("FLOAT", "DOUBLE"):
        return rf"nullif(regexp_replace({cell}::VARCHAR, '\.0$', ''), 'nan')"
    if kind == "TIMESTAMP WITH TIME ZONE":
        return f"replace(make_timestamp(epoch_us({cell}))::VARCHAR, ' ', 'T')"  # In UTC.
    if kind == "DATE" or (kind.startswith("TIMESTAMP") and "[" not in kind):
        return f"replace({cell}::TIMESTAMP::VARCHAR, ' ', 'T')"
    return f"coalesce(try(decode({cell})), {cell}::VARCHAR)" if kind == "BLOB" else f"{cell}::VARCHAR"


class ParquetFile(DuckSource):
    named_columns = True

    def __init__(self, path: Path) -> None:
        super().__init__(path, "Parquet")
        table = f"read_parquet({sql_path(path)}, hive_partitioning = false)"
        self._header, kinds, *_ = zip(*self.query(f"DESCRIBE SELECT * FROM {table}"), strict=True)
        [(rows,)] = self.query(f"SELECT count(*) FROM {table}")
        if rows > limits.ROWS:
            raise too_many_rows(self.name)
        self.zoneless = {position for position, kind in enumerate(kinds) if "TIME ZONE" in kind}
        # Named by position, since DuckDB 1.4 cannot bind its own positional references within `nullif`.
        self._table = f"{table} AS file({', '.join(f'field{position}' for position in range(len(kinds)))})"
        self._cells = [_as_text(position, kind) for position, kind in enumerate(kinds)]

    def all_rows(self) -> Iterator[Row]:
        yield 0, list(self._header)
        rows = self.query(f"SELECT {', '.join(self._cells)} FROM {self._table}")
        yield from enumerate(([cell or "" for cell in row] for row in rows), 1)

    def cells(self, layout: Layout) -> Cells:
        columns, _ = self.select([self._cells[p] for p in layout.positions.values()], [], self._table)
        return numbered(columns)
