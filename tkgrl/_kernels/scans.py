"""Scans over the fact index. Each is given only ranges of edges that its view may see."""

from typing import NamedTuple

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._kernels.heap import keep_largest
from tkgrl._kernels.lanes import prefetch
from tkgrl._utils.arrays import Bools, Floats, Ints, first_failing, items_of, owners

EDGES_WEIGHED = 4096  # Of a subject, and on to the end of that step. Bounds the cost of a hub.
_AHEAD = 3  # Rows. On a large graph, each row's edges are far from the cache.
_BONUS = 3  # Extra weight of an edge that has the relation asked.


class Edges(NamedTuple):
    """Distinct facts and their inverses. Group g is `offsets[g]:offsets[g + 1]`, latest first."""

    offsets: Ints
    relation: Ints
    object: Ints
    step: Ints
    rows: Ints  # How many rows of the data state this fact.
    next_step: Ints  # When the same subject, relation and object next occur, or NEVER.


def _plain_first_before(edges: Edges, groups: Ints, before: Ints) -> Ints:
    starts, ends = edges.offsets[groups], edges.offsets[groups + 1]
    return first_failing(starts, ends, lambda rows, positions: edges.step[positions] >= before[rows])


@kernel(_plain_first_before)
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


def _plain_copy_windows(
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
    for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
        positions = np.arange(start, end)
        if distinct[row]:
            positions = positions[edges.next_step[start:end] >= before[row]]
        positions, first = positions[: limit[row]], offsets[row] + spare[row]
        offsets[row + 1] = first + len(positions)
        out[:, first : offsets[row + 1]] = (
            edges.relation[positions],
            edges.object[positions],
            now[row] - edges.step[positions],
        )


@kernel(_plain_copy_windows)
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
    """Write relation, object and gap of each row's first `limit` edges to `out` [3, capacity].

    Each row starts with `spare` slots. Those, and any after the last row, may be left holding anything.
    """
    filled = 0
    for row in range(len(starts)):
        if row + _AHEAD < len(starts):
            for line in range(0, 64, 16):  # Four cache lines of each column.
                coming = starts[row + _AHEAD] + line
                prefetch(edges.relation, coming)
                prefetch(edges.object, coming)
                prefetch(edges.step, coming)
                prefetch(edges.next_step, coming)
        filled += spare[row]
        full, edge, end, present = filled + limit[row], starts[row], ends[row], now[row]
        if distinct[row]:
            while edge < end and filled < full:
                position, bound = np.uint64(edge), before[row]
                relation, object_, step = (
                    edges.relation[position],
                    edges.object[position],
                    edges.step[position],
                )
                # An edge is its pair's latest if the pair does not occur again within the window.
                is_latest, slot = edges.next_step[position] >= bound, np.uint64(filled)
                # Written whether or not it is kept, since that branch would be unpredictable.
                out[0, slot], out[1, slot], out[2, slot] = relation, object_, present - step
                filled += is_latest
                edge += 1
        else:  # Unsigned, and a loop for each column, so that they vectorise.
            size = end - edge if end - edge < limit[row] else limit[row]
            items, source, target = range(np.uint64(size)), np.uint64(edge), np.uint64(filled)
            for item in items:
                out[0, target + item] = edges.relation[source + item]
            for item in items:
                out[1, target + item] = edges.object[source + item]
            for item in items:
                out[2, target + item] = present - edges.step[source + item]
            filled += size
        offsets[row + 1] = filled


def _plain_nth_matching_step(edges: Edges, starts: Ints, ends: Ints, relations: Ints, count: int) -> Ints:
    latest_edges = np.full(len(starts), -1)
    for row, window in enumerate(map(slice, starts, ends)):
        steps = np.unique(edges.step[window][edges.relation[window] == relations[row]])
        if len(steps) >= count:
            latest_edges[row] = steps[-count]
    return latest_edges


@kernel(_plain_nth_matching_step)
def nth_matching_step(edges: Edges, starts: Ints, ends: Ints, relations: Ints, count: int) -> Ints:
    """The `count`th latest step in each row's range with an edge of its relation, or -1."""
    steps = np.full(len(starts), -1)
    for row in range(len(starts)):
        kept, latest = 0, -1
        for edge in range(starts[row], ends[row]):
            if edges.relation[edge] == relations[row] and edges.step[edge] != latest:
                kept, latest = kept + 1, edges.step[edge]
                if kept == count:
                    steps[row] = latest
                    break
    return steps


def _plain_matching_edges(column: Ints, starts: Ints, ends: Ints, wanted: Ints, offsets: Ints) -> Ints:
    rows, positions = items_of(starts, ends)
    matches = column[positions] == wanted[rows]
    offsets[1:] = np.bincount(rows[matches], minlength=len(starts)).cumsum()
    return positions[matches]


@kernel(_plain_matching_edges)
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


def _plain_add_object_counts(
    edges: Edges, starts: Ints, ends: Ints, decay: float, counts: Floats, latest: Ints | None = None
) -> None:
    rows, positions = items_of(starts, ends)
    weights = (
        1.0 + (edges.step[starts[rows]] if latest is None else latest[rows]) - edges.step[positions]
    ) ** -decay
    np.add.at(counts, (rows, edges.object[positions]), weights * edges.rows[positions])


@kernel(_plain_add_object_counts)
def add_object_counts(
    edges: Edges, starts: Ints, ends: Ints, decay: float, counts: Floats, latest: Ints | None = None
) -> None:
    """Add each edge in a row's range to `counts[row, object]`, as (1 + steps before the latest) ** -decay.

    The latest is that of the range, unless a step is given for each row.
    """
    for row in range(len(starts)):
        step, weight = -1, 1.0
        for edge in range(starts[row], ends[row]):
            if edges.step[edge] != step:
                step = edges.step[edge]
                weight = (1.0 + (edges.step[starts[row]] if latest is None else latest[row]) - step) ** -decay
            counts[row, edges.object[edge]] += weight * edges.rows[edge]


def _plain_among_partners(
    edges: Edges, starts: Ints, ends: Ints, offsets: Ints, others: Ints, order: Ints | None = None
) -> Bools:
    (rows, positions), size = items_of(starts, ends), len(edges.offsets)
    return np.isin(owners(offsets) * size + others, rows * size + edges.object[positions])


@kernel(_plain_among_partners)
def among_partners(
    edges: Edges, starts: Ints, ends: Ints, offsets: Ints, others: Ints, order: Ints | None = None
) -> Bools:
    """Whether each of a row's `others` is the object of an edge in that row's range.

    Rows are taken in `order`. If that sorts `starts`, a hub's edges are read once for all of its rows.
    """
    oldest, is_partner = np.empty(len(edges.offsets), dtype=np.int32), np.empty(len(others), dtype=np.bool_)
    for entity in range(len(oldest)):  # `np.full` would take as long to compile as all the rest.
        oldest[entity] = -1
    read_from = read_up_to = -1
    for turn in range(len(starts)):
        row = turn if order is None else order[turn]
        start, end = starts[row], ends[row]
        if end != read_up_to or start < read_from:
            read_from, read_up_to = start, end
            for edge in range(np.uint64(start), np.uint64(end)):
                oldest[np.uint32(edges.object[edge])] = edge
        for item in range(offsets[row], offsets[row + 1]):
            place = oldest[np.uint32(others[item])]
            is_partner[item] = (start <= place) & (place < end)
    return is_partner


def _plain_strongest_partners(
    edges: Edges,
    starts: Ints,
    ends: Ints,
    relations: Ints,
    before: Ints,
    half_life: float,
    limit: int,
    offsets: Ints,
) -> Ints:
    chosen: list[Ints] = [np.empty(0, dtype=np.int64)]
    for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
        positions = np.arange(start, end)
        if len(positions) > EDGES_WEIGHED:
            positions = positions[edges.step[positions] >= edges.step[positions[EDGES_WEIGHED - 1]]]
        recency = 1 + (2**30 * half_life / (half_life + before[row] - 1 - edges.step[positions])).astype(
            np.int64
        )
        partners, first_met, places = np.unique(
            edges.object[positions], return_index=True, return_inverse=True
        )
        weights = np.zeros(len(partners), dtype=np.int64)
        np.add.at(weights, places, recency * (1 + _BONUS * (edges.relation[positions] == relations[row])))
        strong = weights > (np.sort(weights)[-limit - 1] if len(weights) > limit else 0)
        chosen.append(partners[strong][first_met[strong].argsort()])
        offsets[row + 1] = offsets[row] + strong.sum()
    return np.concatenate(chosen)


@kernel(_plain_strongest_partners)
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
                if edge >= starts[row] + EDGES_WEIGHED:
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


def _plain_count_pairs(
    edges: Edges, starts: Ints, ends: Ints, relations: Ints, offsets: Ints, objects: Ints
) -> tuple[Ints, Ints]:
    counts, latest = np.zeros((len(objects), 2), dtype=np.int64), np.full((len(objects), 2), -1)
    for run, (start, end) in enumerate(zip(starts, ends, strict=True)):
        rows = slice(offsets[run], offsets[run + 1])
        joins = objects[rows, None] == edges.object[start:end]
        for column, counted in enumerate((joins, joins & (edges.relation[start:end] == relations[run]))):
            counts[rows, column] = counted.sum(axis=1)
            latest[rows, column] = np.where(counted, edges.step[start:end], -1).max(axis=1, initial=-1)
    return counts, latest


@kernel(_plain_count_pairs)
def count_pairs(
    edges: Edges, starts: Ints, ends: Ints, relations: Ints, offsets: Ints, objects: Ints
) -> tuple[Ints, Ints]:
    """For each run's `objects`, the edges of its range that lead there and their latest step: [objects, 2].

    The first column is of all edges, and the second of those that have the run's relation.
    """
    counts, latest = np.zeros((len(objects), 2), dtype=np.int64), np.full((len(objects), 2), -1)
    row_of = np.zeros(len(edges.offsets) - 1, dtype=np.int32)  # One past an entity's last row so far.
    for run in range(len(starts)):
        first, end = offsets[run], offsets[run + 1]
        for row in range(first, end):
            row_of[objects[row]] = row + 1
        for edge in range(starts[run], ends[run]):
            row = row_of[edges.object[edge]] - 1
            if row >= first:
                for column in range(1 + (edges.relation[edge] == relations[run])):
                    counts[row, column] += 1
                    latest[row, column] = max(latest[row, column], edges.step[edge])
        for row in range(first, end):
            counted = row_of[objects[row]] - 1
            for column in range(2):
                counts[row, column], latest[row, column] = counts[counted, column], latest[counted, column]
    return counts, latest
