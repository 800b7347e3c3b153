"""Where a table of facts without a time has their parts."""

from collections import Counter
from collections.abc import Callable

from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.tables import headers
from tkgrl.data.tables.headers import Positions, word_positions
from tkgrl.data.tables.source import Layout
from tkgrl.data.tables.top import Top

_ROLES_BY_WIDTH = {3: ("subject", "relation", "object"), 2: ("subject", "object")}
_HEADER = "subject, relation and object"


def triple_layout(top: Top, is_entity: Callable[[str], bool] = lambda name: False) -> Layout:
    """By the names of the columns, or else by their order. `is_entity` tells the names that are known."""
    name = top.source.name
    uses = Counter(cell for _, cells in top.rows for cell in cells)

    def is_name_of_column(cell: str) -> bool:
        """It is no known entity, and does not come again as a fact's would."""
        return uses[cell] <= 1 and not is_entity(cell)

    line, cells = top.likely_header
    if top.headers and (positions := _by_names(cells, is_name_of_column)):
        return _under(top, line, cells, positions)
    if top.filled not in _ROLES_BY_WIDTH:
        raise UserError(
            f"{name} has {top.filled} column(s). Facts without a time have a {_HEADER}, or only the two "
            f"ends. Remove any others, or give those three names in a header. {top.listing()}"
        )
    positions = {role: position for position, role in enumerate(_ROLES_BY_WIDTH[top.filled])}
    if top.headers and (top.sure or _is_header(top, positions, is_entity)):
        return _under(top, line, cells, positions)
    if "relation" in positions:
        first, second, third = (set(top.values(position)) for position in range(3))
        if len(second) > len(third) and len(first & second) > len(first & third):
            raise UserError(
                f"The second column of {name} looks like entities, and not like relations. Say which is "
                f"which in a header, with the names {_HEADER}."
            )
    return Layout(positions, line, top.width)


def _by_names(cells: list[str], is_name_of_column: Callable[[str], bool]) -> Positions | None:
    ends, relations = headers.end_positions(cells), word_positions(cells, *headers.RELATION_WORDS)
    named = [position for position, cell in enumerate(cells) if cell]
    if (
        ends is None
        and len(relations) == 1
        and len(named) == len(_ROLES_BY_WIDTH[3])
        and all(map(is_name_of_column, cells))
    ):
        ends = [[position] for position in named if position not in relations]  # Such as "owner" and "firm".
    if ends is None or len(ends[0]) > 1 or len(ends[1]) > 1 or len(relations) > 1:
        return None
    others = [position for position in named if [position] not in ends]
    relations = relations or (others if len(others) == 1 else [])
    return {"subject": ends[0][0], "object": ends[1][0]} | ({"relation": relations[0]} if relations else {})


def _under(top: Top, line: int, cells: list[str], positions: Positions) -> Layout:
    if times := word_positions(cells, *headers.TIME_WORDS, headers.START_WORDS):
        raise UserError(
            f"{top.source.name} has the column {quoted(cells[times[0]])}, so its facts may not always have "
            "held. Add them to the dated events, or remove that column if they have."
        )
    if not top.sure and not headers.end_positions(cells):
        top.source.notes.append(f"in {top.source.name}, {top.source.line_word} {line} is taken for a header")
    return Layout(positions, line + 1, len(cells), (line, cells))


def _is_header(top: Top, positions: Positions, is_entity: Callable[[str], bool]) -> bool:
    """Where no word says so: its cells are no known names and do not come again, though known ones follow."""
    line, cells = top.likely_header
    below = {cell for position in positions.values() for cell in top.values(position, line)}
    return any(map(is_entity, below)) and not any(cell in below or is_entity(cell) for cell in cells)
