"""Tables that DuckDB reads. It is told everything, and guesses nothing."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl.data.tables.source import SAMPLE_ROWS, Column, Source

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
