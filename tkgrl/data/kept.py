"""The cells that travel with a fact from its row, such as a source or a note."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tkgrl._utils.arrays import Bools, Ints
from tkgrl.data.columns import (
    FACT,
    LAST_STEP,
    OBJECT,
    RELATION,
    STEP,
    SUBJECT,
)


@dataclass(frozen=True, eq=False)
class KeptCells:
    """Row i states the fact `spans[i, :3]` from step `spans[i, 3]` to `spans[i, 4]`. No model reads them."""

    columns: tuple[str, ...]
    texts: list[str]
    spans: Ints  # [rows, 5]
    cells: Ints  # [rows, columns], as positions in `texts`.

    def of(self, fact: Sequence[int]) -> list[dict[str, str]]:
        """The cells of each row that states `fact`, by column."""
        subjects, order = self._by_subject
        rows = order[slice(*np.searchsorted(subjects, [fact[SUBJECT], fact[SUBJECT] + 1]))]
        _, relation, object_, first, last = self.spans[rows].T
        rows = rows[
            (relation == fact[RELATION])
            & (object_ == fact[OBJECT])
            & (first <= fact[STEP])
            & (fact[STEP] <= last)
        ]
        cell_rows = sorted([self.texts[code] for code in codes] for codes in self.cells[rows].tolist())
        return [dict(zip(self.columns, texts, strict=True)) for texts in cell_rows]

    def renumbered(self, entity_ids: Ints, relation_ids: Ints) -> Self:
        return replace(self, spans=renumbered(self.spans, entity_ids, relation_ids))

    def both_ways(self) -> Self:
        """With each row also stating its fact from the other end."""
        mirrors = self.only(self.spans[:, SUBJECT] != self.spans[:, OBJECT])
        spans = np.vstack([self.spans, mirrors.spans[:, [OBJECT, RELATION, SUBJECT, STEP, LAST_STEP]]])
        return replace(self, spans=spans, cells=np.vstack([self.cells, mirrors.cells]))

    def only(self, rows: Bools) -> Self:
        return replace(self, spans=self.spans[rows], cells=self.cells[rows])

    def outside(self, first: int, last: int) -> Self:
        """What is left of the rows without the steps from `first` to `last`."""
        before = self.only(self.spans[:, STEP] < first)
        after = self.only(self.spans[:, LAST_STEP] > last)
        before.spans[:, LAST_STEP] = before.spans[:, LAST_STEP].clip(max=first - 1)
        after.spans[:, STEP] = after.spans[:, STEP].clip(last + 1)
        return replace(
            self, spans=np.vstack([before.spans, after.spans]), cells=np.vstack([before.cells, after.cells])
        )

    def beyond(self, known: "KeptCells") -> Self:
        """The rows, or the later parts of spells, that `known` does not have with the same cells."""
        ends = {
            known._key(row, self.columns): known.spans[row, LAST_STEP]
            for row in np.flatnonzero(np.isin(known.spans[:, STEP], self.spans[:, STEP])).tolist()
        }
        spans = self.spans.copy()
        spans[:, STEP] = [
            ends.get(self._key(row, self.columns), first - 1) + 1 for row, first in enumerate(spans[:, STEP])
        ]
        return replace(self, spans=spans).only(spans[:, STEP] <= spans[:, LAST_STEP])

    def _key(self, row: int, columns: Sequence[str]) -> tuple[object, ...]:
        cells = dict(zip(self.columns, self.cells[row].tolist(), strict=True))
        return *self.spans[row, FACT].tolist(), *(
            self.texts[cells[name]] if name in cells else "" for name in columns
        )

    def __add__(self, other: "KeptCells") -> "KeptCells":
        """The rows of both. A column that one of them lacks is empty there."""
        columns = tuple(dict.fromkeys(self.columns + other.columns))
        texts = [*self.texts, *other.texts, ""]
        cells = np.full((len(self.cells) + len(other.cells), len(columns)), len(texts) - 1, dtype=np.int32)
        cells[: len(self.cells), : len(self.columns)] = self.cells
        cells[len(self.cells) :, list(map(columns.index, other.columns))] = other.cells + len(self.texts)
        return KeptCells(columns, texts, np.vstack([self.spans, other.spans]), cells)

    @cached_property
    def _by_subject(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.spans[:, SUBJECT])
        return self.spans[order, SUBJECT], order


def renumbered(facts: Ints, entity_ids: Ints, relation_ids: Ints) -> Ints:
    """A copy of `facts`, in which each entity and relation has the id at its place in those lists."""
    facts = facts.astype(np.int64)
    for column, ids in enumerate((entity_ids, relation_ids, entity_ids)):
        facts[:, column] = ids[facts[:, column]]
    return facts
