"""Numbering the distinct ids of a batch."""

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._utils.arrays import Ints


def _plain_renumber(ids: Ints, slots: Ints, distinct: Ints, positions: Ints) -> int:
    unique_ids, first_seen, places = np.unique(ids, return_index=True, return_inverse=True)
    order = first_seen.argsort()
    distinct[: len(unique_ids)], positions[:] = unique_ids[order], order.argsort()[places]
    slots[ids] = positions + 1
    return len(unique_ids)


@kernel(_plain_renumber)
def _renumber(ids: Ints, slots: Ints, distinct: Ints, positions: Ints) -> int:
    """Count and write the `distinct` ids as they come, and their places there. `slots` start as zeros."""
    count = 0
    for item in range(len(ids)):
        if slots[ids[item]] == 0:
            distinct[count] = ids[item]
            count += 1
            slots[ids[item]] = count
        positions[item] = slots[ids[item]] - 1
    return count


def compact(ids: Ints) -> tuple[Ints, Ints]:
    """A short list that has all of `ids`, and where each stands in it (int32), to compute each only once."""
    ids = ids.astype(np.int32, copy=False)
    bound = int(ids.max(initial=0)) + 1
    if 32 * bound <= len(ids):
        return np.arange(bound), ids
    if bound > 1_000_000:
        distinct, positions = np.unique(ids, return_inverse=True)
        return distinct, positions.astype(np.int32)
    distinct, positions = np.empty(min(bound, len(ids)), dtype=np.int64), np.empty(len(ids), dtype=np.int32)
    return distinct[: _renumber(ids, np.zeros(bound, dtype=np.int32), distinct, positions)], positions
