"""PathSum's actions: stop at an entity, or take a route from it, which draws one of its past facts.

The chance of each object is a ratio of two traces, so nothing is ever normalised over all entities. A fact
that leads back to the query's subject is never drawn.
"""

from collections.abc import Sequence

import numpy as np
import torch

from tkgrl._kernels.routes import SPEEDS, route_scales, spread_mass
from tkgrl._kernels.traces import LANES
from tkgrl._utils.arrays import Bools, Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.objects import object_lists
from tkgrl.agents.pathsum.traces.reading import Probes, Traces, refined

# Each route is a key, probed with the entity where the walk stands as both s and e.
SUBJECT_ROUTES = ("s q", "s", "q", "new q", "Gs q", "q Ge", "Ge", "Rs q")
PARTNER_ROUTES = ("s", "s q", "q Ge")
LEAD_ROUTES = ("s q",)  # From a partner too, but with the lead of the relation asked as q.
_LEAST_LOG_DECAY = -46  # The floor of `Traces.counts`.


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
        scaled = np.zeros((len(mass), LANES), dtype=np.float32)
        for objects, probes, lists in object_lists(traces, self.key, self.standing):
            latest = traces.last_step(traces.find(self.key, probes))
            # A list is counted as of its own latest fact, and a row may see later ones.
            ages = (self._latest - latest[lists]).astype(np.float32)
            decay = np.exp(np.maximum(ages[:, None] * -traces.rates[SPEEDS], _LEAST_LOG_DECAY))
            scaled[:, SPEEDS] = mass * self.scale * decay
            counts = traces.counts(objects.found, np.repeat(latest, np.diff(objects.offsets)))
            spread_mass(offsets, scaled, lists, objects.offsets, objects.value, counts, out)

    def _weights(self, towards: Probes) -> Floats:
        """[rows, LANES]: the weight of the route's facts that have the object of `towards`."""
        entries = self._traces.find(refined(self.key, "e"), towards)
        if "Ge" in self.key.split():
            entries.entries[towards.field("Ge") != self.standing.field("Ge")] = 0
        return self._traces.counts(entries, self._latest)


class ActionTable:
    """A table with a row for each entity of `here`, of which query i has `offsets[i]:offsets[i + 1]`.

    Column 0 takes no route: it `stops` there, or else jumps to any entity at all. The others are each route
    at each speed. `plans` gives the routes' keys, beside the relation that each query follows on them.
    """

    policy: torch.Tensor  # [rows, columns]: set once the logits of all actions are known.

    def __init__(
        self,
        traces: Traces,
        queries: TimedQueries,
        offsets: Ints,
        here: Ints,
        plans: Sequence[tuple[Sequence[str], Ints]],
        stops: bool,
    ) -> None:
        self._traces, self._asked, self._offsets, self._plans = traces, queries, offsets, plans
        self.here = here
        self.query = owners(offsets)
        self._stops = stops
        # For each query, a jump to any entity ends on one of the first so many.
        self.jump_targets: Ints = np.full(len(queries.subject), traces.history.num_entities)
        probes = zip(self._probes(here), self._probes(queries.subject[self.query]), strict=True)
        keys = (key for keys, _ in plans for key in keys)
        self.routes = [Route(traces, key, *pair) for key, pair in zip(keys, probes, strict=True)]

    def open(self) -> Bools:
        """Which actions lead anywhere."""
        return np.column_stack(
            [np.ones(len(self.here), dtype=bool), *(route.scale > 0 for route in self.routes)]
        )

    def chances(self, answers: Ints) -> Floats:
        """The chance that each action ends on its query's answer."""
        targets = answers[self.query]
        table = np.empty((len(targets), 1 + len(self.routes) * len(SPEEDS)), dtype=np.float32)
        anyone = self.jump_targets
        table[:, 0] = self.here == targets if self._stops else np.where(targets < anyone, 1 / anyone, 0)
        by_route = (
            route.chances(probes) for route, probes in zip(self.routes, self._probes(targets), strict=True)
        )
        np.concatenate(list(by_route), axis=1, out=table[:, 1:])
        table[targets == self._asked.subject[self.query], 1:] = 0
        return table

    def spread(self, out: Floats) -> None:
        """Add to `out` [Q, entities] where the routes end. The column of each query's subject is junk."""
        for route, mass in zip(
            self.routes, np.split(as_numpy(self.policy)[:, 1:], len(self.routes), axis=1), strict=True
        ):
            route.spread(mass, self._offsets, out)

    def _probes(self, objects: Ints) -> list[Probes]:
        """For each route, probes from `here` to `objects`."""
        before, probes = self._asked.before[self.query], []
        for keys, relations in self._plans:
            probes += [self._traces.probes(self.here, relations[self.query], objects, before)] * len(keys)
        return probes
