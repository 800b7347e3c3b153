"""Finding the header of an event table, its first event and its four columns."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence

from tkgrl.core.errors import UserError, quoted
from tkgrl.data.record import TableRecord
from tkgrl.data.tables.headers import Positions, named_positions, obvious_positions
from tkgrl.data.tables.options import ROLES, TableOptions, listed
from tkgrl.data.tables.source import Layout, Row, Source

_GDELT_WIDTHS, _GDELT_POSITIONS = (57, 58, 61), (6, 26, 16, 1)
_NAMES_SHOWN = 12
_TIME_START = re.compile(
    r"(?i)\W*((mon|tue|wed|thu|fri|sat|sun|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\W+)*[0-9]"
)
_LEAST_ABOVE = 3  # Rows like events above a header. Fewer could be a title.


def find_layout(source: Source, options: TableOptions, earlier: TableRecord | None = None) -> Layout:
    """By `options`, else as in the `earlier` table if that fits, else by the header's or the cells' look."""
    rows = (
        source.sample(options.header_row) if options.header_row and not source.named_columns else source.top
    )
    if not rows[source.named_columns :]:
        raise UserError(f"{source.name} holds no rows. Copy it again if it is cut short.")
    if source.named_columns or options.header_row:
        headers = rows[:1]
    else:
        headers = [] if options.header_row == 0 else rows
    finder = _Finder(source, rows, headers, sure=source.named_columns or options.header_row is not None)
    if options.columns is not None:
        layout = finder.given(listed(options.columns))
    else:
        layout = (earlier and finder.as_in(earlier)) or finder.obvious()
    if len(set(layout.positions)) < len(ROLES):
        raise UserError("--columns names one column twice. Give four different ones.")
    names = column_names(layout)
    source.notes.append(f"{', '.join(ROLES)} are the columns {', '.join(map(str, names))} (--columns)")
    if not finder.sure:
        where = f"the header is {source.line_word} {layout.header[0]}" if layout.header else "no header"
        titles = sum(row[0] < layout.first_line and row != layout.header for row in rows)
        skipped = f", and {titles} title row(s) at the top are skipped" if titles else ""
        source.notes.append(f"{where}{skipped} (--header-row)")
    return layout


def column_names(layout: Layout) -> list[str | int]:
    """The four columns as `--columns` could name them."""
    header = layout.header[1] if layout.header else []
    return [header[p] if p < len(header) and header[p] else p + 1 for p in layout.positions]


def _like_a_time(cells: list[str], position: int) -> bool:
    return position < len(cells) and bool(_TIME_START.match(cells[position]))


class _Finder:
    """`headers` are those of the top `rows` that could be the header. If `sure`, nothing is to be guessed."""

    def __init__(self, source: Source, rows: list[Row], headers: list[Row], sure: bool) -> None:
        self._source, self._rows, self._headers, self.sure = source, rows, headers, sure
        widths = Counter(len(cells) for _, cells in rows[source.named_columns :])
        self._width = max(widths, key=lambda width: (widths[width], width))

    def given(self, columns: Sequence[str | int]) -> Layout:
        places = {c: int(c) - 1 for c in columns if re.fullmatch("[0-9]{1,9}", str(c))}
        names = [str(column) for column in columns if column not in places]
        if -1 in places.values():
            raise UserError("--columns counts positions from 1, so 0 is none.")
        if not names:
            return self._by_position(tuple(places[column] for column in columns))
        header = max(
            self._headers,
            key=lambda row: sum(bool(named_positions(row[1], name)) for name in names),
            default=None,
        )
        if header is None or not any(named_positions(header[1], name) for name in names):
            header = self._likely_header()
        found = {name: self._position(header, name) for name in names}
        return self._under(header, tuple(places[c] if c in places else found[str(c)] for c in columns))

    def as_in(self, earlier: TableRecord) -> Layout | None:
        if all(isinstance(column, str) for column in earlier.columns):
            for row in self._headers:
                found = [named_positions(row[1], str(name)) for name in earlier.columns]
                if all(len(positions) == 1 for positions in found):
                    return self._under(row, tuple(only for [only] in found))
        if earlier.width == self._width and not any(obvious_positions(row[1]) for row in self._headers):
            layout = self._by_position(earlier.positions)
            return layout if layout.header is None or not earlier.has_header else None
        return None

    def obvious(self) -> Layout:
        for row in self._headers:
            if positions := obvious_positions(row[1]):
                return self._under(row, positions)
        last = self._rows[-1][1]
        if self._width in _GDELT_WIDTHS and re.match(r"[0-9]+ [0-9]{8} [0-9]{6} ", " ".join(last[:4])):
            return self._by_position(_GDELT_POSITIONS)
        four = self._width >= len(ROLES) and not any(any(cells[4 : self._width]) for _, cells in self._rows)
        if four and any(_like_a_time(cells, 3) for _, cells in self._rows):
            layout = self._by_position((0, 1, 2, 3))
            first, second, third = ({c[p] for _, c in self._rows if len(c) > 2} - {""} for p in range(3))
            # Subjects turn up as objects too. If they do so in the middle, the order is another.
            if layout.header is None and len(first & second) <= len(first & third) + len(second) / 2:
                return layout
        if self._width < len(ROLES):
            raise UserError(
                f"{self._source.name} has {self._width} column(s), but events need a subject, a relation, an "
                "object and a time. Add what is missing, or name the separator with --delimiter."
            )
        raise UserError(
            f"Which columns of {self._source.name} hold the events? Give --columns "
            f"SUBJECT,RELATION,OBJECT,TIME by name or by position from 1. {self._listing()}"
        )

    def _under(self, header: Row, positions: Positions) -> Layout:
        """Sorting a file can move its header down among the events, so those above it count too."""
        width = len(header[1])
        self._check_width(positions, width)
        above = [
            line
            for line, cells in self._rows
            if line < header[0]
            and len(cells) == width
            and all(cells[p] for p in positions)
            and _like_a_time(cells, positions[3])
        ]
        if 0 < len(above) < _LEAST_ABOVE:
            remedy = f"Move it down, or skip it with --header-row {header[0]}."
            raise self._source.error(above[0], f"this looks like an event, but is above the header. {remedy}")
        start = min([*above, header[0] + 1])
        return Layout(positions, start, width, header)

    def _by_position(self, positions: Positions) -> Layout:
        if self.sure and self._headers:
            return self._under(self._headers[0], positions)
        self._check_width(positions, self._width)
        top = []  # Titles and a header.
        for row in self._headers:
            if _like_a_time(row[1], positions[3]) and sum(map(bool, row[1])) >= len(ROLES) - 1:
                break
            top.append(row)
        if top and len(top) < len(self._rows) and self._is_header(top[-1], positions):
            return self._under(top[-1], positions)
        # Without a header only a lone cell is a title. Anything more may be an event that is malformed.
        line = next((n for n, cells in self._rows if self.sure or sum(map(bool, cells)) > 1), 1)
        return Layout(positions, line, self._width)

    def _is_header(self, row: Row, positions: Positions) -> bool:
        line, cells = row
        if len(cells) <= max(positions) or not all(cells[p] for p in positions):
            return False
        below = [other for n, other in self._rows if n > line and other != cells]
        return not any(other[p : p + 1] == [cells[p]] for other in below for p in positions)

    def _check_width(self, positions: Positions, width: int) -> None:
        if max(positions) >= width:
            raise UserError(
                f"{self._source.name} has {width} column(s), so none is number {max(positions) + 1}. "
                "Check --columns, or name the separator with --delimiter."
            )

    def _position(self, header: Row, name: str) -> int:
        found, source = named_positions(header[1], name), self._source.name
        if len(found) > 1:
            numbers = " and ".join(str(position + 1) for position in found)
            raise UserError(f"The columns {numbers} of {source} are called {quoted(name)}. Give a position.")
        if not found or not self._headers:
            near = difflib.get_close_matches(name, header[1], n=1) if self._headers else []
            remedy = f"Did you mean {quoted(near[0])}?" if near else self._listing()
            raise UserError(f"{source} has no column {quoted(name)}; check --columns. {remedy}")
        return found[0]

    def _likely_header(self) -> Row:
        return next((row for row in self._rows if 2 * sum(map(bool, row[1])) > self._width), self._rows[0])

    def _listing(self) -> str:
        cells = self._likely_header()[1]
        shown = ", ".join(quoted(cell[:30]) for cell in cells[:_NAMES_SHOWN])
        return f"It starts with: {shown}{', ...' * (len(cells) > _NAMES_SHOWN)}."
