"""PathSum's routes and bags of relations: from counts of facts to weights and lifts."""

import numpy as np
from numba import prange

from tkgrl._kernels.compiling import in_parallel, kernel
from tkgrl._kernels.lanes import load, total
from tkgrl._kernels.traces import LANES, PLAIN, RECENCY
from tkgrl._utils.arrays import Floats, Ints, items_of, owners

SPEEDS = np.array([0, 2, 4])  # The time constants under which a route may weigh its facts.
_LEAST_ESCAPE = 0.01  # A route with less of its weight away from the subject is closed.
BAG_KINDS = 4

# For each lift, the kind of a bag's weight that goes with it.
LIFT_KINDS = np.array([0, 1, 2, 3, 1, 3, 1, 1])
LIFTS = len(LIFT_KINDS)
SUMMARIES = 3
_FLOOR = 0.03


def _plain_route_scales(whole: Floats, back: Floats) -> Floats:
    away = (whole - back)[:, SPEEDS]
    return np.divide(
        1, away, out=np.zeros(away.shape, np.float32), where=away > _LEAST_ESCAPE * whole[:, SPEEDS]
    )


@kernel(_plain_route_scales)
def route_scales(whole: Floats, back: Floats) -> Floats:
    """[rows, SPEEDS]: one over the weight of the `whole` less what leads `back`, or 0 if little is left."""
    scales = np.empty((len(whole), len(SPEEDS)), dtype=np.float32)
    for row in range(len(whole)):
        for column in range(len(SPEEDS)):
            lane = SPEEDS[column]
            away = whole[row, lane] - back[row, lane]
            scales[row, column] = 1 / away if away > _LEAST_ESCAPE * whole[row, lane] else 0
    return scales


def _plain_spread_mass(
    offsets: Ints, mass: Floats, lists: Ints, bounds: Ints, objects: Ints, counts: Floats, out: Floats
) -> None:
    rows, items = items_of(bounds[lists], bounds[lists + 1])
    np.add.at(out, (owners(offsets)[rows], objects[items]), (mass[rows] * counts[items]).sum(axis=1))


@kernel(_plain_spread_mass, in_parallel)
def spread_mass(
    offsets: Ints,
    mass: Floats,
    lists: Ints,
    bounds: Ints,
    objects: Ints,
    counts: Floats,
    out: Floats,
) -> None:
    """Add each row's `mass` [rows, LANES] times its objects' `counts` to its query's row of `out`.

    The objects of row r are `bounds[lists[r]]:bounds[lists[r] + 1]`.
    """
    for query in prange(len(out)):
        for row in range(offsets[query], offsets[query + 1]):
            carried = load(mass, row, 0, LANES)
            for item in range(np.uint64(bounds[lists[row]]), np.uint64(bounds[lists[row] + 1])):
                out[query, np.uint32(objects[item])] += total(carried * load(counts, item, 0, LANES))


def _plain_bag_weights(offsets: Ints, traces: Floats) -> Floats:
    bags, latest = owners(offsets), np.zeros(len(offsets) - 1, dtype=np.float32)
    np.maximum.at(latest, bags, traces[:, RECENCY])
    weights = np.column_stack([traces[:, [0, 2, PLAIN]], traces[:, RECENCY] == latest[bags]])
    squares = np.ones((len(latest), BAG_KINDS), dtype=np.float32)
    np.add.at(squares, bags, weights**2)
    return np.ascontiguousarray(weights / np.sqrt(squares[bags]))


@kernel(_plain_bag_weights)
def bag_weights(offsets: Ints, traces: Floats) -> Floats:
    """A relation's fast, medium and plain count, and whether it is the bag's latest, each kind normalised."""
    weights, squares = np.empty((len(traces), BAG_KINDS), dtype=np.float32), np.empty(BAG_KINDS, np.float32)
    for bag in range(len(offsets) - 1):
        items, latest = range(np.uint64(offsets[bag]), np.uint64(offsets[bag + 1])), np.float32(0)
        for item in items:
            latest = max(latest, traces[item, RECENCY])
        for kind in range(BAG_KINDS):
            squares[kind] = 1
        for item in items:
            weights[item, 0], weights[item, 1] = traces[item, 0], traces[item, 2]
            weights[item, 2], weights[item, 3] = traces[item, PLAIN], traces[item, RECENCY] == latest
            for kind in range(BAG_KINDS):
                squares[kind] += weights[item, kind] ** 2
        for kind in range(BAG_KINDS):
            squares[kind] = 1 / np.sqrt(squares[kind])
        for item in items:
            for kind in range(BAG_KINDS):
                weights[item, kind] *= squares[kind]
    return weights


def _plain_write_lifts(
    offsets: Ints, rows: Ints, weights: Floats, lifts: Floats, out: Floats, column: int
) -> None:
    bags, weights = owners(offsets), weights[:, LIFT_KINDS]
    sums, odds, peaks = np.zeros((SUMMARIES, len(out), LIFTS), dtype=np.float32)
    np.add.at(sums, bags, weights * lifts[rows, :LIFTS])
    np.add.at(odds, bags, weights * lifts[rows, LIFTS:])
    np.maximum.at(peaks, bags, weights * lifts[rows, :LIFTS])
    out[:, column : column + SUMMARIES * LIFTS] = np.hstack([sums, np.log(odds + _FLOOR), peaks])


@kernel(_plain_write_lifts, in_parallel)
def write_lifts(offsets: Ints, rows: Ints, weights: Floats, lifts: Floats, out: Floats, column: int) -> None:
    """For each bag and lift: the weighted sum of its logs, the log of its weighted sum, and their peak.

    Item i has the logs `lifts[rows[i], :LIFTS]`, and after them the lifts themselves.
    """
    for bag in prange(len(out)):
        for lift in range(LIFTS):
            total, odds, peak = np.float32(0), np.float32(_FLOOR), np.float32(0)
            for item in range(offsets[bag], offsets[bag + 1]):
                weight = weights[item, LIFT_KINDS[lift]]
                term = weight * lifts[rows[item], lift]
                total, peak = total + term, max(peak, term)
                odds += weight * lifts[rows[item], LIFTS + lift]
            out[bag, column + lift], out[bag, column + 2 * LIFTS + lift] = total, peak
            out[bag, column + LIFTS + lift] = np.log(odds)
