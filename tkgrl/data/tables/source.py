"""What every kind of table offers: numbered rows of text, and some of its columns as codes."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from itertools import count, dropwhile, islice
from typing import Any, NamedTuple

import numpy as np

from tkgrl.core import limits
from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError
from tkgrl.data.tables.options import ROLES

Row = tuple[int, list[str]]  # Its line, and its cells.

_SAMPLE_ROWS = 200
_OPTIONAL_SHARE = 0.02  # Of rows without it, from which a last column counts as optional.


class Column(NamedTuple):
    """Row i holds `texts[codes[i]]`."""

    texts: list[str]
    codes: Ints


@dataclass(frozen=True)
class Layout:
    """Where the wanted cells are."""

    positions: tuple[int, ...]  # From 0.
    first_line: int
    width: int
    header: Row | None = None
    ragged: bool = False  # Whether any row may stop short.
    roles: tuple[str, ...] = ROLES  # Of the positions.
    open_ended: bool = False  # Whether rows go on past the header.
    guessed: bool = False  # Whether nothing but their order says what the columns are.


class Fault(NamedTuple):
    """What is wrong with a row: the `cause` under which it is counted, and the `detail` of this one."""

    cause: str
    detail: str


class Unreadable(list[str]):
    """What could be made out of a row that has a `fault`."""

    def __init__(self, cells: Iterable[str], fault: Fault) -> None:
        super().__init__(cells)
        self.fault = fault


def cleaned(cell: str) -> str:
    """`cell` without padding, or the byte-order mark that joining files leaves inside one."""
    return cell.strip().lstrip("\ufeff")


def cell_text(value: Any) -> str:
    """A typed cell as text. A missing value is empty, and 42.0 is 42, as a spreadsheet shows it."""
    if isinstance(value, str):
        return str(value)
    text = value.isoformat() if isinstance(value, date) else str(value)
    if value is None or text in ("nan", "NaT", "<NA>"):
        return ""
    if isinstance(value, date) and not isinstance(value, datetime):
        return f"{text}T00:00"
    return text.removesuffix(".0")


def filled_cells(cells: Sequence[str]) -> int:
    """How many `cells` there are, less any blank ones at the end."""
    used = len(cells)
    while used and not cells[used - 1].strip():
        used -= 1
    return used


def too_many_rows(name: str) -> UserError:
    return UserError(f"{name} has more than {limits.ROWS:,} rows, which is the limit.")


class Source:
    """One table.

    notes: what was guessed in opening it.
    comments: the words of the lines that are no rows, by line.
    faults: if set, rows that do not fit are counted in it by cause, and left out. Otherwise they are errors.
    """

    line_word = "row"
    counts_cells = False  # Whether a row of another width has its cells in the wrong places.
    named_columns = False  # Whether row 0 is sure to be the header.
    clean = staticmethod(cleaned)

    def __init__(self, name: str) -> None:
        self.name, self.notes, self.comments = name, list[str](), dict[int, list[str]]()
        self.faults: Counter[str] | None = None
        self._cut_sizes = set[int]()  # Rows of these numbers of cells have lost one.

    def all_rows(self) -> Iterator[Row]:
        raise NotImplementedError

    def rows(self, first_line: int = 0) -> Iterator[Row]:
        """The rows from `first_line` on that are not blank."""
        for line, cells in dropwhile(lambda row: row[0] < first_line, self.all_rows()):
            if line > limits.ROWS + 1:
                raise too_many_rows(self.name)
            if any(map(cleaned, cells)):
                yield line, cells

    def sample(self, first_line: int = 0) -> list[Row]:
        """The first few of `rows`, cleaned."""
        rows = islice(self.rows(first_line), _SAMPLE_ROWS)
        return [(line, list(map(self.clean, cells))) for line, cells in rows]

    @cached_property
    def top(self) -> list[Row]:
        return self.sample()

    def columns(self, layout: Layout) -> list[Column]:
        """The wanted cells of each row, not yet cleaned."""
        numberings = [defaultdict[str, int](count().__next__) for _ in layout.positions]
        wanted, codes = list(zip(numberings, layout.positions, strict=True)), array("i")
        cut_before = set(self._cut_sizes)
        for _, cells in self.full_rows(layout):
            codes.extend([numbering[cells[position]] for numbering, position in wanted])
        if self._cut_sizes != cut_before:  # Some rows turned out to be cut short only at the end.
            self.faults = Counter()
            return Source.columns(self, layout)
        table = np.array(codes, dtype=np.int32).reshape(-1, len(wanted))
        return [Column(list(texts), column) for texts, column in zip(numberings, table.T, strict=True)]

    def full_rows(self, layout: Layout) -> Iterator[Row]:
        """The rows below the header that fit `layout`, each at least as wide as it."""
        filled, short = Counter[int](), dict[int, Row]()
        for line, cells in self.rows(layout.first_line):
            filled[filled_cells(cells)] += 1
            if fault := self.misfit(layout, cells):
                if self.faults is None:
                    raise self.error(line, f"{fault.detail}.")
                self.faults[fault.cause] += 1
            elif len(cells) < layout.width:
                short.setdefault(len(cells), (line, cells))
                yield line, cells + [""] * (layout.width - len(cells))
            else:
                yield line, cells
        self._find_cut_sizes(layout, short, filled)
        for line, cells in short.values() if self.faults is None else ():
            if fault := self.misfit(layout, cells):
                raise self.error(line, f"{fault.detail}.")

    def misfit(self, layout: Layout, cells: list[str]) -> Fault | None:
        """Why the `cells` of a row cannot be trusted to be in their places, if they cannot."""
        size, width = len(cells), layout.width
        if isinstance(cells, Unreadable):
            return cells.fault
        if size in self._cut_sizes:
            return Fault("too few cells", f"{size} cell(s) where {width} are expected")
        if (
            size > width
            and self.counts_cells
            and not layout.open_ended
            and (used := filled_cells(cells)) > width
        ):
            return Fault(
                "too many cells", f"{used} cells where {width} are expected (a name may need quotes)"
            )
        return None

    def _find_cut_sizes(self, layout: Layout, short: Iterable[int], filled: Counter[int]) -> None:
        """A row may stop `short` only of last columns that other rows do without too.

        Otherwise it may have lost a cell from anywhere. `filled` counts all rows by their `filled_cells`.
        """
        least = min(max(2, _OPTIONAL_SHARE * filled.total()), filled.total())
        for size in short if self.counts_cells and not layout.ragged else ():
            if sum(rows for used, rows in filled.items() if used <= size) < least:
                self._cut_sizes.add(size)

    def line_of(self, layout: Layout, row: int) -> int:
        """The line of the row that `columns` gave at index `row`."""
        lines = (line for line, cells in self.rows(layout.first_line) if not self.misfit(layout, cells))
        return next(islice(lines, row, None))

    def place(self, line: int) -> str:
        return f"{self.name}, {self.line_word} {line}"

    def error(self, line: int, cause: str) -> UserError:
        return UserError(f"{self.place(line)}: {cause}")


def coded(values: Iterable[Any]) -> Column:
    """Typed cells as a column."""
    numbering = defaultdict[Any, int](count().__next__)
    codes = np.fromiter(map(numbering.__getitem__, values), dtype=np.int32)
    return Column(list(map(cell_text, numbering)), codes)


def has_blank_row(columns: Sequence[Column]) -> bool:
    """Whether all of `columns` are empty in some row."""
    blank = np.ones(len(columns[0].codes), dtype=bool)
    for texts, codes in columns:
        if blank.any():
            blank &= np.array([not cleaned(text) for text in texts], dtype=bool)[codes]
    return bool(blank.any())
