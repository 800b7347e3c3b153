"""Asking a forecaster in time order, so that it never holds a view that reaches a query's own step."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

from tkgrl.core.arrays import Ints, run_starts
from tkgrl.data.columns import QUERY_STEP
from tkgrl.graph.history import History

_CELLS_A_BATCH = 4_000_000
_Scores = TypeVar("_Scores")


def scored_batches(
    scorer: Callable[[History, Ints], _Scores],
    history: History,
    queries: Ints,
    batch_size: int | None = None,
    part: slice = slice(None),
) -> Iterator[tuple[slice, _Scores]]:
    """The scores of successive slices of `queries`, which are in time order. None spans two steps.

    `part` picks which of the slices are scored.
    """
    size = batch_size or min(max(_CELLS_A_BATCH // history.num_entities, 1), 512)
    bounds = [*run_starts(queries[:, QUERY_STEP]).tolist(), len(queries)]
    batches = [
        slice(start, min(start + size, end))
        for first, end in pairwise(bounds)
        for start in range(first, end, size)
    ]
    for rows in batches[part]:
        yield rows, scorer(history.until(queries[rows.start, QUERY_STEP]), queries[rows].copy())
