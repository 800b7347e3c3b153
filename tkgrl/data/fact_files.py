"""Reading the fact files of a benchmark folder as text, before any cell is given a meaning."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, islice
from pathlib import Path

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError
from tkgrl.data.rows import line_error, read_rows
from tkgrl.data.timeline import whole_number

_Rows = Iterator[tuple[int, list[str]]]

_HEADER_WORDS = (
    {"subject", "head", "source", "src", "s", "h"},
    {"relation", "predicate", "rel", "r", "p"},
    {"object", "tail", "target", "dst", "o"},
    {"time", "timestamp", "date", "step", "ts", "year", "t"},
)
_TITLE_LINES = 5


def _numbering() -> dict[str, int]:
    return defaultdict(count().__next__)


def _header_order(cells: list[str]) -> list[int] | None:
    """Where subject, relation, object and time stand, if `cells` is a header that names all four."""
    words = [re.sub(r"[ _-]?id$", "", cell.casefold()) for cell in cells]
    order = [next((i for i, word in enumerate(words) if word in known), -1) for known in _HEADER_WORDS]
    return None if -1 in order else order


@dataclass
class FactFile:
    """One file's rows as codes into the texts of `FactFiles`."""

    path: Path
    codes: Ints  # [rows, 4]
    lines: Ints  # [rows]


@dataclass
class FactFiles:
    """The fact files of one folder. Each distinct text is kept once, so memory follows the row count."""

    entities: dict[str, int] = field(default_factory=_numbering)
    relations: dict[str, int] = field(default_factory=_numbering)
    times: dict[str, int] = field(default_factory=_numbering)
    files: list[FactFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: int = 0

    def read(self, path: Path) -> None:
        """Add the rows of `path`."""
        rows, order = self._past_header(path, read_rows(path, 4))
        s, r, o, t = order
        entities, relations, times = self.entities, self.relations, self.times
        numbers = array("i")
        needed, widths = max(order) + 1, []
        for line, cells in rows:
            if len(cells) < needed:
                cause = f"expected subject, relation, object and time, but found {len(cells)} column(s)."
                raise line_error(
                    path, line, f"{cause} Mend the row, or copy the file again if it is cut short."
                )
            if not (cells[r] and cells[t]):
                raise line_error(
                    path, line, f"the {'time' if cells[r] else 'relation'} is empty. Fill it in."
                )
            if not (cells[s] and cells[o]):
                self.skipped += 1
                continue
            while len(cells) > needed and not cells[-1]:
                cells.pop()
            widths.append(len(cells))
            numbers.extend(
                (entities[cells[s]], relations[cells[r]], entities[cells[o]], times[cells[t]], line)
            )
        if not numbers:
            raise UserError(f"{path} holds no facts. Copy the file again if it is cut short.")
        table = np.frombuffer(numbers, dtype=np.intc).reshape(-1, 5)
        file = FactFile(path, table[:, :4], table[:, 4])
        if order == [0, 1, 2, 3]:
            _check_widths(file, np.array(widths))
        self._check_last_row(file)
        self.files.append(file)

    def error(self, columns: list[int], code: int, cause: str) -> UserError:
        """The error for the first row that holds the text numbered `code` in one of `columns`."""
        for file in self.files:
            rows = np.flatnonzero((file.codes[:, columns] == code).any(axis=1))
            if len(rows):
                return line_error(file.path, int(file.lines[rows[0]]), cause)
        return UserError(cause)

    def _past_header(self, path: Path, rows: _Rows) -> tuple[_Rows, list[int]]:
        top = list(islice(rows, _TITLE_LINES + 1))
        for position, (line, cells) in enumerate(top):
            order = _header_order(cells)
            if order:
                self.notes.append(f"{path.name}: the facts start after the header on line {line}")
                return chain(top[position + 1 :], rows), order
            if sum(map(bool, cells)) >= 4 and cells[3][:1].isdigit():
                break
        return chain(top, rows), [0, 1, 2, 3]

    def _check_last_row(self, file: FactFile) -> None:
        """Catch a file cut inside its last number: 7296 becomes 72, breaking an order that held so far."""
        with file.path.open("rb") as stream:
            stream.seek(-1, 2)
            if stream.read() in b"\r\n" or len(file.codes) < 3:
                return
        texts = list(self.times)
        before, last = (texts[code] for code in file.codes[-2:, 3])
        values = np.array([whole_number(text) or 0 for text in texts])[file.codes[:, 3]]
        if len(last) < len(before) and values[-1] < values[-2] and (np.diff(values[:-1]) >= 0).all():
            cause = "the file stops inside this row. Copy it again, or end the row with a line break."
            raise line_error(file.path, int(file.lines[-1]), cause)


def _check_widths(file: FactFile, widths: Ints) -> None:
    """A row of another width has lost a cell or split a name, so its cells are not where they seem."""
    usual = np.bincount(widths).argmax()
    odd = np.flatnonzero(widths != usual)
    if len(odd):
        cause = f"{widths[odd[0]]} columns where the other rows have {usual}."
        remedy = "Mend the row, or copy the file again if it is cut short."
        raise line_error(file.path, int(file.lines[odd[0]]), f"{cause} {remedy}")
