"""Numbers that a user knows of each entity: columns of one number each, or of vectors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tkgrl._utils.arrays import Floats, Ints

_VECTOR = re.compile(r"\[(.*)\]", re.DOTALL)


@dataclass(frozen=True, eq=False)
class EntityNumbers:
    """The `values` [entities, numbers] of some `columns`, side by side. One that is unknown is NaN."""

    columns: tuple[str, ...]
    values: Floats

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, EntityNumbers)
            and self.columns == other.columns
            and np.array_equal(self.values, other.values, equal_nan=True)
        )

    def __hash__(self) -> int:
        return hash(self.columns)

    @classmethod
    def of_rows(cls, columns: Mapping[str, Floats], rows: Ints) -> Self:
        """From `columns` [rows of a table, numbers], given each entity's row, or -1 if it has none."""
        table = np.hstack(list(columns.values()))
        return cls(tuple(columns), np.where(rows[:, None] < 0, np.nan, table[rows]))

    def extended(self, count: int) -> Self:
        """With so many further entities, of which nothing is known."""
        return type(self)(self.columns, np.pad(self.values, ((0, count), (0, 0)), constant_values=np.nan))

    def only(self, ids: Sequence[int]) -> Self:
        return type(self)(self.columns, self.values[list(ids)])


def parsed_numbers(cells: Sequence[str]) -> Floats:
    """[cells, numbers], with NaN for an empty cell. A vector stands in square brackets.

    A `ValueError` has the first cell that is no finite number, or no vector as long as those before it.
    """
    rows: dict[int, Floats] = {}
    for place, cell in enumerate(cells):
        if not cell:
            continue
        parts = vector[1].replace(",", " ").split() if (vector := _VECTOR.fullmatch(cell)) else [cell]
        try:
            rows[place] = numbers = np.array(parts, dtype=float)
        except ValueError:
            raise ValueError(cell) from None
        if not (parts and np.isfinite(numbers).all() and len(numbers) == len(next(iter(rows.values())))):
            raise ValueError(cell)
    if not rows:
        raise ValueError("")
    table = np.full((len(cells), len(next(iter(rows.values())))), np.nan)
    table[list(rows)] = list(rows.values())
    return table
