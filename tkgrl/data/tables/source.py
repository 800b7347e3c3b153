"""What every kind of table offers: numbered rows of text, and some of its columns as codes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from itertools import chain, compress, count, islice
from typing import Any, NamedTuple

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints
from tkgrl._utils.errors import UserError

Row = tuple[int, list[str]]  # Its line, and its cells.
SAMPLE_ROWS = 200


class Column(NamedTuple):
    """Row i holds `texts[codes[i]]`."""

    texts: list[str]
    codes: Ints

    def at(self, rows: Bools) -> "Column":
        """Only `rows`, without the texts that none of them holds."""
        codes = self.codes if rows.all() else self.codes[rows]
        held = np.zeros(len(self.texts), dtype=bool)
        held[codes] = True
        if held.all():
            return Column(self.texts, codes)
        return Column(list(compress(self.texts, held.tolist())), (np.cumsum(held, dtype=np.int32) - 1)[codes])

    def holding(self, texts: Collection[str]) -> Bools:
        """The rows that hold one of `texts`."""
        if (wanted := set(texts)).isdisjoint(self.texts):
            return np.zeros(len(self.codes), dtype=bool)
        return np.array([text in wanted for text in self.texts])[self.codes]


class Cells(NamedTuple):
    """Some columns of a table's rows. Where cells can slip out of place, each row's are counted."""

    columns: list[Column]
    lines: Ints
    filled: Ints  # How many cells a row has up to its last one that is not empty. 0 for a blank row.
    sizes: Ints | None = None  # How many it has in all.


@dataclass(frozen=True)
class Layout:
    """Where the wanted cells are."""

    positions: dict[str, int]  # By role, from 0.
    first_line: int
    width: int
    header: Row | None = None
    ragged: bool = False  # Whether any row may stop short.
    open_ended: bool = False  # Whether rows go on past the header.
    guessed: bool = False  # Whether nothing but their order says what the columns are.
    export: str | None = None  # The publisher whose layout it is.
    lists: Collection[int] = ()  # The positions at which a cell may be a list, which is then read as text.

    def name(self, position: int) -> str | int:
        """A column as `--columns` could name it."""
        return (self.header[1][position] if self.header else "") or position + 1

    def column_of(self, role: str) -> str:
        """The same for a role, which may be made of several."""
        return "+".join(
            str(self.name(p)) for part, p in self.positions.items() if part.partition("+")[0] == role
        )


class Fault(NamedTuple):
    """What is wrong with a row: the `cause` under which it is counted, and the `detail` of this one."""

    cause: str
    detail: str


class Source:
    """One table.

    notes: what was guessed in opening it.
    comments: the words of the lines that are no rows, by line.
    faults: the lines that are damaged. Their rows have whatever could be made out.
    """

    line_word = "row"
    counts_cells = False  # Whether a row of another width has its cells in the wrong places.
    named_columns = False  # Whether row 0 is sure to be the header.
    time_position: int | None = None  # The column that is sure to be the time, unless the user names one.
    zoneless: Collection[int] = ()  # The columns of instants whose time zone was not stored.
    padding: str | None = None  # What is stripped from a cell, if not all white space.

    def __init__(self, name: str) -> None:
        self.name, self.notes = name, list[str]()
        self.comments = dict[int, list[str]]()
        self.faults = dict[int, Fault]()

    def all_rows(self) -> Iterator[Row]:
        raise NotImplementedError

    def clean(self, cell: str) -> str:
        """`cell` without padding, or the byte-order mark that joining files leaves inside one."""
        return cell.strip(self.padding).lstrip("\ufeff")

    def rows(self, first_line: int = 0) -> Iterator[Row]:
        """The cleaned rows from `first_line` on that are not blank."""
        for line, cells in self.all_rows():
            if line > limits.ROWS + 1:
                raise too_many_rows(self.name)
            if line >= first_line and any(cleaned := list(map(self.clean, cells))):
                yield line, cleaned

    @cached_property
    def top(self) -> list[Row]:
        return list(islice(self.rows(), SAMPLE_ROWS))

    def cells(self, layout: Layout) -> Cells:
        """The cells that `layout` wants, not yet cleaned."""
        rows = list(self.rows(layout.first_line))
        columns = [
            coded(cells[position] if position < len(cells) else "" for _, cells in rows)
            for position in layout.positions.values()
        ]
        counts = [(line, filled_cells(cells), len(cells)) for line, cells in rows]
        lines, filled, sizes = np.array(counts, dtype=np.int32).reshape(-1, 3).T
        return Cells(columns, lines, filled, sizes if self.counts_cells else None)

    def check_undamaged(self) -> None:
        for line, fault in self.faults.items():
            raise self.error(line, f"{fault.detail}.")

    def place(self, line: int) -> str:
        return f"{self.name}, {self.line_word} {line}"

    def error(self, line: int, cause: str) -> UserError:
        return UserError(f"{self.place(line)}: {cause}")


def cell_text(value: Any) -> str:
    """A typed cell as text. A missing value is empty, and 42.0 is 42, as a spreadsheet shows it."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.ndarray | list):  # NumPy would write only the ends of a long one.
        return f"[{', '.join(map(str, value))}]"
    text = value.isoformat() if isinstance(value, date) else str(value)
    if value is None or text in ("nan", "NaT", "<NA>"):
        return ""
    if isinstance(value, date) and not isinstance(value, datetime):
        return f"{text}T00:00"
    return text.removesuffix(".0")


def filled_cells(cells: Sequence[str]) -> int:
    """How many `cells` there are, less any empty ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def too_many_rows(name: str) -> UserError:
    return UserError(f"{name} has more than {limits.ROWS:,} rows, which is the limit.")


def numbered(columns: list[Column]) -> Cells:
    """The rows of a table whose cells cannot slip. One is blank if all that is wanted of it is empty."""
    is_blank = np.logical_and.reduce([column.holding([""]) for column in columns])
    return Cells(columns, np.arange(1, len(is_blank) + 1, dtype=np.int32), (~is_blank).view(np.int8))


def coded(values: Iterable[Any]) -> Column:
    """Typed cells as a column."""
    numbering = defaultdict[Any, int](count().__next__)
    codes = np.fromiter(map(numbering.__getitem__, values), dtype=np.int32)
    return Column(list(map(cell_text, numbering)), codes)


def filled_with(text: str, rows: int) -> Column:
    return Column([text], np.zeros(rows, dtype=np.int32))


def joined(columns: Sequence[Column], axis: int = 0) -> Column:
    """`columns` end to end."""
    if len(columns) == 1:
        return columns[0]
    starts = np.cumsum([0, *(len(column.texts) for column in columns)], dtype=np.int32)
    codes = np.concatenate([codes + start for (_, codes), start in zip(columns, starts, strict=False)], axis)
    return Column(list(chain.from_iterable(column.texts for column in columns)), codes)
