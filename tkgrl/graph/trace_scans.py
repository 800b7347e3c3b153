"""Compiled reads of the trace tables. Each takes the step that it must stay before."""

import numpy as np
from numba import prange

from tkgrl.arrays import Floats, Ints, kernel
from tkgrl.graph.keys import FIELDS
from tkgrl.graph.trace_tables import LANES, RECENCY, Table, hashed
from tkgrl.nn.lanes import exp, load, rough_log2, store
from tkgrl.nn.threads import parallel_kernel

_FIELDS = len(FIELDS)
_BLOCK = 256  # Rows searched together, so that their waits for memory overlap.
_LOW_HALF = 0xFFFFFFFF


@kernel
def _last_before(steps: Ints, ranges: Ints, before: Ints, pending: Ints) -> None:
    """Replace each packed range of `steps` by its last position that is earlier than `before`, or by 0.

    All of the binary searches take a step in turn, without a branch that depends on the data.
    """
    count = 0
    for row in range(np.uint64(len(ranges))):
        pending[np.uint64(count)] = row
        count += ranges[row] & _LOW_HALF > 1
    while count:
        searching, count = count, 0
        for turn in range(np.uint64(searching)):
            row = pending[turn]
            first, size = ranges[row] >> 32, ranges[row] & _LOW_HALF
            half = size >> 1
            first += half & -np.int64(steps[np.uint64(first + half)] < before[row])
            ranges[row] = first << 32 | size - half
        for turn in range(np.uint64(searching)):
            pending[np.uint64(count)] = row = pending[turn]
            count += ranges[row] & _LOW_HALF > 1
    for row in range(np.uint64(len(ranges))):
        first = ranges[row] >> 32
        ranges[row] = first & -np.int64(steps[np.uint64(first)] < before[row])


@parallel_kernel
def locate(slots: Ints, steps: Ints, places: Ints, values: Ints, before: Ints, found: Ints) -> None:
    """The last position before `before` in the range of each probe's code, or 0."""
    for block in prange((len(values) + _BLOCK - 1) // _BLOCK):
        first = int(np.int64(block)) * _BLOCK
        rows = slice(first, first + _BLOCK)
        ranges, probes, mask = found[rows], values[rows], np.uint64(len(slots) - 1)
        scratch = np.empty((4, _BLOCK), dtype=np.uint64)
        codes, tried, pending, missed, count = scratch[0], scratch[1], scratch[2], scratch[3], len(ranges)
        for row in range(np.uint64(count)):
            code = 0
            for field in range(_FIELDS):
                code += probes[row, field] * places[field]
            codes[row], tried[row], pending[row] = code, hashed(code), row
        while count:
            searching, count = count, 0
            for turn in range(np.uint64(searching)):
                row = pending[turn]
                there, ranges[row] = slots[tried[row] & mask, 0], slots[tried[row] & mask, 1]
                tried[row] += np.uint64(1)
                missed[turn] = (there >= 0) & (there != np.int64(codes[row]))
            for turn in range(np.uint64(searching)):
                pending[np.uint64(count)] = pending[turn]
                count += int(np.int64(missed[turn]))
        _last_before(steps, ranges, before[rows], pending)


@parallel_kernel
def locate_in(steps: Ints, before: Ints, found: Ints) -> None:
    """`locate` for packed ranges that are already in `found`."""
    for block in prange((len(found) + _BLOCK - 1) // _BLOCK):
        rows = slice(int(np.int64(block)) * _BLOCK, (int(np.int64(block)) + 1) * _BLOCK)
        _last_before(steps, found[rows], before[rows], np.empty(_BLOCK, dtype=np.uint64))


@parallel_kernel
def write_traces(
    table: Table, rates: Floats, entries: Ints, before: Ints, now: Ints, out: Floats, column: int
) -> None:
    """Write the trace of each entry to `out[:, column:]`."""
    _, steps, state = table
    for row in prange(len(entries)):
        entry = np.uint64(entries[row])
        counts = load(state, entry, 0, LANES) * exp(
            (steps[entry] + 1 - before[row]) * load(rates, 0, 0, LANES)
        )
        store(out, row, column, rough_log2(1 + counts))
        gap = np.float32(now[row] - 1 - steps[entry])
        out[row, np.uint64(column + RECENCY)] = np.float32(entry > 0) / np.sqrt(
            np.float32(1) + gap * rates[0, 0]
        )


@parallel_kernel
def write_counts(table: Table, rates: Floats, entries: Ints, at: Ints, out: Floats) -> None:
    """Write each entry's counts as they stand just after the step `at`."""
    _, steps, state = table
    for row in prange(len(entries)):
        entry = np.uint64(entries[row])
        # The floor keeps what is later multiplied by these from being subnormal, which is slow.
        decay = exp((steps[entry] - at[row]) * load(rates, 0, 0, LANES)) + 1e-20
        store(out, row, 0, load(state, entry, 0, LANES) * decay)
