"""JSON Lines: one object a line."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tkgrl._utils.errors import UserError
from tkgrl.data.tables.duck import sql_text
from tkgrl.data.tables.source import Cells, Column, Fault, Layout, Row, cell_text
from tkgrl.data.tables.text import LineSource

_KEY_LINES = 10_000
_NO_OBJECT = Fault("no JSON object", "this is no JSON object")


class JsonLines(LineSource):
    """The keys of the first objects are its header. Those of an inner object read `outer.inner`."""

    named_columns = True

    def __init__(self, path: Path, encoding: str | None, opened: ExitStack) -> None:
        super().__init__(path, encoding, "JSON Lines", opened)
        copy = self.copied((re.sub("(?m)^[ \t\ufeff]+", "", block) for _, block in self.blocks()), "{}")
        self._table = f"read_ndjson_objects({copy}, ignore_errors = true, hive_partitioning = false)"
        shapes = self.query(f"SELECT json_structure(json) FROM {self._table} LIMIT {_KEY_LINES}")
        paths = [path for (shape,) in dict.fromkeys(shapes) for path in _paths(shape) if path]
        if not paths:
            raise UserError(f"{path} has no JSON object on a line of its own. Save it as JSON Lines, or CSV.")
        # The SQL for each column's cells, which are still JSON.
        self._cells = {".".join(path): f"json_extract(json, {_pointer(path)})::VARCHAR" for path in paths}

    def all_rows(self) -> Iterator[Row]:
        yield 0, list(self._cells)
        rows = self.query(f"SELECT {', '.join(self._cells.values())} FROM {self._table}")
        yield from enumerate((list(map(_text, row)) for row in rows), 1)

    def cells(self, layout: Layout) -> Cells:
        wanted = [list(self._cells.values())[position] for position in layout.positions.values()]
        keys = "CASE WHEN json_type(json) = 'OBJECT' THEN json::VARCHAR <> '{}' END"
        columns, [filled] = self.select(wanted, [f"coalesce(({keys})::INTEGER, -1)"], self._table)
        lines = np.arange(1, len(filled) + 1, dtype=np.int32)
        self.faults = dict.fromkeys(lines[filled < 0].tolist(), _NO_OBJECT) | self.faults
        return Cells([Column(list(map(_text, texts)), codes) for texts, codes in columns], lines, filled)


def _paths(shape: Any) -> list[tuple[str, ...]]:
    """The keys that lead to each value of an object, given its `json_structure`."""

    def within(value: Any) -> list[tuple[str, ...]]:
        if not isinstance(value, dict):
            return [()]
        return [(key, *path) for key, inner in value.items() for path in within(inner)]

    return within(json.loads(shape or "null"))


def _pointer(path: tuple[str, ...]) -> str:
    return sql_text("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path))


def _text(cell: str | None) -> str:
    value = json.loads(cell or "null")
    return str(cell) if isinstance(value, bool | list | dict) else cell_text(value)
