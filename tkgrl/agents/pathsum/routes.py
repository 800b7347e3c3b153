"""PathSum's last hop: draw one past fact of a key, favouring recent ones, and go to its object.

The chance of each object is a ratio of two traces, so nothing is ever normalised over all entities. A fact
that leads back to the query's subject is never drawn.
"""

import numpy as np
from numba import prange

from tkgrl.arrays import Floats, Ints, kernel
from tkgrl.graph.trace_tables import LANES
from tkgrl.graph.traces import Probes, Traces, refined
from tkgrl.nn.lanes import load, total
from tkgrl.nn.threads import parallel_kernel

# Each route is a key, probed with the entity where the walk stands as both s and e.
SUBJECT_ROUTES = ("s q", "s", "q", "new q", "Gs q", "q Ge", "Ge", "Rs q")
PARTNER_ROUTES = ("s", "s q", "q Ge")
LEAD_ROUTES = ("s q",)  # From a partner too, but with the lead of the relation asked as q.
SPEEDS = np.array([0, 2, 4])  # The time constants under which a route may weigh its facts.

_LEAST_ESCAPE = 0.01  # A route with less of its weight away from the subject is closed.


class Route:
    """One route, for each of some walks. `standing` probes where they are, and `back` their subjects."""

    def __init__(self, traces: Traces, key: str, standing: Probes, back: Probes) -> None:
        self._traces, self.key, self.standing = traces, key, standing
        whole = traces.find(key, standing)
        # Counted as of the key's own latest fact, so that the total cannot decay to nothing.
        self._latest = traces.last_step(whole)
        # [rows, SPEEDS]: one over the weight of the facts that can be drawn, or 0 where the route is closed.
        self.scale = _scales(traces.counts(whole, self._latest), self._weights(back))

    def chances(self, towards: Probes) -> Floats:
        """[rows, SPEEDS]: the chance of ending on each object of `towards`, unless that is the subject."""
        return self._weights(towards)[:, SPEEDS] * self.scale

    def spread(self, mass: Floats, offsets: Ints, out: Floats) -> None:
        """Add `mass` [rows, SPEEDS] to where it ends in `out` [Q, entities]. The subject's column is junk."""
        traces = self._traces
        probes, lists = traces.distinct(self.key, self.standing)
        objects = traces.split(self.key, "e", probes)
        latest = np.repeat(traces.last_step(traces.find(self.key, probes)), np.diff(objects.offsets))
        scaled = np.zeros((len(mass), LANES), dtype=np.float32)
        scaled[:, SPEEDS] = mass * self.scale
        _spread(
            offsets, scaled, lists, objects.offsets, objects.value, traces.counts(objects.found, latest), out
        )

    def _weights(self, towards: Probes) -> Floats:
        """[rows, LANES]: the weight of the route's facts that have the object of `towards`."""
        found = self._traces.find(refined(self.key, "e"), towards)
        if "Ge" in self.key.split():
            found.entries[towards.field("Ge") != self.standing.field("Ge")] = 0
        return self._traces.counts(found, self._latest)


@kernel
def _scales(whole: Floats, back: Floats) -> Floats:
    scales = np.empty((len(whole), len(SPEEDS)), dtype=np.float32)
    for row in range(len(whole)):
        for column in range(len(SPEEDS)):
            lane = SPEEDS[column]
            away = whole[row, lane] - back[row, lane]
            scales[row, column] = 1 / away if away > _LEAST_ESCAPE * whole[row, lane] else 0
    return scales


@parallel_kernel
def _spread(
    offsets: Ints, mass: Floats, lists: Ints, bounds: Ints, objects: Ints, counts: Floats, out: Floats
) -> None:
    for query in prange(len(out)):
        for row in range(offsets[query], offsets[query + 1]):
            carried = load(mass, row, 0, LANES)
            for item in range(np.uint64(bounds[lists[row]]), np.uint64(bounds[lists[row] + 1])):
                out[query, np.uint32(objects[item])] += total(carried * load(counts, item, 0, LANES))
