"""PathSum's routes and bags of relations: from counts of facts to weights."""

import numpy as np
from numba import prange

from tkgrl._kernels.compiling import kernel
from tkgrl._kernels.lanes import load, total
from tkgrl._kernels.ranges import items_of
from tkgrl._kernels.threads import in_parallel
from tkgrl._kernels.traces import LANES, PLAIN, RECENCY
from tkgrl.core.arrays import Floats, Ints, owners

SPEEDS = np.array([0, 2, 4])  # The time constants under which a route may weigh its facts.
_LEAST_ESCAPE = 0.01  # A route with less of its weight away from the subject is closed.
BAG_KINDS = 4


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
