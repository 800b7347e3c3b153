"""Telling the columns of an event table by their names or their look, or else asking."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tkgrl._utils.errors import UserError
from tkgrl.data.dates import BadTime
from tkgrl.data.tables import headers
from tkgrl.data.tables.headers import word_positions
from tkgrl.data.tables.options import EDGE_ROLES, ROLES
from tkgrl.data.tables.source import Layout, Row
from tkgrl.data.tables.top import Top, like_a_time
from tkgrl.data.timeline import NUMBER
from tkgrl.data.times import TIME_START, read_times

# By width. The oldest files have one DATEADDED for all of history, so there it is the event's own date.
_GDELT_POSITIONS = {57: (6, 26, 16, 1), 58: (6, 26, 16, 56), 61: (6, 26, 16, 59)}
_GDELT_NOTE = "the time is GDELT's DATEADDED, since SQLDATE can lie long before the report (--columns)"
_CLOCK = re.compile(r"(?i)\d\d?:\d\d[\d:. +apmz-]*")
_LIKELY_YEARS = range(1500, 2200)


def which_columns(name: str) -> str:
    return (
        f"Which columns of {name} hold the events? Give --columns SUBJECT,RELATION,OBJECT,TIME, or without a "
        "relation SUBJECT,OBJECT,TIME, by name or by position from 1."
    )


def is_gdelt(top: Top) -> bool:
    """Whether it is one of GDELT's raw files, which have no header."""
    start = " ".join(top.rows[-1][1][:4])
    return top.width in _GDELT_POSITIONS and bool(re.match("[0-9]+ [0-9]{8} [0-9]{6} ", start))


def guessed_layout(top: Top, end: str | int | None) -> Layout:
    """`end` is the column in which spells end."""
    name, header = top.source.name, top.likely_header[1]
    edge_list = None
    for row in top.naming:
        positions = _by_names(top, row, end)
        if positions and "relation" in positions:
            return top.under(row, positions)
        if positions and edge_list is None and len(row[1]) >= top.filled:
            # So little makes the header of an edge list that no event may stand above it.
            is_first = not any(like_a_time(cells, top.filled - 1) for n, cells in top.rows if n <= row[0])
            edge_list = (row, positions) if is_first else None
    if edge_list:
        return top.under(*edge_list)
    if layout := _by_look(top):
        return layout
    if top.filled < len(EDGE_ROLES):
        raise UserError(
            f"{name} has {top.filled} column(s), but events need a subject, an object and a time. "
            "Add what is missing, or name the separator with --delimiter."
        )
    hint = ""
    if end is None and word_positions(header, headers.START_WORDS):
        hint = " If the rows are spells, name the column of their ends with --end."
    elif top.filled <= len(ROLES) and _holds_times(top, 0):
        readings = ("2,3,1", "1,2,3") if top.filled == len(EDGE_ROLES) else ("2,3,4,1", "1,2,3,4")
        hint = " That is {} if the time comes first, and {} if it comes last.".format(*readings)
    elif top.filled == len(EDGE_ROLES) and not (_holds_times(top, 1) or _holds_times(top, 2)):
        raise UserError(
            f"{name} seems to be a static graph: none of its three columns holds times. Split it into "
            "train.txt, valid.txt and test.txt and give their folder, or give it as --background beside "
            f"dated events. If a column does hold times, give --columns SUBJECT,OBJECT,TIME. {top.listing()}"
        )
    raise UserError(f"{which_columns(name)}{hint} {top.listing()}")


def holds_triples(top: Top) -> bool:
    """Whether it has three columns, and neither their names nor their look says that one is a time."""
    if top.filled != len(EDGE_ROLES) or word_positions(top.likely_header[1], *headers.TIME_WORDS):
        return False
    starts_with_dates = _holds_times(top, 0) and not NUMBER.fullmatch(top.values(0)[-1])
    return not (starts_with_dates or _holds_times(top, 2))


def _by_names(top: Top, row: Row, end: str | int | None) -> headers.Positions | None:
    """Columns that only seem to have a role are first renamed, or set aside."""
    line, names = row[0], list(row[1])
    if export := headers.known_export(names):
        if headers.plain(names[export[1]["time"]]) == "dateadded":
            top.source.notes.append(_GDELT_NOTE)
        return export[1]
    if top.in_folder and all(matches := [word_positions(names, *headers.ROLE_WORDS[role]) for role in ROLES]):
        return {role: positions[0] for role, positions in zip(ROLES, matches, strict=True)}

    def rename(positions: list[int], name: str = "") -> None:
        names[:] = [name if position in positions else former for position, former in enumerate(names)]

    def having(words: str, pattern: str | re.Pattern[str]) -> list[int]:
        columns = {p: top.values(p, line) for word in words.split() for p in word_positions(names, word)}
        return [p for p, cells in columns.items() if cells and all(re.fullmatch(pattern, c) for c in cells)]

    if end is not None:
        rename(word_positions(names, headers.START_WORDS), "date")
        rename(headers.named_positions(row[1], str(end)))
    if direction := having("type", "(?i)(un)?directed|mixed")[:1]:  # As Gephi saves edges.
        rename(having("label", ".*")[:1] or having("kind", ".*")[:1], "relation")
        rename([*direction, *word_positions(names, "id label kind weight")])
    rename(clock := having("time eventtime hour clock timeofday", _CLOCK)[:1])
    if top.source.time_position is not None and not word_positions(names, *headers.TIME_WORDS[:2]):
        rename(word_positions(names, "rating weight score value amount count"))
        rename([top.source.time_position], "date")
    if positions := headers.obvious_positions(names):
        parts = sum(role.startswith("time") for role in positions)
        day = top.values(positions["time"], line)
        if clock and not any(":" in cell.replace("T00:00:00", "").replace("T00:00", "") for cell in day):
            positions[f"time+{parts}"] = clock[0]
        if direction:
            positions["direction"] = direction[0]
    return positions


def _by_look(top: Top) -> Layout | None:
    if is_gdelt(top):
        if _GDELT_POSITIONS[top.width][-1] > 1:
            top.source.notes.append(_GDELT_NOTE)
        return top.by_position(dict(zip(ROLES, _GDELT_POSITIONS[top.width], strict=True)))
    roles = ROLES if top.filled >= len(ROLES) else EDGE_ROLES
    in_order = {role: position for position, role in enumerate(roles)}
    if top.in_folder and roles == ROLES:
        return top.by_position(in_order)
    if top.filled != len(roles) or not any(like_a_time(cells, top.filled - 1) for _, cells in top.rows):
        return None
    layout = top.by_position(in_order)
    last_holds_times = _holds_times(top, len(roles) - 1)
    if roles == EDGE_ROLES:
        has_relation = layout.header and word_positions(layout.header[1], *headers.RELATION_WORDS)
        return layout if last_holds_times and not has_relation else None
    first, second, third = (set(top.values(position)) for position in range(3))
    # Subjects turn up as objects too. If they do so in the middle, the order is another.
    if layout.header or len(first & second) > len(first & third) + len(second) / 2:
        return None
    if not last_holds_times and _holds_times(top, 0) and first.isdisjoint(third):
        return None
    return replace(layout, guessed=top.source.line_word == "line" or top.source.time_position is not None)


def _holds_times(top: Top, position: int) -> bool:
    """Whether a column could be no weight or id: it holds dates, or numbers in order."""
    texts = list(filter(TIME_START.match, cells := top.values(position)))
    if 2 * len(texts) < len(cells) or not all(map(NUMBER.fullmatch, texts)):
        return 2 * len(texts) >= len(cells)
    gaps = np.diff(numbers := np.array(texts, dtype=float))
    if gaps.any() and ((gaps >= 0).all() or (gaps <= 0).all()):
        return True
    elsewhere = {cell for other in range(top.filled) if other != position for cell in top.values(other)}
    if 2 * len(elsewhere.intersection(texts)) >= len(set(texts)) or numbers.min() < _LIKELY_YEARS.start:
        return False
    with suppress(BadTime):  # Such as Excel's days, which are asked about later.
        return read_times(texts).dated and (numbers.max() in _LIKELY_YEARS or numbers.max() > 9999)
    return True
