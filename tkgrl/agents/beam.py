"""Beam search over the walk core, keeping the paths."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from tkgrl.agents.policy import Policy
from tkgrl.arrays import Floats, Ints, keep_largest, kernel
from tkgrl.envs.walk import Actions, Walker, Walks
from tkgrl.nn.indexing import values
from tkgrl.paths import Hop, Path

Pooling = Literal["sum", "best"]


@dataclass(frozen=True)
class Beam:
    """The walks kept after each hop but the last, and every last hop of them, unpruned."""

    walker: Walker
    levels: list[Walks]  # From the start, one for each query, up to before the last hop.
    log_reach: Floats  # The log-probability of each walk of the last level.
    actions: Actions
    policy: Floats  # The probability of each last action, given its walk.

    def entity_weights(self, pooling: Pooling) -> Floats:
        """[queries, entities]: the summed or the best probability of the paths that end at each entity."""
        weights = np.zeros((len(self.levels[0].query), self.walker.history.num_entities), dtype=np.float32)
        ends = (self.actions.offsets, self.actions.entity, self.policy)
        _pool(*ends, self.levels[-1].query, np.exp(self.log_reach), pooling == "sum", weights)
        return weights

    def paths(self, answer: int, limit: int, pooling: Pooling) -> list[Path]:
        """The likeliest paths to `answer`, in a beam of one query.

        Stays are left out, so walks that differ only in when they stayed are one path.
        """
        chosen = np.flatnonzero(self.actions.entity == answer)
        ends = self.walker.step(self.levels[-1], self.actions, chosen)
        weights = np.exp(self.log_reach[ends.parent]) * self.policy[chosen]
        if pooling == "best":
            return (
                [Path(float(weights.max()), self._hops(ends, int(weights.argmax())))] if len(chosen) else []
            )
        merged: dict[tuple[Hop, ...], float] = {}
        for row, weight in enumerate(weights.tolist()):
            hops = self._hops(ends, row)
            merged[hops] = merged.get(hops, 0.0) + weight
        return [
            Path(merged[hops], hops) for hops in sorted(merged, key=merged.__getitem__, reverse=True)[:limit]
        ]

    def _hops(self, walks: Walks, row: int) -> tuple[Hop, ...]:
        hops = []
        for earlier in reversed(self.levels):
            parent, relation, to = (
                int(column[row]) for column in (walks.parent, walks.relation, walks.entity)
            )
            if relation != self.walker.stay:
                edge = (int(earlier.entity[parent]), relation, to, int(walks.now[row] - walks.gap[row]))
                hops.append(Hop("fact", to, (edge,)))
            walks, row = earlier, parent
        return tuple(reversed(hops))


@torch.no_grad()
def beam_search(policy: Policy, walker: Walker, queries: Ints, width: int) -> Beam:
    """Follow the `width` likeliest walks of each of `queries` [Q, 3]."""
    levels, log_reach = [walker.start(queries)], np.zeros(len(queries), dtype=np.float32)
    for _ in range(walker.rules.hops - 1):
        walks = levels[-1]
        actions = walker.actions(walks)
        candidates = np.repeat(log_reach, np.diff(actions.offsets)) + values(policy(walks, actions))
        by_query = actions.offsets[np.searchsorted(walks.query, np.arange(len(queries) + 1))]
        chosen = _largest(by_query, candidates, width)
        levels.append(walker.step(walks, actions, chosen))
        log_reach = candidates[chosen]
    actions = walker.actions(levels[-1])
    return Beam(walker, levels, log_reach, actions, values(policy(levels[-1], actions).exp()))


@kernel
def _largest(offsets: Ints, scores: Floats, width: int) -> Ints:
    """The positions, in order, of the `width` largest scores of each row. Of equals, the first are kept."""
    chosen = np.empty(min(len(scores), width * (len(offsets) - 1)), dtype=np.int64)
    heap = np.empty(width, dtype=np.float32)  # The largest so far, with the least of them on top.
    found = 0
    for row in range(len(offsets) - 1):
        for slot in range(width):
            heap[slot] = -np.inf
        for item in range(offsets[row], offsets[row + 1]):
            if scores[item] > heap[0]:
                keep_largest(heap, scores[item])
        ties = 0
        for slot in range(width):
            ties += heap[slot] == heap[0]
        for item in range(offsets[row], offsets[row + 1]):
            if scores[item] < heap[0]:
                continue
            if not scores[item] > heap[0]:  # Equal, or NaN, which must reach the caller to be reported.
                if ties == 0:
                    continue
                ties -= 1
            chosen[found] = item
            found += 1
    return chosen[:found]


@kernel
def _pool(
    offsets: Ints, entities: Ints, policy: Floats, queries: Ints, reach: Floats, add: bool, weights: Floats
) -> None:
    for walk in range(len(queries)):
        row = weights[queries[walk]]
        for action in range(offsets[walk], offsets[walk + 1]):
            entity, weight = entities[action], reach[walk] * policy[action]
            if add:
                row[entity] += weight
            elif not weight <= row[entity]:
                row[entity] = weight
