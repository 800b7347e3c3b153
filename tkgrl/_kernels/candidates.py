"""Loops that choose which of an entity's edges a walk is offered."""

from itertools import pairwise

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._utils.arrays import Ints


def _plain_copy_unhidden(
    edges: Ints, starts: Ints, ends: Ints, hidden: Ints, limit: Ints, offsets: Ints, out: Ints
) -> None:
    for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
        positions = (start + np.flatnonzero(edges[2, start:end] != hidden[row]))[: limit[row]]
        offsets[row + 1] = offsets[row] + len(positions)
        out[:, offsets[row] : offsets[row + 1]] = edges[:2, positions]


@kernel(_plain_copy_unhidden)
def copy_unhidden(
    edges: Ints, starts: Ints, ends: Ints, hidden: Ints, limit: Ints, offsets: Ints, out: Ints
) -> None:
    """Write to `out` each row's first `limit` edges that do not have its `hidden` number.

    `edges` [3, n] has the relations, the objects and the numbers, and `out` gets the first two.
    """
    filled = 0
    for row in range(len(starts)):
        full, number = filled + limit[row], hidden[row]
        for edge in range(np.uint64(starts[row]), np.uint64(ends[row])):
            if filled == full:
                break
            if edges[2, edge] != number:
                out[0, np.uint64(filled)], out[1, np.uint64(filled)] = edges[0, edge], edges[1, edge]
                filled += 1
        offsets[row + 1] = filled


def _plain_take_in_turns(offsets: Ints, relation: Ints, limit: Ints, relations: int, taken: Ints) -> Ints:
    chosen = [np.empty(0, dtype=np.int64)]
    for row, (start, end) in enumerate(pairwise(offsets)):
        order = np.argsort(relation[start:end], kind="stable")
        in_order = relation[start:end][order]
        turns = np.empty(end - start, dtype=np.int64)
        turns[order] = np.arange(end - start) - np.searchsorted(in_order, in_order)
        chosen.append(start + np.sort(np.argsort(turns, kind="stable")[: limit[row]]))
        taken[row + 1] = taken[row] + len(chosen[-1])
    return np.concatenate(chosen)


@kernel(_plain_take_in_turns)
def take_in_turns(offsets: Ints, relation: Ints, limit: Ints, relations: int, taken: Ints) -> Ints:
    """The positions, in order, of `limit` items of each row: the first of each relation, then the second...

    Where a turn does not fit whole, its first items are taken. `taken` gets the offsets of the result.
    """
    chosen = np.empty(min(len(relation), limit.sum()) + 1, dtype=np.int64)
    met = np.zeros(relations, dtype=np.int32)
    longest = 0
    for row in range(len(limit)):
        longest = max(longest, offsets[row + 1] - offsets[row])
    turns, in_turn = np.empty(longest, dtype=np.int32), np.zeros(longest + 1, dtype=np.int32)
    filled = 0
    for row in range(len(limit)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        if size <= limit[row]:
            for item in range(size):
                chosen[filled + item] = start + item
            filled += size
            taken[row + 1] = filled
            continue
        for item in range(size):
            kind = np.uint32(relation[np.uint64(start + item)])
            turn = met[kind]
            turns[item], met[kind] = turn, turn + 1
            in_turn[np.uint32(turn)] += 1
        last_turn, room = 0, limit[row]
        while in_turn[last_turn] <= room:
            room -= in_turn[last_turn]
            last_turn += 1
        for item in range(size):
            turn = turns[item]
            met[np.uint32(relation[np.uint64(start + item)])] = in_turn[np.uint32(turn)] = 0
            fills_room = (turn == last_turn) & (room > 0)
            room -= fills_room
            chosen[np.uint64(filled)] = start + item  # Written either way, which spares a branch.
            filled += (turn < last_turn) | fills_room
        taken[row + 1] = filled
    return chosen[:filled]
