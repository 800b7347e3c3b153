"""The cells of one or more tables by role, with every row used, or else counted."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import chain

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints
from tkgrl._utils.errors import DataWarning, UserError, spelled
from tkgrl.data.tables.source import Column, Layout, Source, filled_with, joined, too_many_rows
from tkgrl.data.tables.time_parts import with_whole_times

_SHORT_SHARE = 0.02  # Of the rows that do without their last cells, from which that is meant.


class Rows:
    """The rows of `tables` that are not blank, end to end. Each stays `used` until it is left out.

    A role that one of the tables lacks is empty there. An error lists the first `shown` bad rows.
    """

    def __init__(self, tables: Iterable[tuple[Source, Layout]], shown: int = 5) -> None:
        self.tables = list[tuple[Source, Layout]]()
        self.starts = [0]
        self._shown = shown
        self.notes, self.left_out = list[str](), list[str]()
        self.bad = Counter[str]()
        self._details = dict[int, str]()
        self.repeated_headers = 0
        self.used = np.zeros(0, dtype=bool)
        self._lines = np.zeros(0, dtype=np.int32)
        parts = [self._add(source, layout) for source, layout in tables]
        self.total, self.name = len(self.used), self.tables[0][0].name
        if len(parts) > 1:
            self.name += f" and {len(parts) - 1} more"
        sized = list(zip(parts, np.diff(self.starts).tolist(), strict=True))
        self.columns = {
            role: joined([part.get(role) or filled_with("", size) for part, size in sized])
            for role in dict.fromkeys(chain.from_iterable(parts))
        }

    def _add(self, source: Source, layout: Layout) -> dict[str, Column]:
        """The cleaned columns of one more table. Its repeated headers and misshapen rows are left out."""
        cells, start = source.cells(layout), self.starts[-1]
        is_stated = (cells.filled != 0) & (cells.lines >= layout.first_line)
        stated = slice(None) if is_stated.all() else is_stated  # Which copies nothing.
        lines, columns = cells.lines[stated], {}
        repeats_header = np.full(len(lines), layout.header is not None)
        if start + len(lines) > limits.ROWS:
            raise too_many_rows(source.name)
        for (role, position), (texts, codes) in zip(layout.positions.items(), cells.columns, strict=True):
            columns[role] = Column(list(map(source.clean, texts)), codes[stated])
            if layout.header and repeats_header.any():
                repeats_header &= columns[role].holding([layout.header[1][position]])
        self.tables.append((source, layout))
        self.starts.append(start + len(lines))
        self.notes += source.notes
        self.repeated_headers += int(repeats_header.sum())
        self.used, self._lines = np.append(self.used, ~repeats_header), np.append(self._lines, lines)

        for cause in dict.fromkeys(fault.cause for fault in source.faults.values()):
            damaged = np.isin(lines, [line for line, fault in source.faults.items() if fault.cause == cause])
            self.reject(
                start + np.flatnonzero(damaged), cause, lambda row: source.faults[self._lines[row]].detail
            )
        if cells.sizes is not None:
            self._reject_other_widths(start, layout, cells.filled[stated], cells.sizes[stated])
        return with_whole_times(columns)

    def _reject_other_widths(self, start: int, layout: Layout, filled: Ints, sizes: Ints) -> None:
        """A row may stop short only of last cells that other rows do without too."""
        expected = f"where {layout.width} are expected"
        rows = len(sizes)
        if not layout.open_ended:
            wide = start + np.flatnonzero(filled > layout.width)
            hint = "(a name may need quotes)"
            self.reject(wide, "too many cells", lambda row: f"{filled[row - start]} cells {expected} {hint}")
        short = np.flatnonzero(sizes < layout.width)
        if len(short) and not layout.ragged:
            no_longer = np.bincount(filled, minlength=layout.width).cumsum()[sizes[short]]
            is_rare = no_longer < min(max(2, _SHORT_SHARE * rows), rows)
            short = start + short[is_rare | (sizes[short] <= layout.positions.get("time", 0))]
            self.reject(short, "too few cells", lambda row: f"{sizes[row - start]} cell(s) {expected}")

    def holding(self, role: str, texts: Collection[str]) -> Bools:
        """The used rows in which `role` is one of `texts`."""
        return self.columns[role].holding(texts) & self.used

    def cell(self, role: str, row: int) -> str:
        return self.columns[role].texts[self.columns[role].codes[row]]

    def column(self, *roles: str) -> Column:
        """The cells of the used rows, one role after another."""
        return joined([self.columns[role].at(self.used) for role in roles])

    def rename(self, role: str, names: dict[str, str]) -> None:
        texts, codes = self.columns[role]
        self.columns[role] = Column([names.get(text, text) for text in texts], codes)

    def place(self, row: int) -> str:
        """The file and line of a row."""
        return self._source(row).place(int(self._lines[row]))

    def first_place(self, roles: Iterable[str], text: str) -> str:
        """That of the first used row in which one of `roles` is `text`."""
        return self.place(int(np.logical_or.reduce([self.holding(role, [text]) for role in roles]).argmax()))

    def reject(self, rows: Bools | Ints, cause: str, detail: Callable[[int], str]) -> None:
        """Leave out the used ones of `rows` as bad. `detail` says what is wrong with one."""
        numbers = np.flatnonzero(rows) if rows.dtype == bool else rows
        numbers = numbers[self.used[numbers]]
        self._details |= {row: detail(row) for row in numbers[: self._shown].tolist()}
        self.bad += Counter({cause: len(numbers)})
        self.used[numbers] = False

    def doubt(self, question: str) -> UserError:
        """The error for a doubt about the whole table, which also tells of the bad rows so far."""
        return UserError(f"{question} Also, {self._bad_rows()}" if self.bad else question)

    def settle(self, skip_bad_rows: bool, most: float = 0.5) -> None:
        """Refuse the bad rows or, if they may be skipped and are at `most` that share, tell of them."""
        if not (count := self.bad.total()):
            return
        if count > most * self.total or not self.used.any():
            check = "check --columns, --delimiter and --date-format"
            raise UserError(f"{self._bad_rows()} That is too many to skip. Mend them, or {check}.")
        if not skip_bad_rows:
            flag = spelled("--skip-bad-rows", "skip_bad_rows=True")
            raise UserError(f"{self._bad_rows()} Mend them, or leave them out with {flag}.")
        causes = ", ".join(f"{rows:,} with {cause}" for cause, rows in self.bad.most_common())
        self.tell_of_skipped(count, f"as bad: {causes}")

    def tell_of_skipped(self, count: int, why: str) -> None:
        self.left_out.append(f"Reading skipped {count:,} of {self.total:,} row(s) of {self.name} {why}.")
        warnings.warn(self.left_out[-1], DataWarning, stacklevel=6)

    def warn(self, caution: str) -> None:
        self.notes.append(caution)
        warnings.warn(caution, DataWarning, stacklevel=6)

    def _source(self, row: int) -> Source:
        return self.tables[int(np.searchsorted(self.starts, row, side="right")) - 1][0]

    def _bad_rows(self) -> str:
        listed, last = [], None
        for row in sorted(self._details)[: self._shown]:
            source = self._source(row)
            place = f"{source.line_word} {self._lines[row]}" if source is last else self.place(row)
            listed.append(f"{place}: {self._details[row].rstrip('.')}")
            last = source
        listing = "; ".join([*listed, "and more"] if self.bad.total() > len(listed) else listed)
        end = "" if listing.endswith("?") else "."
        return f"{self.bad.total():,} of {self.total:,} row(s) are bad. {listing}{end}"
