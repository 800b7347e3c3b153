"""The top rows of a table: which is its header, and where its events start."""

import difflib
import re
from collections import Counter

from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.tables.headers import Positions, known_export, named_positions
from tkgrl.data.tables.source import SAMPLE_ROWS, Layout, Row, Source, filled_cells
from tkgrl.data.times import TIME_START

POSITION = re.compile("[0-9]{1,9}")
_TAG = re.compile(r"#[A-Za-z]\w*( *\+\w+)*|")  # Of the Humanitarian Exchange Language.
_WIDER = 0.9  # The share of rows that go past the header, from which that is meant.
_LEAST_ABOVE = 3  # Rows like events above a header. Fewer could be a title.
_NAMES_SHOWN = 12


def like_a_time(cells: list[str], position: int) -> bool:
    return position < len(cells) and bool(TIME_START.match(cells[position]))


class Top:
    """If `sure`, the header, or the lack of one, is not to be guessed."""

    def __init__(self, source: Source, header_row: int | None, in_folder: bool) -> None:
        named, rows = source.named_columns, source.top
        if header_row and not named:
            rows = [row for _, row in zip(range(SAMPLE_ROWS), source.rows(header_row), strict=False)]
        if not rows[named:]:
            raise UserError(f"{source.name} holds no rows. Copy it again if it is cut short.")
        self.source, self.rows, self.in_folder = source, rows, in_folder
        self.sure = named or header_row is not None
        widths = Counter(len(cells) for _, cells in rows[named:])
        self.width = max(widths, key=lambda width: (widths[width], width))
        self.filled = max(filled_cells(cells[: self.width]) for _, cells in rows)
        # The rows that could be the header. A comment can be too, if its words show it.
        self.headers = rows[:1] if named or header_row else [] if header_row == 0 else rows
        comments = [row for row in source.comments.items() if row[0] < rows[0][0] and not self.sure]
        self.naming = [row for row in comments[-1:] if len(row[1]) == self.width] + self.headers
        self.likely_header = next((row for row in rows if 2 * sum(map(bool, row[1])) > self.width), rows[0])

    def values(self, position: int, below: int = 0) -> list[str]:
        """The cells of a column, after the line `below`, that are not empty."""
        return [cell for line, cells in self.rows if line > below for cell in cells[position:][:1] if cell]

    def under(self, header: Row, positions: Positions) -> Layout:
        """Sorting a file can move its header down among the events, so those above it count too."""
        line, names = header
        width = len(header[1])
        last = max(positions.values())
        self.check_width(last, width)
        timed = [row for row in self.rows if like_a_time(row[1], positions["time"])]
        whole = [n for n, cells in timed if len(cells) == width and all(cells[p] for p in positions.values())]
        above, below = [n for n in whole if n < line], [row for row in self.rows if row[0] > line]
        if 0 < len(above) < _LEAST_ABOVE:
            remedy = f"Move it down, or skip it with --header-row {line}."
            raise self.source.error(above[0], f"this looks like an event, but is above the header. {remedy}")
        first_line = min([*above, line + 1])
        if below and not above and all(map(_TAG.fullmatch, below[0][1])):
            first_line = below.pop(0)[0] + 1
            self.source.notes.append("the row of # tags under the header is skipped")
        # If the last named cell is wanted, what follows may be the rest of it.
        open_ended = 2 * len(timed) > len(below) > 0 and (self.in_folder or last < width - 1)
        open_ended = open_ended and sum(filled_cells(row[1]) > width for row in below) >= _WIDER * len(below)
        numbered = len(below) > 2 and all(cells[0] == str(n) for n, (_, cells) in enumerate(below, 1))
        if open_ended and numbered and self.width == width + 1:
            raise self.source.error(line, "the header has no cell above the row numbers. Add one.")
        export, _ = known_export(names) or (None, None)
        return Layout(positions, first_line, width, header, open_ended=open_ended, export=export)

    def by_position(self, positions: Positions) -> Layout:
        if self.sure and self.headers:
            return self.under(self.headers[0], positions)
        self.check_width(max(positions.values()), self.width)
        titles = []  # And then a header.
        for row in self.headers:
            if like_a_time(row[1], positions["time"]) and sum(map(bool, row[1])) >= len(positions) - 1:
                break
            titles.append(row)
        headers = [row for row in titles if not all(map(_TAG.fullmatch, row[1]))][-1:] or titles[-1:]
        if headers and len(titles) < len(self.rows) and self._is_header(headers[0], positions):
            return self.under(headers[0], positions)
        # Without a header only a lone cell is a title. Anything more may be an event that is malformed.
        first_line = next((n for n, cells in self.rows if self.sure or sum(map(bool, cells)) > 1), 1)
        return Layout(positions, first_line, self.width)

    def _is_header(self, row: Row, positions: Positions) -> bool:
        line, cells = row
        if len(cells) <= max(positions.values()) or not all(cells[p] for p in positions.values()):
            return False
        below = [other for n, other in self.rows if n > line and other != cells]
        return not any(other[p : p + 1] == [cells[p]] for other in below for p in positions.values())

    def check_width(self, position: int, width: int, flag: str = "--columns") -> None:
        if position >= width:
            raise UserError(
                f"{self.source.name} has {width} column(s), so none is number {position + 1}. "
                f"Check {flag}, or name the separator with --delimiter."
            )

    def position(self, header: Row, column: str, flag: str) -> int:
        """That of the column that the user has given to `flag`, by name or by number."""
        if POSITION.fullmatch(column):
            if not int(column):
                raise UserError("Positions are counted from 1, so 0 is none.")
            return int(column) - 1
        matches = named_positions(header[1], column)
        source = self.source.name
        if len(matches) > 1:
            numbers = " and ".join(str(position + 1) for position in matches)
            raise UserError(
                f"The columns {numbers} of {source} are called {quoted(column)}. Give a position."
            )
        if not matches or not self.naming:
            near = difflib.get_close_matches(column, header[1], n=1) if self.headers else []
            remedy = f"Did you mean {quoted(near[0])}?" if near else self.listing()
            raise UserError(f"{source} has no column {quoted(column)}; check {flag}. {remedy}")
        return matches[0]

    def listing(self) -> str:
        cells = self.likely_header[1]
        shown = ", ".join(quoted(cell[:30]) for cell in cells[:_NAMES_SHOWN])
        return f"It starts with: {shown}{', ...' if len(cells) > _NAMES_SHOWN else ''}."
