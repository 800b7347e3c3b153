"""Columns from DuckDB, which is told everything and guesses nothing."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from tkgrl import limits
from tkgrl.data.tables.source import Column, too_many_rows


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that downloads nothing, writes no file and prints nothing."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config={**offline, "temp_directory": ""})
    return connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")


def literal(path: Path) -> str:
    """`path` as DuckDB must be given it, since it reads any as a pattern."""
    return glob.escape(str(path.absolute()))


def read_columns(name: str, cells: Sequence[str], table: str, parameters: Sequence[Any]) -> list[Column]:
    """The SQL expressions `cells`, which give text, for each row of the SQL `table`."""
    selected = ", ".join(f"coalesce({cell}, '') AS c{number}" for number, cell in enumerate(cells))
    with connect() as database:
        statement = f"CREATE TABLE wanted AS SELECT {selected} FROM {table} LIMIT {limits.ROWS + 1}"
        [(rows,)] = database.execute(statement, parameters).fetchall()
        if rows > limits.ROWS:
            raise too_many_rows(name)
        columns = []
        for number in range(len(cells)):
            database.execute(f"CREATE TYPE e{number} AS ENUM (SELECT DISTINCT c{number} FROM wanted)")
            [(texts,)] = database.execute(f"SELECT enum_range(NULL::e{number})").fetchall()
            query = f"SELECT enum_code(c{number}::e{number})::INTEGER AS code FROM wanted"
            columns.append(Column(texts, database.execute(query).fetchnumpy()["code"]))
        return columns
