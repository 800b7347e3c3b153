"""Building and reading PathSum's trace tables. `agents/pathsum/traces` explains keys and traces."""

from typing import NamedTuple

import numpy as np
from numba import prange

from tkgrl._kernels.compiling import in_parallel, kernel, subroutine
from tkgrl._kernels.lanes import (
    SCANNED,
    count_below,
    exp,
    load,
    plain_exp,
    plain_rough_log2,
    prefetch,
    rough_log2,
    store,
)
from tkgrl._utils.arrays import Floats, Ints, first_failing

FIELDS = ("s", "q", "e", "Gs", "Ge", "Rs", "Re", "same", "~q")
LANES = 8  # Numbers in a trace: the counts, how lately it last occurred, and how soon after the time before.
COUNTS = 6  # One for each time constant, then the plain count.
PLAIN, RECENCY, LAST_GAP = 5, 6, 7

_FIELDS = len(FIELDS)
_BLOCK = 256  # Rows searched together, so that their waits for memory overlap.
_AHEAD = 16  # Rows whose entries are fetched before they are read.
_LOW_HALF = 0xFFFFFFFF
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Times 2**64, for Fibonacci hashing.


class Table(NamedTuple):
    """One entry for each code and step with facts. A code's entries are adjacent, earliest first.

    Entry 0 stands for no facts, with step -1 and no counts. A range is packed as `first << 32 | size`.
    """

    slots: Ints  # [a power of two, 2]: a hash table of (code, its range), or (-1, 0).
    step: Ints  # As `searchable` gives it.
    state: Floats  # [entries, LANES]: the counts as they stood after that step.


def searchable(steps: Ints) -> Ints:
    """The `steps` of the entries from 1 on, after that of entry 0, and with room to read past the last."""
    return np.concatenate([[-1], steps, [-1] * SCANNED], dtype=np.int32)


def _plain_fill_fields(s: Ints, q: Ints, e: Ints, group: Ints, role: Ints, relations: int, out: Ints) -> None:
    inverse = (q + relations) % (2 * relations)
    out[:] = np.column_stack([s, q, e, group[s], group[e], role[s], role[e], group[s] == group[e], inverse])


@kernel(_plain_fill_fields)
def fill_fields(s: Ints, q: Ints, e: Ints, group: Ints, role: Ints, relations: int, out: Ints) -> None:
    """Write the `FIELDS` of each triple to its row of `out`."""
    for row in range(len(out)):
        subject, relation, end = s[row], q[row], e[row]
        out[row, 0], out[row, 1], out[row, 2] = subject, relation, end
        out[row, 3], out[row, 4] = group[subject], group[end]
        out[row, 5], out[row, 6] = role[subject], role[end]
        out[row, 7] = group[subject] == group[end]
        out[row, 8] = relation + relations if relation < relations else relation - relations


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
def _fill_slots(codes: Ints, ranges: Ints, slots: Ints) -> None:
    """Put each distinct code, with its packed range, in the first free slot from that of its hash."""
    for item in range(len(codes)):
        slot = np.int64(hashed(codes[item])) % len(slots)
        while slots[slot, 0] >= 0:
            slot = (slot + 1) % len(slots)
        slots[slot, 0], slots[slot, 1] = codes[item], ranges[item]


def _plain_look_up(slots: Ints, codes: Ints) -> Ints:
    known = slots[slots[:, 0].argsort()]
    nearest = known[np.searchsorted(known[:, 0], codes, side="right") - 1]
    return np.where(nearest[:, 0] == codes, nearest[:, 1], 0)


@kernel(_plain_look_up)
def look_up(slots: Ints, codes: Ints) -> Ints:
    """What `slots` hold beside each of `codes`, or 0."""
    found, pending = np.empty(len(codes), dtype=np.int64), np.empty(len(codes), dtype=np.uint64)
    _probe(slots, codes, found, pending)
    return found


@subroutine
def _probe(slots: Ints, codes: Ints, found: Ints, pending: Ints) -> None:
    """All codes try one slot, then those that met another code try the next, without a branch on the data."""
    mask, count, tries = np.uint64(len(slots) - 1), len(found), np.uint64(0)
    for row in range(np.uint64(count)):
        pending[row] = row
        prefetch(slots, 2 * np.int64(hashed(codes[row]) & mask))
    while count:
        searching, count = count, 0
        for turn in range(np.uint64(searching)):
            pending[np.uint64(count)] = row = pending[turn]
            slot = (hashed(codes[row]) + tries) & mask
            there, found[row] = slots[slot, 0], slots[slot, 1]
            count += (there >= 0) & (there != codes[row])
        tries += np.uint64(1)


def hash_table(codes: Ints, values: Ints) -> Ints:
    """The slots that hold one of `values` for each of the distinct `codes`. At most half are full."""
    slots = np.zeros((1 << (2 * len(codes)).bit_length(), 2), dtype=np.int64)
    slots[:, 0] = -1
    _fill_slots(codes, values, slots)
    return slots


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
def _last_before(steps: Ints, ranges: Ints, before: Ints, cutoff: int, pending: Ints) -> None:
    """Replace each packed range of `steps` by its last position before both `before` and `cutoff`, or by 0.

    All of the binary searches take a step in turn, without a branch that depends on the data, until their
    ranges are short enough to be compared at once.
    """
    count = 0
    for row in range(np.uint64(len(ranges))):
        pending[np.uint64(count)] = row
        count += ranges[row] & _LOW_HALF > SCANNED
        prefetch(steps, (ranges[row] >> 32) + (ranges[row] & _LOW_HALF) // 2)
    while count:
        searching, count = count, 0
        for turn in range(np.uint64(searching)):
            pending[np.uint64(count)] = row = pending[turn]
            first, size = ranges[row] >> 32, ranges[row] & _LOW_HALF
            half = size >> 1
            first += half & -np.int64(steps[np.uint64(first + half)] < min(before[row], cutoff))
            size -= half
            ranges[row] = first << 32 | size
            prefetch(steps, first + (size >> 1))
            count += size > SCANNED
    for row in range(np.uint64(len(ranges))):
        first = ranges[row] >> 32
        earlier = count_below(steps, first, ranges[row] & _LOW_HALF, min(before[row], cutoff))
        ranges[row] = (first + earlier - 1) & -np.int64(earlier > 0)


def _plain_locate_in(steps: Ints, before: Ints, cutoff: int, entries: Ints) -> None:
    firsts, before = entries >> 32, np.minimum(before, cutoff)
    ends = first_failing(firsts, firsts + (entries & _LOW_HALF), lambda rows, at: steps[at] < before[rows])
    entries[:] = np.where(ends > firsts, ends - 1, 0)


@kernel(_plain_locate_in, in_parallel)
def locate_in(steps: Ints, before: Ints, cutoff: int, entries: Ints) -> None:
    """Replace each packed range in `entries` by its last position before `before` and `cutoff`, or by 0."""
    for block in prange((len(entries) + _BLOCK - 1) // _BLOCK):
        rows = slice(block * _BLOCK, (block + 1) * _BLOCK)
        _last_before(steps, entries[rows], before[rows], cutoff, np.empty(_BLOCK, dtype=np.uint64))


def _plain_locate(
    slots: Ints, steps: Ints, places: Ints, values: Ints, before: Ints, cutoff: int, entries: Ints
) -> None:
    entries[:] = _plain_look_up(slots, values @ places)
    _plain_locate_in(steps, before, cutoff, entries)


@kernel(_plain_locate, in_parallel)
def locate(
    slots: Ints, steps: Ints, places: Ints, values: Ints, before: Ints, cutoff: int, entries: Ints
) -> None:
    """The last position before `before` and `cutoff` in the range of each probe's code, or 0."""
    for block in prange((len(values) + _BLOCK - 1) // _BLOCK):
        rows = slice(block * _BLOCK, (block + 1) * _BLOCK)
        ranges, probes = entries[rows], values[rows]
        codes, pending = np.empty(_BLOCK, dtype=np.int64), np.empty(_BLOCK, dtype=np.uint64)
        for row in range(np.uint64(len(ranges))):
            code = 0
            for field in range(_FIELDS):
                code += probes[row, field] * places[field]
            codes[row] = code
        _probe(slots, codes, ranges, pending)
        _last_before(steps, ranges, before[rows], cutoff, pending)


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
        entry, coming = np.uint64(entries[row]), entries[min(int(np.int64(row)) + _AHEAD, len(entries) - 1)]
        prefetch(state, coming * LANES)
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
        entry, coming = np.uint64(entries[row]), entries[min(int(np.int64(row)) + _AHEAD, len(entries) - 1)]
        prefetch(state, coming * LANES)
        # The floor keeps what is later multiplied by these from being subnormal, which is slow.
        decay = exp((steps[entry] - at[row]) * load(rates, 0, 0, LANES)) + 1e-20
        store(out, row, 0, load(state, entry, 0, LANES) * decay)
