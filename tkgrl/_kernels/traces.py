"""Building and reading PathSum's trace tables. `agents/pathsum/traces` explains keys and traces."""

from typing import NamedTuple

import numpy as np
from numba import prange

from tkgrl._kernels.compiling import in_parallel, kernel, subroutine
from tkgrl._kernels.lanes import exp, load, plain_exp, plain_rough_log2, rough_log2, store
from tkgrl._utils.arrays import Floats, Ints, first_failing

FIELDS = ("s", "q", "e", "Gs", "Ge", "Rs", "Re", "same", "~q")
LANES = 8  # Numbers in a trace: the counts, how lately it last occurred, and how soon after the time before.
COUNTS = 6  # One for each time constant, then the plain count.
PLAIN, RECENCY, LAST_GAP = 5, 6, 7

_FIELDS = len(FIELDS)
_BLOCK = 256  # Rows searched together, so that their waits for memory overlap.
_LOW_HALF = 0xFFFFFFFF
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Times 2**64, for Fibonacci hashing.


class Table(NamedTuple):
    """One entry for each code and step with facts. A code's entries are adjacent, earliest first.

    Entry 0 stands for no facts, with step -1 and no counts. A range is packed as `first << 32 | size`.
    """

    slots: Ints  # [a power of two, 2]: a hash table of (code, its range), or (-1, 0).
    step: Ints
    state: Floats  # [entries, LANES]: the counts as they stood after that step.


@subroutine
def hashed(code: int) -> np.uint64:
    """The first slot to try for `code`, before it is cut to the table's size."""
    return (np.uint64(code) * np.uint64(_GOLDEN_RATIO)) >> np.uint64(32)


def _plain_fill_slots(codes: Ints, ranges: Ints, slots: Ints) -> None:
    for code, packed in zip(codes.tolist(), ranges, strict=True):
        slot = (code * _GOLDEN_RATIO % 2**64 >> 32) % len(slots)
        while slots[slot, 0] >= 0:
            slot = (slot + 1) % len(slots)
        slots[slot] = code, packed


@kernel(_plain_fill_slots)
def fill_slots(codes: Ints, ranges: Ints, slots: Ints) -> None:
    """Put each distinct code, with its packed range, in the first free slot from that of its hash."""
    for item in range(len(codes)):
        slot = np.int64(hashed(codes[item])) % len(slots)
        while slots[slot, 0] >= 0:
            slot = (slot + 1) % len(slots)
        slots[slot, 0], slots[slot, 1] = codes[item], ranges[item]


def gap_feature(gaps: Ints, rates: Floats) -> Floats:
    """What the lane LAST_GAP holds, for the steps between an entry and the one before it."""
    return 4 / np.sqrt(1 + (gaps - 1) * rates[0])


def _plain_accumulate(codes: Ints, steps: Ints, facts: Ints, rates: Floats, state: Floats) -> None:
    counts = np.zeros((len(codes), COUNTS)) + facts[:, None]
    later = np.flatnonzero(codes[1:] == codes[:-1]) + 1  # The entries that are not their code's first.
    gaps = steps[later] - steps[later - 1]
    for entry, decay in zip(later, np.exp(-gaps[:, None] * rates[:COUNTS]), strict=True):
        counts[entry] += counts[entry - 1] * decay
    state[:, :COUNTS], state[:, LAST_GAP] = counts, 0
    state[later, LAST_GAP] = gap_feature(gaps, rates)


@kernel(_plain_accumulate)
def accumulate(codes: Ints, steps: Ints, facts: Ints, rates: Floats, state: Floats) -> None:
    """Write each entry's decayed counts, from the number of `facts` at its step and the entry before it."""
    counts = np.zeros(COUNTS)
    for entry in range(len(codes)):
        goes_on = entry > 0 and codes[entry] == codes[entry - 1]
        gap = steps[entry] - steps[entry - 1]
        for lane in range(COUNTS):
            counts[lane] = facts[entry] + (counts[lane] * np.exp(-gap * rates[lane]) if goes_on else 0.0)
            state[entry, lane] = counts[lane]
        state[entry, LAST_GAP] = 4 / np.sqrt(1 + (gap - 1) * rates[0]) if goes_on else 0.0


@subroutine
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


def _plain_locate_in(steps: Ints, before: Ints, entries: Ints) -> None:
    firsts = entries >> 32
    ends = first_failing(firsts, firsts + (entries & _LOW_HALF), lambda rows, at: steps[at] < before[rows])
    entries[:] = np.where(ends > firsts, ends - 1, 0)


@kernel(_plain_locate_in, in_parallel)
def locate_in(steps: Ints, before: Ints, entries: Ints) -> None:
    """Replace each packed range in `entries` by its last position that is earlier than `before`, or by 0."""
    for block in prange((len(entries) + _BLOCK - 1) // _BLOCK):
        rows = slice(block * _BLOCK, (block + 1) * _BLOCK)
        _last_before(steps, entries[rows], before[rows], np.empty(_BLOCK, dtype=np.uint64))


def _plain_locate(slots: Ints, steps: Ints, places: Ints, values: Ints, before: Ints, entries: Ints) -> None:
    codes, known = values @ places, slots[slots[:, 0].argsort()]
    nearest = known[np.searchsorted(known[:, 0], codes, side="right") - 1]
    entries[:] = np.where(nearest[:, 0] == codes, nearest[:, 1], 0)
    _plain_locate_in(steps, before, entries)


@kernel(_plain_locate, in_parallel)
def locate(slots: Ints, steps: Ints, places: Ints, values: Ints, before: Ints, entries: Ints) -> None:
    """The last position before `before` in the range of each probe's code, or 0."""
    for block in prange((len(values) + _BLOCK - 1) // _BLOCK):
        first = block * _BLOCK
        rows = slice(first, first + _BLOCK)
        ranges, probes, mask = entries[rows], values[rows], np.uint64(len(slots) - 1)
        codes, tried, pending, missed = np.empty((4, _BLOCK), dtype=np.uint64)
        count = len(ranges)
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


def _plain_write_traces(
    table: Table, rates: Floats, entries: Ints, before: Ints, now: Ints, out: Floats, column: int
) -> None:
    steps = table.step[entries]
    counts = table.state[entries] * plain_exp((steps + 1 - before)[:, None] * rates)
    out[:, column : column + LANES] = plain_rough_log2(1 + counts)
    out[:, column + RECENCY] = (entries > 0) / np.sqrt(1 + (now - 1 - steps) * rates[0, 0])


@kernel(_plain_write_traces, in_parallel)
def write_traces(
    table: Table,
    rates: Floats,
    entries: Ints,
    before: Ints,
    now: Ints,
    out: Floats,
    column: int,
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


def _plain_write_counts(table: Table, rates: Floats, entries: Ints, at: Ints, out: Floats) -> None:
    out[:] = table.state[entries] * (plain_exp((table.step[entries] - at)[:, None] * rates) + 1e-20)


@kernel(_plain_write_counts, in_parallel)
def write_counts(table: Table, rates: Floats, entries: Ints, at: Ints, out: Floats) -> None:
    """Write each entry's counts as they stand just after the step `at`."""
    _, steps, state = table
    for row in prange(len(entries)):
        entry = np.uint64(entries[row])
        # The floor keeps what is later multiplied by these from being subnormal, which is slow.
        decay = exp((steps[entry] - at[row]) * load(rates, 0, 0, LANES)) + 1e-20
        store(out, row, 0, load(state, entry, 0, LANES) * decay)
