"""PathSum's last hop: draw one past fact of a key, favouring recent ones, and go to its object.

The chance of each object is a ratio of two traces, so nothing is ever normalised over all entities. A fact
that leads back to the query's subject is never drawn.
"""

import numpy as np

from tkgrl._kernels.routes import SPEEDS, route_scales, spread_mass
from tkgrl._kernels.traces import LANES
from tkgrl.agents.pathsum.traces.reading import Probes, Traces, refined
from tkgrl.core.arrays import Floats, Ints

# Each route is a key, probed with the entity where the walk stands as both s and e.
SUBJECT_ROUTES = ("s q", "s", "q", "new q", "Gs q", "q Ge", "Ge", "Rs q")
PARTNER_ROUTES = ("s", "s q", "q Ge")
LEAD_ROUTES = ("s q",)  # From a partner too, but with the lead of the relation asked as q.


class Route:
    """One route, for each of some walks. `standing` probes where they are, and `back` their subjects."""

    def __init__(self, traces: Traces, key: str, standing: Probes, back: Probes) -> None:
        self._traces, self.key, self.standing = traces, key, standing
        whole = traces.find(key, standing)
        # Counted as of the key's own latest fact, so that the total cannot decay to nothing.
        self._latest = traces.last_step(whole)
        # [rows, SPEEDS]: one over the weight of the facts that can be drawn, or 0 where the route is closed.
        self.scale = route_scales(traces.counts(whole, self._latest), self._weights(back))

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
        spread_mass(
            offsets, scaled, lists, objects.offsets, objects.value, traces.counts(objects.found, latest), out
        )

    def _weights(self, towards: Probes) -> Floats:
        """[rows, LANES]: the weight of the route's facts that have the object of `towards`."""
        found = self._traces.find(refined(self.key, "e"), towards)
        if "Ge" in self.key.split():
            found.entries[towards.field("Ge") != self.standing.field("Ge")] = 0
        return self._traces.counts(found, self._latest)
