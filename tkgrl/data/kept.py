"""The cells that travel with a fact from its row, such as a source or a note."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tkgrl.core.arrays import Bools, Ints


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
        rows = order[slice(*np.searchsorted(subjects, [fact[0], fact[0] + 1]))]
        _, relation, object_, first, last = self.spans[rows].T
        rows = rows[(relation == fact[1]) & (object_ == fact[2]) & (first <= fact[3]) & (fact[3] <= last)]
        found = sorted([self.texts[code] for code in codes] for codes in self.cells[rows].tolist())
        return [dict(zip(self.columns, texts, strict=True)) for texts in found]

    def renumbered(self, entity_ids: Ints, relation_ids: Ints) -> Self:
        return replace(self, spans=renumbered(self.spans, entity_ids, relation_ids))

    def both_ways(self) -> Self:
        """With each row also stating its fact from the other end."""
        mirrors = self.only(self.spans[:, 0] != self.spans[:, 2])
        spans = np.vstack([self.spans, mirrors.spans[:, [2, 1, 0, 3, 4]]])
        return replace(self, spans=spans, cells=np.vstack([self.cells, mirrors.cells]))

    def only(self, rows: Bools) -> Self:
        return replace(self, spans=self.spans[rows], cells=self.cells[rows])

    def outside(self, first: int, last: int) -> Self:
        """What is left of the rows without the steps from `first` to `last`."""
        before, after = self.only(self.spans[:, 3] < first), self.only(self.spans[:, 4] > last)
        before.spans[:, 4], after.spans[:, 3] = (
            before.spans[:, 4].clip(max=first - 1),
            after.spans[:, 3].clip(last + 1),
        )
        return replace(
            self, spans=np.vstack([before.spans, after.spans]), cells=np.vstack([before.cells, after.cells])
        )

    def beyond(self, known: "KeptCells") -> Self:
        """The rows, or the later parts of spells, that `known` does not have with the same cells."""
        ends = {
            known._key(row, self.columns): known.spans[row, 4]
            for row in np.flatnonzero(np.isin(known.spans[:, 3], self.spans[:, 3])).tolist()
        }
        spans = self.spans.copy()
        spans[:, 3] = [
            ends.get(self._key(row, self.columns), first - 1) + 1 for row, first in enumerate(spans[:, 3])
        ]
        return replace(self, spans=spans).only(spans[:, 3] <= spans[:, 4])

    def _key(self, row: int, columns: Sequence[str]) -> tuple[object, ...]:
        cells = dict(zip(self.columns, self.cells[row].tolist(), strict=True))
        return *self.spans[row, :4].tolist(), *(
            self.texts[cells[name]] if name in cells else "" for name in columns
        )

    def __add__(self, other: "KeptCells") -> "KeptCells":
        """The rows of both. A column that one of them lacks is empty there."""
        columns, texts = tuple(dict.fromkeys(self.columns + other.columns)), [*self.texts, *other.texts, ""]
        cells = np.full((len(self.cells) + len(other.cells), len(columns)), len(texts) - 1, dtype=np.int32)
        cells[: len(self.cells), : len(self.columns)] = self.cells
        cells[len(self.cells) :, list(map(columns.index, other.columns))] = other.cells + len(self.texts)
        return KeptCells(columns, texts, np.vstack([self.spans, other.spans]), cells)

    @cached_property
    def _by_subject(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.spans[:, 0])
        return self.spans[order, 0], order


def renumbered(facts: Ints, entity_ids: Ints, relation_ids: Ints) -> Ints:
    """A copy of `facts`, in which each entity and relation has the id at its place in those lists."""
    facts = facts.astype(np.int64)
    for column, ids in enumerate((entity_ids, relation_ids, entity_ids)):
        facts[:, column] = ids[facts[:, column]]
    return facts
