"""Columns from DuckDB, which is told everything and guesses nothing."""

import glob
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from tkgrl.core import limits
from tkgrl.data.tables.source import Column, too_many_rows


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that downloads nothing, writes no file and prints nothing."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config={**offline, "temp_directory": ""})
    return connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")


def literal(path: Path) -> str:
    """`path` as DuckDB must be given it, since it reads any as a pattern."""
    return glob.escape(str(path.absolute()))


def read_columns(
    name: str,
    cells: Sequence[str],
    table: str,
    parameters: Sequence[Any],
    connection: duckdb.DuckDBPyConnection | None = None,
) -> list[Column]:
    """The SQL expressions `cells`, which give text, for each row of the SQL `table`."""
    selected = ", ".join(f"coalesce({cell}, '') AS c{number}" for number, cell in enumerate(cells))
    with nullcontext(connection) if connection else connect() as database:
        statement = f"CREATE TABLE wanted AS SELECT {selected} FROM {table} LIMIT {limits.ROWS + 1}"
        [(rows,)] = database.execute(statement, parameters).fetchall()
        if rows > limits.ROWS:
            raise too_many_rows(name)
        return [_coded(database, f"c{number}", rows) for number in range(len(cells))]


def _coded(database: duckdb.DuckDBPyConnection, column: str, rows: int) -> Column:
    database.execute(f"CREATE OR REPLACE TABLE texts AS SELECT DISTINCT {column} FROM wanted")
    texts = database.execute("SELECT * FROM texts").fetchnumpy()[column].tolist()  # In the order of `rowid`.
    numbers = "wanted.rowid::INTEGER AS row, texts.rowid::INTEGER AS code"
    query = f"SELECT {numbers} FROM wanted JOIN texts USING ({column})"
    pairs, codes = database.execute(query).fetchnumpy(), np.empty(rows, dtype=np.int32)
    codes[pairs["row"]] = pairs["code"]
    return Column(texts, codes)
