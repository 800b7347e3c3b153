"""Compiled scans over the index. Each takes the step that it must stay before."""

import numpy as np

from tkgrl.arrays import Bools, Floats, Ints, keep_largest, kernel
from tkgrl.graph.index import Edges

_EDGES_WEIGHED = 4096  # Of a subject, and on to the end of that step. Bounds the cost of a hub.
_BONUS = 3  # Extra weight of an edge that has the relation asked.


@kernel
def first_before(edges: Edges, groups: Ints, before: Ints) -> Ints:
    """Where the edges of each group that are earlier than `before` start."""
    starts = np.empty(len(groups), dtype=np.int64)
    for row in range(len(groups)):
        low, high = edges.offsets[groups[row]], edges.offsets[groups[row] + 1]
        while low < high:
            middle = (low + high) >> 1
            if edges.step[middle] >= before[row]:
                low = middle + 1
            else:
                high = middle
        starts[row] = low
    return starts


@kernel
def copy_windows(
    edges: Edges,
    starts: Ints,
    ends: Ints,
    before: Ints,
    now: Ints,
    limit: Ints,
    distinct: Bools,
    spare: Ints,
    offsets: Ints,
    out: Ints,
) -> None:
    """Write relation, object and gap of each row's first `limit` edges to `out` [3, capacity]."""
    filled = 0
    for row in range(len(starts)):
        filled += spare[row]
        full = filled + limit[row]
        # An edge is its pair's latest if the pair does not occur again within the window.
        again_from = before[row] if distinct[row] else 0
        edge, end, present = starts[row], ends[row], now[row]
        while edge < end and filled < full:
            # Written whether or not it is kept, since that branch would be unpredictable.
            out[0, filled] = edges.relation[edge]
            out[1, filled] = edges.object[edge]
            out[2, filled] = present - edges.step[edge]
            filled += edges.next_step[edge] >= again_from
            edge += 1
        offsets[row + 1] = filled


@kernel
def nth_matching_step(edges: Edges, starts: Ints, ends: Ints, relations: Ints, count: int) -> Ints:
    """The `count`th latest step in each row's range with an edge of its relation, or -1."""
    steps = np.full(len(starts), -1)
    for row in range(len(starts)):
        found, latest = 0, -1
        for edge in range(starts[row], ends[row]):
            if edges.relation[edge] == relations[row] and edges.step[edge] != latest:
                found, latest = found + 1, edges.step[edge]
                if found == count:
                    steps[row] = latest
                    break
    return steps


@kernel
def matching_edges(column: Ints, starts: Ints, ends: Ints, wanted: Ints, offsets: Ints) -> Ints:
    """The positions in each row's range at which `column` has the value that the row wants."""
    for row in range(len(starts)):
        matches, value = 0, wanted[row]
        for edge in range(np.uint64(starts[row]), np.uint64(ends[row])):
            matches += column[edge] == value
        offsets[row + 1] = offsets[row] + matches
    positions = np.empty(offsets[-1], dtype=np.int64)
    filled = 0
    for row in range(len(starts)):
        edge = starts[row]
        while filled < offsets[row + 1]:
            positions[filled] = edge
            filled += column[edge] == wanted[row]
            edge += 1
    return positions


@kernel
def add_object_counts(edges: Edges, starts: Ints, ends: Ints, decay: float, counts: Floats) -> None:
    """Add each edge in a row's range to `counts[row, object]`, as (1 + steps since the latest) ** -decay."""
    for row in range(len(starts)):
        step, weight = -1, 1.0
        for edge in range(starts[row], ends[row]):
            if edges.step[edge] != step:
                step = edges.step[edge]
                weight = (1.0 + edges.step[starts[row]] - step) ** -decay
            counts[row, edges.object[edge]] += weight * edges.rows[edge]


@kernel
def among_partners(edges: Edges, starts: Ints, ends: Ints, offsets: Ints, others: Ints) -> Bools:
    """Whether each of a row's `others` is the object of an edge in that row's range."""
    marks = np.full(len(edges.offsets), -1, dtype=np.int32)
    found = np.empty(len(others), dtype=np.bool_)
    for row in range(len(starts)):
        for entity in edges.object[starts[row] : ends[row]]:
            marks[np.uint32(entity)] = row
        for item in range(offsets[row], offsets[row + 1]):
            found[item] = marks[np.uint32(others[item])] == row
    return found


@kernel
def strongest_partners(
    edges: Edges,
    starts: Ints,
    ends: Ints,
    relations: Ints,
    before: Ints,
    half_life: float,
    limit: int,
    offsets: Ints,
) -> Ints:
    """The objects in each row's range whose edges weigh more than those of all but `limit` others."""
    weights = np.zeros(len(edges.offsets), dtype=np.int64)  # Whole numbers, so that ties are exact.
    met = np.empty(len(edges.offsets), dtype=np.int32)
    heap, chosen = np.empty(limit + 1, dtype=np.int64), np.empty(limit * len(starts), dtype=np.int64)
    for row in range(len(starts)):
        count, step, weight, relation = 0, -1, 0, relations[row]
        for edge in range(np.uint64(starts[row]), np.uint64(ends[row])):
            if edges.step[edge] != step:
                if edge >= starts[row] + _EDGES_WEIGHED:
                    break
                step = edges.step[edge]
                weight = 1 + int(2**30 * half_life / (half_life + before[row] - 1 - step))
            partner = np.uint32(edges.object[edge])
            met[np.uint64(count)] = partner
            count += weights[partner] == 0
            weights[partner] += weight * (1 + _BONUS * (edges.relation[edge] == relation))
        for slot in range(limit + 1):
            heap[slot] = 0
        for item in range(count if count > limit else 0):
            keep_largest(heap, weights[met[item]])
        filled = offsets[row]
        for item in range(count):
            if weights[met[item]] > heap[0]:
                chosen[filled] = met[item]
                filled += 1
            weights[met[item]] = 0
        offsets[row + 1] = filled
    return chosen[: offsets[-1]]
