"""Numbering the distinct ids of a batch."""

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._kernels.traces import hashed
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


def _plain_distinct_codes(codes: Ints) -> tuple[Ints, Ints]:
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    order = firsts.argsort()
    return firsts[order], order.argsort()[places]


@kernel(_plain_distinct_codes)
def distinct_codes(codes: Ints) -> tuple[Ints, Ints]:
    """Where each distinct one of `codes` first stands, and which of those each code is. They may be large."""
    size = 2
    while size < 2 * len(codes):
        size *= 2
    slots, count = np.zeros(size, dtype=np.int32), 0  # One more than the number of the code that is there.
    firsts, numbers = np.empty(len(codes), dtype=np.int64), np.empty(len(codes), dtype=np.int64)
    for item in range(len(codes)):
        slot = np.int64(hashed(codes[item])) & (size - 1)
        while slots[slot] and codes[firsts[slots[slot] - 1]] != codes[item]:
            slot = (slot + 1) & (size - 1)
        if not slots[slot]:
            firsts[count] = item
            count += 1
            slots[slot] = count
        numbers[item] = slots[slot] - 1
    return firsts[:count], numbers


def compact(ids: Ints) -> tuple[Ints, Ints]:
    """A short list that has all of `ids`, and where each stands in it (int32), to compute each only once."""
    ids = ids.astype(np.int32, copy=False)
    bound = int(ids.max(initial=0)) + 1
    if 32 * bound <= len(ids):
        return np.arange(bound), ids
    if bound > 1_000_000:
        firsts, positions = distinct_codes(ids.astype(np.int64))
        return ids[firsts].astype(np.int64), positions.astype(np.int32)
    distinct, positions = np.empty(min(bound, len(ids)), dtype=np.int64), np.empty(len(ids), dtype=np.int32)
    return distinct[: _renumber(ids, np.zeros(bound, dtype=np.int32), distinct, positions)], positions
