"""The first actions that go by way of one kind of entity: the subjects themselves, or their partners."""

from collections.abc import Sequence

import numpy as np
import torch

from tkgrl._kernels.routes import SPEEDS
from tkgrl.agents.pathsum.routes import Route
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.reading import Probes, Traces
from tkgrl.core.arrays import Bools, Floats, Ints, owners
from tkgrl.nn.transfers import as_numpy


class ActionTable:
    """A table with a row for each entity of `here`, of which query i has `offsets[i]:offsets[i + 1]`.

    Column 0 takes no route: it `stops` there, or else jumps to any entity at all. The others are each route
    at each speed. `plans` gives the routes' keys, beside the relation that each query follows on them.
    """

    policy: torch.Tensor  # [rows, columns]: set once the logits of all actions are known.

    def __init__(
        self,
        traces: Traces,
        asked: TimedQueries,
        offsets: Ints,
        here: Ints,
        plans: Sequence[tuple[Sequence[str], Ints]],
        stops: bool,
    ) -> None:
        self._traces, self._asked, self._offsets, self._plans = traces, asked, offsets, plans
        self.here, self.query, self._stops = here, owners(offsets), stops
        probes = zip(self._probes(here), self._probes(asked.subject[self.query]), strict=True)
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
        anyone = self._traces.jump_targets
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
