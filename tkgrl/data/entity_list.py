"""A table of what the user knows of entities: their names, and perhaps types, groups and numbers."""

from dataclasses import replace

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.dataset import Dataset
from tkgrl.data.entity_numbers import EntityNumbers, parsed_numbers
from tkgrl.data.renaming import in_sorted_order
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.headers import word_positions
from tkgrl.data.tables.naming import missing_marks
from tkgrl.data.tables.opening import open_tables
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.source import Layout, Source, filled_with
from tkgrl.data.vocabulary import SIDES, Vocabulary, check_name_counts

_WORDS = {"name": ("name", "entity id"), "type": ("type",), "group": ("group",), "side": ("side",)}
_OTHER = "column "  # Starts the role of any further one.
_NAMED = 8


def with_entity_list(data: Dataset, options: TableOptions) -> Dataset:
    """`data` with the types and groups of `options.entities`, and with the names that only it has.

    An event table's ids stay in sorted order, so they do not tell which of the listed will ever be in a fact.
    """
    rows = Rows(open_tables(options.entities, TableOptions(encoding=options.encoding), 2, _layout))
    for role in _WORDS:
        rows.columns.setdefault(role, filled_with("", len(rows.used)))
    rows.reject(rows.holding("name", [""]), "no name", lambda _: "the name is empty")
    known = data.entities
    listed, row_of = dict[tuple[str, str], tuple[str, str]](), dict[tuple[str, str], int]()
    numbers, remarks = _numeric_columns(rows, options)
    faults = dict[int, str]()
    for row in np.flatnonzero(rows.used).tolist():
        name, type_, group, side = (rows.cell(role, row) for role in _WORDS)
        try:
            key = _entity(known, name, side.lower())
            if listed.setdefault(key, (type_, group)) != (type_, group):
                raise UserError(f"{quoted(name)} is listed twice, with another type or group")
            first = row_of.setdefault(key, row)
            if first != row and not all(
                np.array_equal(column[first], column[row], equal_nan=True) for column in numbers.values()
            ):
                raise UserError(f"{quoted(name)} is listed twice, with other numbers")
        except UserError as error:
            faults[row] = str(error)
    rows.reject(np.array(list(faults), dtype=np.int64), "a name that cannot be placed", faults.__getitem__)
    rows.settle(options.skip_bad_rows)

    old = list(zip(known.sides or [""] * len(known), known, strict=True))
    keys = old + sorted(listed.keys() - set(old))
    check_name_counts(rows.name, len(keys), data.num_relations)
    sides, names = zip(*keys, strict=True)
    types, groups = zip(*(listed.get(key, ("", "")) for key in keys), strict=True)
    if len(set(types)) > limits.TYPES:
        raise UserError(f"{rows.name} has {len(set(types)):,} types; the limit is {limits.TYPES:,}.")
    sides_given, types_given, groups_given = (each if any(each) else None for each in (sides, types, groups))
    values = (
        EntityNumbers.of_rows(numbers, np.array([row_of.get(key, -1) for key in keys])) if numbers else None
    )
    entities = Vocabulary("entity", names, sides_given, types_given, groups_given, values)
    new = len(keys) - len(old)
    if not (matched := len(listed) - new):
        raise UserError(f"{rows.name} lists none of the entities of {data.name}, such as {quoted(known[0])}.")
    note = (
        f"{rows.name} lists {matched:,} of the {len(old):,} entities and {new:,} more, with "
        f"{len(set(types) - {''}):,} type(s) and {len(set(groups) - {''}):,} group(s)"
    )
    notes = (*data.notes, note, *remarks)
    longer = replace(data, entities=entities, notes=notes, left_out=(*data.left_out, *rows.left_out))
    return in_sorted_order(longer) if data.table else longer


def _numeric_columns(rows: Rows, options: TableOptions) -> tuple[dict[str, Floats], list[str]]:
    """The further columns that hold numbers or vectors, as [rows, numbers], and notes on what was read."""
    numbers, unread = dict[str, Floats](), list[str]()
    for role in (role for role in rows.columns if role.startswith(_OTHER)):
        name, (texts, codes) = role.removeprefix(_OTHER), rows.columns[role].at(rows.used)
        marks = missing_marks(texts, ()) if options.missing_marks is None else options.missing_marks
        try:
            values = parsed_numbers(["" if text in marks else text for text in texts])
        except ValueError as error:
            unread.append(quoted(name) + (f" (it has {quoted(error)})" if str(error) else ""))
            continue
        numbers[name] = np.full((len(rows.used), values.shape[1]), np.nan)
        numbers[name][rows.used] = values[codes]
    if (count := sum(column.shape[1] for column in numbers.values())) > limits.ENTITY_NUMBERS:
        raise UserError(
            f"{rows.name} has {count:,} numbers for each entity; the limit is {limits.ENTITY_NUMBERS:,}."
        )
    notes = []
    if numbers:
        shown = ", ".join([*map(quoted, list(numbers)[:_NAMED]), *["..."] * (len(numbers) > _NAMED)])
        notes.append(
            f"each entity has {count:,} number(s), from {shown}, which only --features reads (--entities)"
        )
    if unread:
        notes.append(f"of the entities' columns, {', '.join(unread)} are not read (--entities)")
    return numbers, notes


def _entity(known: Vocabulary, name: str, side: str) -> tuple[str, str]:
    """The side and the name, as `known` spells it, of a listed entity."""
    sides = [""] if not known.sides else [side] if side else list(SIDES)
    matches = [
        (each, known[id_]) for each in sides for id_ in known.ids_of([name], [each]) if id_ is not None
    ]
    if len(matches) == 1:
        return matches[0]
    if known.sides and side not in SIDES:
        raise UserError(f"is {quoted(name)} a subject or an object? Say so in a column called side")
    return sides[0], name


def _layout(source: Source) -> Layout:
    for line, cells in source.top:
        positions_by_role = {
            role: matches[0] for role, words in _WORDS.items() if (matches := word_positions(cells, *words))
        }
        if "name" in positions_by_role:
            others = {
                _OTHER + cell: position
                for position, cell in enumerate(cells)
                if cell and position not in positions_by_role.values()
            }
            header = line, cells
            return Layout(
                positions_by_role | others,
                line + 1,
                len(cells),
                header,
                ragged=True,
                lists=tuple(others.values()),
            )
    raise UserError(f"{source.name} needs a header with the column name, and with type and group if known.")
