"""Array types, and small functions on sorted and ragged arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]
_MANY_ROWS = 2000


def run_starts(*columns: Ints) -> Ints:
    """Where each run of equal rows begins, in columns that are sorted together."""
    changes = np.zeros(len(columns[0]), dtype=bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def sorting_order(*keys: Ints) -> Ints:
    """`np.lexsort(keys)`, so the last key leads and ties keep their order.

    NumPy sorts plain numbers faster, so the keys' leading bits are sorted with a position below them. Only
    rows that tie on those are sorted again, and they then lie side by side, which spares the cache.
    """
    count = len(keys[0])
    if count < _MANY_ROWS:
        return np.lexsort(keys)
    low, rest = count.bit_length(), list(keys)
    packed, room = np.zeros(count, dtype=np.uint64), 64 - low
    while rest and room:
        key = rest.pop()
        bits = key.astype(np.uint64)
        bits -= key.min().astype(np.uint64)
        width = int(bits.max()).bit_length()
        if width > room:
            rest.append(bits & (1 << width - room) - 1)
            bits >>= width - room
        room -= min(width, room)
        bits <<= low + room
        packed |= bits
    packed |= np.arange(count, dtype=np.uint64)
    packed.sort()
    order = packed.view(np.int64) & (1 << low) - 1
    if rest:
        packed >>= low
        follows = np.append(False, packed[1:] == packed[:-1])
        tied = np.flatnonzero(follows | np.roll(follows, -1))
        rows = order[tied]
        order[tied] = rows[sorting_order(*(key[rows] for key in rest), np.cumsum(~follows[tied]))]
    return order


def unique_rows(rows: Ints) -> tuple[Ints, Ints]:
    """Each of `rows` once, sorted from the first column on, and where each original row stands in that."""
    order = sorting_order(*rows.T[::-1])
    starts = run_starts(*rows[order].T)
    positions = np.empty(len(rows), dtype=np.int64)
    positions[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
    return rows[order[starts]], positions


def distinct_queries(queries: Ints) -> tuple[Ints, Ints]:
    """Each query of [Q, 3] once, sorted by step, relation and subject, and where each original stands."""
    distinct, positions = unique_rows(queries[:, ::-1])
    return np.ascontiguousarray(distinct[:, ::-1]), positions


def owners(offsets: Ints) -> Ints:
    """The row of each item of a ragged array, given its `offsets`: row i is `offsets[i]:offsets[i + 1]`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def ragged_rows(offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The offsets of a ragged array that has only `rows`, and the positions of its items in the whole."""
    sizes = offsets[rows + 1] - offsets[rows]
    kept = np.append(0, sizes.cumsum())
    return kept, np.arange(kept[-1]) + np.repeat(offsets[rows] - kept[:-1], sizes)


def kept_items(ragged: Sequence[Any], kept: Bools) -> list[Any]:
    """The offsets and columns of `ragged`, which are the same, with only the items that are `kept`."""
    offsets, *columns = ragged
    return [np.append(0, kept.cumsum())[offsets], *(column[kept] for column in columns)]


def joined_rows(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """The offsets and columns of a ragged array whose rows are those of `first` and then of `second`."""
    places = np.repeat(second[0][:-1], np.diff(first[0]))
    return [
        first[0] + second[0],
        *(np.insert(b, places, a) for a, b in zip(first[1:], second[1:], strict=True)),
    ]


def items_of(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """The row and the position of every item in the ranges `starts[row]:ends[row]`, in order."""
    sizes = ends - starts
    rows = np.repeat(np.arange(len(sizes)), sizes)
    return rows, np.arange(len(rows)) + (ends - sizes.cumsum())[rows]


def first_failing(starts: Ints, ends: Ints, holds: Callable[[Ints, Ints], Bools]) -> Ints:
    """By bisection, where `holds(rows, positions)` turns false in each range, or else the range's end."""
    low, high = starts.astype(np.int64), ends.astype(np.int64)
    while len(rows := np.flatnonzero(low < high)):
        middle = (low[rows] + high[rows]) // 2
        held = holds(rows, middle)
        low[rows[held]], high[rows[~held]] = middle[held] + 1, middle[~held]
    return low
