"""JSON Lines: one object a line."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tkgrl.core.errors import UserError
from tkgrl.data.tables.lines import LineSource
from tkgrl.data.tables.source import Fault, Row, Unreadable, cell_text

_KEY_LINES = 10_000
_NO_OBJECT = Fault("no JSON object", "this is no JSON object")


class JsonLines(LineSource):
    """The keys of the first objects are its header. Those of an inner object read `outer.inner`."""

    named_columns = True

    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(path, encoding)
        objects = map(_cells, islice(self._lines(), _KEY_LINES))
        self._keys = list(dict.fromkeys(key for cells in objects for key in cells or ()))
        if not self._keys:
            raise UserError(f"{path} has no JSON object on a line of its own. Save it as JSON Lines, or CSV.")

    def all_rows(self) -> Iterator[Row]:
        yield 0, self._keys
        for number, line in enumerate(self._lines(), 1):
            if (cells := _cells(line)) is None:
                yield number, Unreadable([line], _NO_OBJECT)
            else:
                yield number, [cells.get(key, "") for key in self._keys]


def _cells(line: str) -> dict[str, str] | None:
    try:
        found = json.loads(line)
        return dict(_flattened(found, "")) if isinstance(found, dict) else None
    except (ValueError, RecursionError):
        return None


def _flattened(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            text = (
                json.dumps(value, ensure_ascii=False) if isinstance(value, list | bool) else cell_text(value)
            )
            text.encode()  # JSON can spell half of a character, which is a ValueError here.
            yield prefix + key, text
