"""Asking a scorer for many queries: in time order, in batches, and each from a view that ends in time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from tkgrl._utils.arrays import Ints, run_starts
from tkgrl._utils.distributed import ALONE, ProcessGroup
from tkgrl._utils.progress import stop_if_abandoned
from tkgrl.data.columns import QUERY_STEP
from tkgrl.data.graph.history import History
from tkgrl.interfaces.spanning import spans_steps

_CELLS_A_BATCH, _QUERIES_A_BATCH = 4_000_000, 512
_Scores = TypeVar("_Scores")


def scored_batches(
    scorer: Callable[[History, Ints], _Scores],
    history: History,
    queries: Ints,
    batch_size: int | None = None,
    group: ProcessGroup = ALONE,
    updates: Ints | None = None,
) -> Iterator[tuple[slice, _Scores]]:
    """The scores of successive slices of `queries` [Q, 3], which are in time order.

    Each process of a `group` scores only its share of the slices. If the history is brought up to date only
    at the steps `updates`, a query sees the facts before the latest of those.
    """
    size = batch_size or min(max(_CELLS_A_BATCH // history.num_entities, 1), _QUERIES_A_BATCH)
    steps = queries[:, QUERY_STEP]
    cutoffs = steps if updates is None else updates[np.searchsorted(updates, steps, side="right") - 1]
    if not spans_steps(scorer):
        firsts = run_starts(steps)
    elif updates is None:
        firsts = _packed(run_starts(steps), len(steps), size)
    else:
        firsts = run_starts(cutoffs)
    batches = [
        slice(start, min(start + size, end))
        for first, end in pairwise([*firsts.tolist(), len(steps)])
        for start in range(first, end, size)
    ]
    for rows in group.fair_share(batches):
        stop_if_abandoned()
        yield rows, scorer(history.until(cutoffs[rows.stop - 1]), queries[rows].copy())


def periods_of(queries: Ints, first_steps: Sequence[int] | Ints) -> list[slice]:
    """The rows of `queries`, which are in time order, in each period. The periods start at `first_steps`."""
    firsts = np.searchsorted(queries[:, QUERY_STEP], first_steps).tolist()
    return [slice(start, end) for start, end in pairwise([*firsts, len(queries)]) if start < end]


def _packed(step_starts: Ints, count: int, size: int) -> Ints:
    """Where each group starts, if as many whole steps go together as fit in `size` of the `count` rows."""
    firsts: list[int] = []
    for start, end in pairwise([*step_starts.tolist(), count]):
        if not firsts or end - firsts[-1] > size:
            firsts.append(start)
    return np.array(firsts, dtype=np.int64)
