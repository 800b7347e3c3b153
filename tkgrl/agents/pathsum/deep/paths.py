"""The paths of a merged walk to one answer, listed best first."""

import heapq
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from tkgrl._utils.arrays import owners
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.pathsum.deep.walk import Walked
from tkgrl.data.columns import step_of_gap
from tkgrl.interfaces.paths import Hop, Path, Support


class WalkPaths:
    """Of a walk of one query.

    Attributes:
        fallback: The share of the forecast that is left to the other one.
    """

    def __init__(self, walked: Walked) -> None:
        self._walked = walked
        whole = float(walked.stopped_by_hop().sum())
        masses = [as_numpy(level.mass).astype(float) for level in walked.levels]
        self._stopped = [as_numpy(level.stopped).astype(float) / whole for level in walked.levels]
        self._stop_chances = [stopped / mass for stopped, mass in zip(self._stopped, masses, strict=True)]
        self.fallback = float(self._stopped[0][0])

        # For each level: the state of each fact on offer, the chance of crossing it from there, and the
        # probability of the best path to each state.
        self._sources, self._chances, self._best = [], [], [np.ones(1)]
        for crossings, mass, next_mass in zip(walked.crossings, masses, masses[1:], strict=False):
            source, kept = owners(crossings.facts.offsets), crossings.into >= 0
            chance = (as_numpy(crossings.flow_scale) / mass)[source] * as_numpy(crossings.weights)
            best = np.zeros(len(next_mass))
            np.maximum.at(best, crossings.into[kept], (self._best[-1][source] * chance)[kept])
            self._sources.append(source)
            self._chances.append(chance)
            self._best.append(best)

    def beside(self, other: Support, answer: int, limit: int) -> Support:
        """The `limit` likeliest paths to `answer`, and those that the `other` forecast has for it."""
        paths = [*islice(self.to(answer), limit), *(path.scaled(self.fallback) for path in other.paths)]
        return Support(paths, self.total(answer) + self.fallback * other.total)

    def total(self, answer: int) -> float:
        """The summed probability of all paths to `answer`."""
        pairs = zip(self._walked.levels[1:], self._stopped[1:], strict=True)
        return float(sum(stopped[level.entity == answer].sum() for level, stopped in pairs))

    def to(self, answer: int) -> Iterator[Path]:
        """Every path to `answer`, from the likeliest on.

        It searches back from the answer. The best way to finish each part of a path is known, so none is
        followed before its turn.
        """
        waiting: list[tuple[float, int, int, int, float, tuple[Hop, ...]]] = []
        order = count()

        def add(hop: int, state: int, weight: float, hops: tuple[Hop, ...]) -> None:
            heapq.heappush(
                waiting, (-weight * self._best[hop][state], -next(order), hop, state, weight, hops)
            )

        for hop, level in list(enumerate(self._walked.levels))[1:]:
            for state in np.flatnonzero(level.entity == answer).tolist():
                add(hop, state, self._stop_chances[hop][state], ())
        while waiting:
            _, _, hop, state, weight, hops = heapq.heappop(waiting)
            if not hop:
                yield Path(float(weight), hops)
                continue
            for fact in np.flatnonzero(self._walked.crossings[hop - 1].into == state).tolist():
                source = int(self._sources[hop - 1][fact])
                crossed = self._hop(hop - 1, source, fact)
                add(hop - 1, source, weight * self._chances[hop - 1][fact], (crossed, *hops))

    def _hop(self, level: int, source: int, fact: int) -> Hop:
        walked = self._walked
        relation, to, gap = (int(column[fact]) for column in walked.crossings[level].facts[1:])
        step = step_of_gap(int(walked.asked.now[0]), gap)
        return Hop("fact", to, ((int(walked.levels[level].entity[source]), relation, to, step),))
