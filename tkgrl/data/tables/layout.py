"""Where an event table has its events: as the user says, as an earlier table had them, or as it looks."""

from contextlib import suppress
from dataclasses import replace

from tkgrl._utils.errors import UserError
from tkgrl.data.record import TableRecord
from tkgrl.data.tables.guessing import guessed_layout, is_gdelt
from tkgrl.data.tables.headers import Positions, named_positions, obvious_positions
from tkgrl.data.tables.options import TableOptions, listed
from tkgrl.data.tables.source import Layout, Row, Source
from tkgrl.data.tables.time_parts import part_roles
from tkgrl.data.tables.top import POSITION, Top

KEPT = "kept "  # With a column's name, the role of one that is only kept.


def find_layout(
    source: Source, options: TableOptions, earlier: TableRecord | None = None, in_folder: bool = False
) -> Layout:
    """`in_folder`, the first four columns are the fact unless a header says otherwise."""
    top = Top(source, options.header_row, in_folder)
    if options.columns is not None:
        layout = _given(top, options.roles)
    else:
        layout = (earlier and _as_in(top, earlier)) or guessed_layout(top, options.end)
    if len(set(layout.positions.values())) < len(layout.positions):
        raise UserError("--columns names one column twice. Give different ones.")
    roles = [role for role in layout.positions if "+" not in role and role != "direction"]
    names = ", ".join(str(layout.column_of(role)) for role in roles)
    source.notes.append(f"{', '.join(roles)} are the columns {names} (--columns)")
    if not top.sure:
        where = f"the header is {source.line_word} {layout.header[0]}" if layout.header else "no header"
        titles = sum(
            line < min(layout.first_line, (layout.header or [line + 1])[0]) for line, _ in source.top
        )
        skipped = f", and {titles} title row(s) at the top are skipped" if titles else ""
        source.notes.append(f"{where}{skipped} (--header-row)")
    if layout.open_ended:
        source.notes.append("rows are wider than the header, and their further cells are ignored")
    for role, column in _further_columns(options):
        layout = _with_column(top, layout, role, column)
    for role, column in _further_columns(earlier) if earlier else ():
        with suppress(UserError):  # Newer events may do without.
            layout = layout if role in layout.positions else _with_column(top, layout, role, column)
    return replace(layout, export="GDELT") if is_gdelt(top) else layout


def _further_columns(settings: TableOptions | TableRecord) -> list[tuple[str, str | int]]:
    kept = [(KEPT, column) for column in listed(() if settings.keep is None else settings.keep)]
    return kept if settings.end is None else [("end", settings.end), *kept]


def _given(top: Top, columns: dict[str, str | int]) -> Layout:
    parts = [part.strip() for column in columns.values() for part in {str(column), *str(column).split("+")}]
    names = [part for part in parts if not all(map(POSITION.fullmatch, part.split("+")))]
    matches = [sum(bool(named_positions(cells, name)) for name in names) for _, cells in top.naming]
    header = top.naming[matches.index(max(matches))] if any(matches) else top.likely_header
    positions, faults = Positions(), []
    for role, column in columns.items():
        try:
            positions |= _positions(top, header, role, column, "--columns")
        except UserError as error:
            faults.append(str(error))
    if faults:
        raise UserError(
            " ".join([*(fault.removesuffix(f" {top.listing()}") for fault in faults[:-1]), faults[-1]])
        )
    return top.under(header, positions) if names else top.by_position(positions)


def _positions(top: Top, header: Row, role: str, column: str | int, flag: str) -> Positions:
    """A time may be made of several columns, with + between them."""
    is_joined = role in ("time", "end") and str(column) not in header[1]
    parts = str(column).split("+") if is_joined else [str(column)]
    return part_roles(role, [top.position(header, part.strip(), flag) for part in parts])


def _with_column(top: Top, layout: Layout, role: str, column: str | int) -> Layout:
    flag = "--keep" if role == KEPT else "--end"
    if layout.header is None and not all(map(POSITION.fullmatch, str(column).split("+"))):
        raise UserError(f"{top.source.name} has no header, so give {flag} a position from 1.")
    positions = _positions(top, layout.header or top.rows[0], role, column, flag)
    top.check_width(max(positions.values()), layout.width, flag)
    if role == KEPT:
        name = layout.name(positions[role])
        positions = {role + (name if isinstance(name, str) else f"column {name}"): positions[role]}
    return replace(layout, positions=layout.positions | positions)


def _as_in(top: Top, earlier: TableRecord) -> Layout | None:
    if all(isinstance(column, str) for column in earlier.columns):
        for row in top.naming:
            matches = [named_positions(row[1], str(name)) for name in earlier.columns]
            if all(len(positions) == 1 for positions in matches):
                return top.under(
                    row, {role: only for role, [only] in zip(earlier.roles, matches, strict=True)}
                )
    if earlier.width != top.width or any(
        "relation" in (obvious_positions(row[1]) or ()) for row in top.headers
    ):
        return None
    layout = top.by_position(dict(zip(earlier.roles, earlier.positions, strict=True)))
    return layout if layout.header is None or not earlier.has_header else None
