"""Finding the header of an event table, its first event and its columns."""

import difflib
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tkgrl.core.errors import UserError, quoted
from tkgrl.data.record import TableRecord
from tkgrl.data.tables.headers import (
    RELATION_WORDS,
    ROLE_WORDS,
    START_WORDS,
    Positions,
    edge_positions,
    named_positions,
    obvious_positions,
    plain,
    tier_positions,
    word_positions,
)
from tkgrl.data.tables.options import EDGE_ROLES, ROLES, TableOptions, listed
from tkgrl.data.tables.source import Layout, Row, Source, filled_cells
from tkgrl.data.tables.times import TIME_START, could_be_times

# By width. The oldest files have one DATEADDED for all of history, so there it is the event's own date.
_GDELT_POSITIONS = {57: (6, 26, 16, 1), 58: (6, 26, 16, 56), 61: (6, 26, 16, 59)}
_GDELT_NOTE = "the time is GDELT's DATEADDED, since SQLDATE can lie long before the report (--columns)"
_POSITION = re.compile("[0-9]{1,9}")
KEPT = "kept "  # With a column's name, the role of one that is only kept.
_WIDER = 0.9  # The share of rows that go past the header, from which that is meant.
_NAMES_SHOWN = 12
_LEAST_ABOVE = 3  # Rows like events above a header. Fewer could be a title.


def find_layout(
    source: Source, options: TableOptions, earlier: TableRecord | None = None, in_folder: bool = False
) -> Layout:
    """By `options`, else as in the `earlier` table if that fits, else by the header's or the cells' look.

    `in_folder`, the first four columns are the fact unless a header says otherwise.
    """
    finder = _Finder(source, options, in_folder)
    if options.columns is not None:
        layout = finder.given(options.roles)
    else:
        layout = (earlier and finder.as_in(earlier)) or finder.obvious()
    if len(set(layout.positions)) < len(layout.positions):
        raise UserError("--columns names one column twice. Give different ones.")
    names = ", ".join(map(str, column_names(layout)))
    source.notes.append(f"{', '.join(layout.roles)} are the columns {names} (--columns)")
    if not finder.sure:
        where = f"the header is {source.line_word} {layout.header[0]}" if layout.header else "no header"
        titles = sum(row[0] < layout.first_line and row != layout.header for row in source.top)
        skipped = f", and {titles} title row(s) at the top are skipped" if titles else ""
        source.notes.append(f"{where}{skipped} (--header-row)")
    if layout.open_ended:
        source.notes.append("rows are wider than the header, and their further cells are ignored")
    for role, column in _further_columns(options.end, options.keep):
        layout = finder.with_column(layout, role, column)
    for role, column in _further_columns(earlier.end, earlier.keep) if earlier else ():
        with suppress(UserError):  # Newer events may do without.
            layout = layout if role in layout.roles else finder.with_column(layout, role, column)
    return layout


def _further_columns(end: str | int | None, keep: Any) -> list[tuple[str, str | int]]:
    kept = [] if keep is None else listed(keep)
    return [*(() if end is None else [("end", end)]), *((KEPT, column) for column in kept)]


def column_names(layout: Layout) -> list[str | int]:
    """The columns as `--columns` could name them."""
    header = layout.header[1] if layout.header else []
    return [header[p] if p < len(header) and header[p] else p + 1 for p in layout.positions]


def which_columns(name: str) -> str:
    return (
        f"Which columns of {name} hold the events? Give --columns SUBJECT,RELATION,OBJECT,TIME, or without a "
        "relation SUBJECT,OBJECT,TIME, by name or by position from 1."
    )


def _from_one(column: str | int) -> int:
    if not int(column):
        raise UserError("Positions are counted from 1, so 0 is none.")
    return int(column) - 1


def _like_a_time(cells: list[str], position: int) -> bool:
    return position < len(cells) and bool(TIME_START.match(cells[position]))


class _Finder:
    """Goes by the top rows. If `sure`, the header, or the lack of one, is not to be guessed."""

    def __init__(self, source: Source, options: TableOptions, in_folder: bool) -> None:
        named, header_row, self._end = source.named_columns, options.header_row, options.end
        rows = source.sample(header_row) if header_row and not named else source.top
        if not rows[named:]:
            raise UserError(f"{source.name} holds no rows. Copy it again if it is cut short.")
        self._source, self._rows, self._in_folder = source, rows, in_folder
        self.sure = named or header_row is not None
        widths = Counter(len(cells) for _, cells in rows[named:])
        self._width = max(widths, key=lambda width: (widths[width], width))
        self._filled = max(filled_cells(cells[: self._width]) for _, cells in rows)
        # The rows that could be the header. A comment can be too, if its words show it.
        self._headers = rows[:1] if named or header_row else [] if header_row == 0 else rows
        comments = [row for row in source.comments.items() if row[0] < rows[0][0] and not self.sure]
        self._naming = [row for row in comments[-1:] if len(row[1]) == self._width] + self._headers

    def given(self, columns: dict[str, str | int]) -> Layout:
        names = [str(column) for column in columns.values() if not _POSITION.fullmatch(str(column))]
        if not names:
            return self._by_position(tuple(map(_from_one, columns.values())), tuple(columns))
        header = max(
            self._naming,
            key=lambda row: sum(bool(named_positions(row[1], name)) for name in names),
            default=None,
        )
        if header is None or not any(named_positions(header[1], name) for name in names):
            header = self._likely_header()
        positions = tuple(self._position(header, column, "--columns") for column in columns.values())
        return self._under(header, positions, tuple(columns))

    def with_column(self, layout: Layout, role: str, column: str | int) -> Layout:
        """`layout` and one more `column`."""
        flag = "--keep" if role == KEPT else "--end"
        if layout.header is None and not _POSITION.fullmatch(str(column)):
            raise UserError(f"{self._source.name} has no header, so give {flag} a position from 1.")
        position = self._position(layout.header or self._rows[0], column, flag)
        self._check_width((position,), layout.width, flag)
        if role == KEPT:
            [name] = column_names(replace(layout, positions=(position,)))
            role += name if isinstance(name, str) else f"column {name}"
        if role in layout.roles:
            return layout
        return replace(layout, positions=(*layout.positions, position), roles=(*layout.roles, role))

    def as_in(self, earlier: TableRecord) -> Layout | None:
        if all(isinstance(column, str) for column in earlier.columns):
            for row in self._naming:
                found = [named_positions(row[1], str(name)) for name in earlier.columns]
                if all(len(positions) == 1 for positions in found):
                    return self._under(row, tuple(only for [only] in found), earlier.roles)
        if earlier.width == self._width and not any(obvious_positions(row[1]) for row in self._headers):
            layout = self._by_position(earlier.positions, earlier.roles)
            return layout if layout.header is None or not earlier.has_header else None
        return None

    def obvious(self) -> Layout:
        if layout := self._by_header() or self._by_look():
            return layout
        if self._width < len(EDGE_ROLES):
            raise UserError(
                f"{self._source.name} has {self._width} column(s), but events need a subject, an object and "
                "a time. Add what is missing, or name the separator with --delimiter."
            )
        spells = self._end is None and word_positions(self._likely_header()[1], START_WORDS)
        hint = " If the rows are spells, name the column of their ends with --end." if spells else ""
        raise UserError(f"{which_columns(self._source.name)} {self._listing()}{hint}")

    def _as_events(self, header: list[str]) -> list[str]:
        """The `header` of spells without their end, and with their start called the date."""
        if self._end is None:
            return header
        ends, starts = named_positions(header, str(self._end)), word_positions(header, START_WORDS)
        return ["" if p in ends else "date" if p in starts else cell for p, cell in enumerate(header)]

    def _by_header(self) -> Layout | None:
        for row in self._naming:
            by_role = (
                [tier_positions(row[1], ROLE_WORDS[role]) for role in ROLES] if self._in_folder else [[]]
            )
            if (
                positions := tuple(found[0] for found in by_role)
                if all(by_role)
                else obvious_positions(self._as_events(row[1]))
            ):
                added = named_positions(row[1], "dateadded")
                if added and plain(row[1][positions[0]]) == "actor1name":
                    positions = (*positions[:3], added[0])
                    self._source.notes.append(_GDELT_NOTE)
                return self._under(row, positions, ROLES)
        for row in self._naming:
            if _like_a_time(row[1], self._filled - 1):
                break
            if len(row[1]) >= self._filled and (positions := edge_positions(self._as_events(row[1]))):
                return self._under(row, positions, EDGE_ROLES)
        return None

    def _by_look(self) -> Layout | None:
        last = self._rows[-1][1]
        if self._width in _GDELT_POSITIONS and re.match(r"[0-9]+ [0-9]{8} [0-9]{6} ", " ".join(last[:4])):
            self._source.notes += [_GDELT_NOTE] * (_GDELT_POSITIONS[self._width][3] > 1)
            return self._by_position(_GDELT_POSITIONS[self._width], ROLES)
        if self._in_folder and self._filled >= len(ROLES):
            return self._by_position((0, 1, 2, 3), ROLES)
        roles = {len(ROLES): ROLES, len(EDGE_ROLES): EDGE_ROLES}.get(self._filled)
        timed = [cells for _, cells in self._rows if _like_a_time(cells, self._filled - 1)]
        if roles is None or not timed:
            return None
        layout = self._by_position(tuple(range(len(roles))), roles)
        if roles == EDGE_ROLES:
            has_relation = layout.header and tier_positions(layout.header[1], RELATION_WORDS)
            return layout if not has_relation and could_be_times([cells[2] for cells in timed]) else None
        first, second, third = ({c[p] for _, c in self._rows if len(c) > 2} - {""} for p in range(3))
        # Subjects turn up as objects too. If they do so in the middle, the order is another.
        if layout.header is None and len(first & second) <= len(first & third) + len(second) / 2:
            return replace(layout, guessed=self._source.line_word == "line")
        return None

    def _under(self, header: Row, positions: Positions, roles: tuple[str, ...]) -> Layout:
        """Sorting a file can move its header down among the events, so those above it count too."""
        width = len(header[1])
        self._check_width(positions, width)
        timed = [row for row in self._rows if _like_a_time(row[1], positions[-1])]
        above = [
            n
            for n, cells in timed
            if n < header[0] and len(cells) == width and all(cells[p] for p in positions)
        ]
        if 0 < len(above) < _LEAST_ABOVE:
            remedy = f"Move it down, or skip it with --header-row {header[0]}."
            raise self._source.error(above[0], f"this looks like an event, but is above the header. {remedy}")
        below = [cells for line, cells in self._rows if line > header[0]]
        # If the last named cell is wanted, what follows may be the rest of it.
        open_ended = 2 * len(timed) > len(below) > 0 and (self._in_folder or max(positions) < width - 1)
        open_ended = open_ended and sum(filled_cells(cells) > width for cells in below) >= _WIDER * len(below)
        numbered = len(below) > 2 and all(cells[0] == str(n) for n, cells in enumerate(below, 1))
        if open_ended and numbered and self._width == width + 1:
            raise self._source.error(header[0], "the header has no cell above the row numbers. Add one.")
        return Layout(
            positions, min([*above, header[0] + 1]), width, header, roles=roles, open_ended=open_ended
        )

    def _by_position(self, positions: Positions, roles: tuple[str, ...]) -> Layout:
        if self.sure and self._headers:
            return self._under(self._headers[0], positions, roles)
        self._check_width(positions, self._width)
        top = []  # Titles and a header.
        for row in self._headers:
            if _like_a_time(row[1], positions[-1]) and sum(map(bool, row[1])) >= len(roles) - 1:
                break
            top.append(row)
        if top and len(top) < len(self._rows) and self._is_header(top[-1], positions):
            return self._under(top[-1], positions, roles)
        # Without a header only a lone cell is a title. Anything more may be an event that is malformed.
        line = next((n for n, cells in self._rows if self.sure or sum(map(bool, cells)) > 1), 1)
        return Layout(positions, line, self._width, roles=roles)

    def _is_header(self, row: Row, positions: Positions) -> bool:
        line, cells = row
        if len(cells) <= max(positions) or not all(cells[p] for p in positions):
            return False
        below = [other for n, other in self._rows if n > line and other != cells]
        return not any(other[p : p + 1] == [cells[p]] for other in below for p in positions)

    def _check_width(self, positions: Positions, width: int, flag: str = "--columns") -> None:
        if max(positions) >= width:
            raise UserError(
                f"{self._source.name} has {width} column(s), so none is number {max(positions) + 1}. "
                f"Check {flag}, or name the separator with --delimiter."
            )

    def _position(self, header: Row, column: str | int, flag: str) -> int:
        if _POSITION.fullmatch(name := str(column)):
            return _from_one(column)
        found, source = named_positions(header[1], name), self._source.name
        if len(found) > 1:
            numbers = " and ".join(str(position + 1) for position in found)
            raise UserError(f"The columns {numbers} of {source} are called {quoted(name)}. Give a position.")
        if not found or not self._naming:
            near = difflib.get_close_matches(name, header[1], n=1) if self._headers else []
            remedy = f"Did you mean {quoted(near[0])}?" if near else self._listing()
            raise UserError(f"{source} has no column {quoted(name)}; check {flag}. {remedy}")
        return found[0]

    def _likely_header(self) -> Row:
        return next((row for row in self._rows if 2 * sum(map(bool, row[1])) > self._width), self._rows[0])

    def _listing(self) -> str:
        cells = self._likely_header()[1]
        shown = ", ".join(quoted(cell[:30]) for cell in cells[:_NAMES_SHOWN])
        return f"It starts with: {shown}{', ...' * (len(cells) > _NAMES_SHOWN)}."
