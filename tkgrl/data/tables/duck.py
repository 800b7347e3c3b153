"""Tables that DuckDB reads, such as Parquet files. It is told everything, and guesses nothing."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl.data.tables.source import SAMPLE_ROWS, Cells, Column, Layout, Row, Source, numbered, too_many_rows

_LARGE_BYTES = 500_000


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that downloads nothing, writes no file and remembers none."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**offline, "temp_directory": "", "enable_external_file_cache": False})


@cache
def _shared(process: int) -> duckdb.DuckDBPyConnection:
    """Starting a database takes longer than reading a small file. But only closing one frees its memory."""
    return connect()


def sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sql_path(path: Path) -> str:
    """DuckDB takes any path for a pattern."""
    return sql_text(glob.escape(str(path.absolute())))


class DuckSource(Source):
    """A file in the format `kind`."""

    def __init__(self, path: Path, kind: str) -> None:
        super().__init__(str(path))
        self._kind = kind
        self._is_large = path.stat().st_size > _LARGE_BYTES

    def query(self, statement: str) -> Iterator[tuple]:
        with self._cursor() as cursor:
            cursor.execute(statement)
            while batch := cursor.fetchmany(SAMPLE_ROWS):
                yield from batch

    def select(
        self, texts: Sequence[str], counts: Sequence[str], table: str
    ) -> tuple[list[Column], list[Ints]]:
        """What the SQL expressions `texts` and `counts` give for each row of `table`, in its order."""
        selected = [f"coalesce({text}, '') AS text{number}" for number, text in enumerate(texts)]
        selected += [f"({count})::INTEGER AS count{number}" for number, count in enumerate(counts)]
        with self._cursor() as cursor:
            cursor.execute(f"CREATE TEMPORARY TABLE wanted AS SELECT {', '.join(selected)} FROM {table}")
            columns = [_coded(cursor, f"text{number}") for number in range(len(texts))]
            return columns, [_fetched(cursor, f"count{number}", "wanted") for number in range(len(counts))]

    @contextmanager
    def _cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with connect() if self._is_large else _shared(os.getpid()).cursor() as cursor:
                yield cursor.execute("SET enable_progress_bar = false")
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0][:200]
            raise UserError(f"{self.name} cannot be read as {self._kind} ({cause}). Copy it again.") from None


def _fetched(cursor: duckdb.DuckDBPyConnection, expression: str, table: str) -> Ints:
    return np.asarray(cursor.execute(f"SELECT {expression} AS value FROM {table}").fetchnumpy()["value"])


def _coded(cursor: duckdb.DuckDBPyConnection, column: str) -> Column:
    distinct = f"SELECT DISTINCT {column} FROM wanted ORDER BY {column}"
    cursor.execute(f"CREATE OR REPLACE TEMPORARY TABLE texts AS {distinct}")
    numbers = "wanted.rowid::INTEGER AS row, texts.rowid::INTEGER AS code"
    pairs = cursor.execute(f"SELECT {numbers} FROM wanted JOIN texts USING ({column})").fetchnumpy()
    codes = np.empty(len(pairs["row"]), dtype=np.int32)
    codes[pairs["row"]] = pairs["code"]  # A join keeps no order.
    return Column(_fetched(cursor, column, "texts").tolist(), codes)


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
