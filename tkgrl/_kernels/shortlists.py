"""The inner loops of PathSum's review: picking the top answers, and keeping their total probability."""

from itertools import pairwise

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._kernels.heap import keep_largest
from tkgrl._utils.arrays import Floats, Ints

_MOST_ROUNDS, _CLOSE_ENOUGH = 60, 1e-9


def _plain_top_entities(shares: Floats, size: int) -> tuple[Floats, Ints, Ints]:
    edges = np.sort(np.pad(shares, ((0, 0), (size + 1, 0))), axis=1)[:, -size - 1]
    rows, entities = np.nonzero(shares > edges[:, None])
    return edges, np.searchsorted(rows, np.arange(len(shares) + 1)), entities


@kernel(_plain_top_entities)
def top_entities(shares: Floats, size: int) -> tuple[Floats, Ints, Ints]:
    """The share that each row has at place `size + 1`, or 0; and as a ragged array, the entities above it."""
    edges, heap = np.empty(len(shares), dtype=shares.dtype), np.empty(size + 1, dtype=shares.dtype)
    offsets, entities = (
        np.zeros(len(shares) + 1, dtype=np.int64),
        np.empty(len(shares) * size, dtype=np.int64),
    )
    contenders = np.empty(shares.shape[1], dtype=np.int64)
    for row in range(len(shares)):
        for slot in range(size + 1):
            heap[slot] = 0
        count, least = 0, heap[0]
        for entity in range(np.uint64(shares.shape[1])):
            if shares[row, entity] > least:
                keep_largest(heap, shares[row, entity])
                contenders[count], least = entity, heap[0]
                count += 1
        edges[row], filled = least, offsets[row]
        for item in range(count):
            if shares[row, contenders[item]] > least:
                entities[filled] = contenders[item]
                filled += 1
        offsets[row + 1] = filled
    return edges, offsets, entities[: offsets[-1]]


def _plain_neutral_shifts(offsets: Ints, wanted: Floats, masses: Floats, limit: float) -> Floats:
    shifts = np.empty(len(wanted))
    for start, end in pairwise(np.unique(offsets)):
        own = wanted[start:end]
        low, high = own.min(), own.max()
        for _ in range(_MOST_ROUNDS):
            middle = (low + high) / 2
            gain = masses[start:end] @ np.expm1(limit * np.tanh(own - middle))
            low, high = (middle, high) if gain > 0 else (low, middle)
        shifts[start:end] = low
    return shifts


@kernel(_plain_neutral_shifts)
def neutral_shifts(offsets: Ints, wanted: Floats, masses: Floats, limit: float) -> Floats:
    """For each item, the c under which exp(limit * tanh(wanted - c)) keeps the sum of its row's `masses`.

    By Newton's method, or by halving wherever that would leave the range in which c is known to lie.
    """
    shifts = np.empty(len(wanted))
    for row in range(len(offsets) - 1):
        items = range(offsets[row], offsets[row + 1])
        low, high, total, shift = np.inf, -np.inf, 1e-300, 0.0
        for item in items:
            low, high = min(low, wanted[item]), max(high, wanted[item])
            total, shift = total + masses[item], shift + masses[item] * wanted[item]
        shift /= total
        for _ in range(_MOST_ROUNDS):
            gain, slope = 0.0, 1e-300
            for item in items:
                bounded = 1 - 2 / (np.exp(2 * (wanted[item] - shift)) + 1)  # The tanh, but quicker.
                scaled = masses[item] * np.exp(limit * bounded)
                gain, slope = gain + scaled - masses[item], slope + scaled * limit * (1 - bounded * bounded)
            if abs(gain) <= _CLOSE_ENOUGH * slope:
                break
            low, high = (shift, high) if gain > 0 else (low, shift)
            shift += gain / slope
            if not low < shift < high:
                shift = (low + high) / 2
        for item in items:
            shifts[item] = shift
    return shifts
