"""Beam search over the walk core, keeping the paths."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from tkgrl._kernels import on_device
from tkgrl._kernels.walks import largest, pool_paths
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.tensors import Scores, as_numpy, like, take
from tkgrl.agents.observing import PolicyWithinWrappers
from tkgrl.algorithms.policy import Policy
from tkgrl.data.columns import step_of_gap
from tkgrl.envs.walk import Actions, Walker, Walks
from tkgrl.interfaces.paths import Hop, Path

Pooling = Literal["sum", "best"]

_ACTIONS_A_SEARCH = 1_000_000  # Bounds the memory of one beam search, and keeps it near the cache.
_ACTIONS_A_THREAD = 50_000  # Fewer are not worth waking one for.


@dataclass(frozen=True)
class Beam:
    """The walks kept after each hop but the last, and every last hop of them, unpruned."""

    walker: Walker
    levels: list[Walks]  # From the start, one for each query, up to before the last hop.
    log_reach: Floats  # The log-probability of each walk of the last level.
    actions: Actions
    policy: Scores  # The probability of each last action, given its walk.
    log_policies: list[torch.Tensor]  # Of all actions of each hop.
    taken: list[Ints]  # For each level after the start, the actions that led to its walks.
    may_be_masked: bool

    def log_probabilities(self, chosen: Ints) -> torch.Tensor:
        """Of the whole paths that end with the last actions `chosen`, with their gradient."""
        total = take(self.log_policies[-1], chosen)
        rows: Ints = np.searchsorted(self.actions.offsets, chosen, side="right") - 1
        for hop in reversed(range(len(self.taken))):
            total = total + take(self.log_policies[hop], self.taken[hop][rows])
            rows = self.levels[hop + 1].parent[rows]
        return total

    def possible(self, chosen: Ints) -> Ints:
        """Those of the last actions `chosen` whose path takes no action that a wrapper has masked."""
        if not self.may_be_masked:  # So that nothing is read back from the device.
            return chosen
        walks = np.searchsorted(self.actions.offsets, chosen, side="right") - 1
        return chosen[
            self.log_reach[walks] + as_numpy(take(self.log_policies[-1].detach(), chosen)) != -np.inf
        ]

    def entity_weights(self, pooling: Pooling) -> torch.Tensor:
        """[queries, entities]: the summed or the best probability of the paths that end at each entity."""
        shape = len(self.levels[0].query), self.walker.history.num_entities
        offsets, entities, queries = self.actions.offsets, self.actions.entity, self.levels[-1].query
        reach, add = np.exp(self.log_reach), pooling == "sum"
        if isinstance(self.policy, torch.Tensor):
            pooled = self.policy.new_zeros(shape)
            on_device.pool_paths(offsets, entities, self.policy, queries, reach, add, pooled)
            return pooled
        weights = np.zeros(shape, dtype=np.float32)
        pool_paths(offsets, entities, self.policy, queries, reach, add, weights)
        return torch.from_numpy(weights)

    def paths(self, answer: int, limit: int | None, pooling: Pooling) -> list[Path]:
        """The `limit` likeliest paths to `answer`, or all, in a beam of one query.

        Stays are left out, so walks that differ only in when they stayed are one path.
        """
        chosen = self.possible(np.flatnonzero(self.actions.entity == answer))
        ends = self.walker.step(self.levels[-1], self.actions, chosen)
        weights = np.exp(self.log_reach[ends.parent]) * as_numpy(self.policy)[chosen]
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
                step = step_of_gap(int(walks.now[row]), int(walks.gap[row]))
                edge = (int(earlier.entity[parent]), relation, to, step)
                hops.append(Hop("fact", to, (edge,)))
            walks, row = earlier, parent
        return tuple(reversed(hops))


def search_parts(queries: Ints, walker: Walker, width: int, threads: int = 1) -> list[Ints]:
    """`queries` in parts that are small enough to search at once, and as many for each of `threads`."""
    rules = walker.rules
    actions = len(queries) * (rules.most_actions + (rules.hops - 1) * width * rules.max_actions)
    actions *= walker.slots_an_episode // rules.most_actions  # For any features.
    threads = min(threads, math.ceil(actions / _ACTIONS_A_THREAD))
    return np.array_split(
        queries, min(len(queries), threads * math.ceil(actions / threads / _ACTIONS_A_SEARCH))
    )


def beam_search(
    policy: Policy,
    walker: Walker,
    queries: Ints,
    width: int,
    greedy_share: float = 1.0,
    rng: np.random.Generator | None = None,
    stays_on_device: bool = False,
) -> Beam:
    """Follow `width` walks of each of `queries` [Q, 3], as `randomised_top` chooses them.

    The beam's `policy` is an array, unless it `stays_on_device` and that is not the CPU.
    """
    levels = [walker.start(queries)]
    log_reach = np.zeros(len(queries), dtype=np.float32)
    actions = walker.actions(levels[-1])
    log_policies = [policy(levels[-1], actions)]
    taken = list[Ints]()
    for _ in range(walker.rules.hops - 1):
        reach = np.repeat(log_reach, np.diff(actions.offsets))
        latest = log_policies[-1].detach()
        if latest.is_cpu or rng is not None:
            candidates = reach + as_numpy(latest)
            taken.append(randomised_top(actions.offsets, levels[-1], candidates, width, greedy_share, rng))
            log_reach = candidates[taken[-1]]
        else:
            paths = like(latest, reach) + latest
            taken.append(on_device.largest(_by_query(actions.offsets, levels[-1]), paths, width))
            log_reach = as_numpy(take(paths, taken[-1]))
        levels.append(walker.step(levels[-1], actions, taken[-1]))
        actions = walker.actions(levels[-1])
        log_policies.append(policy(levels[-1], actions))
    last = log_policies[-1].detach().exp()
    chances = last if stays_on_device and not last.is_cpu else as_numpy(last)
    return Beam(
        walker,
        levels,
        log_reach,
        actions,
        chances,
        log_policies,
        taken,
        isinstance(policy, PolicyWithinWrappers),
    )


def randomised_top(
    offsets: Ints,
    walks: Walks,
    scores: Floats,
    width: int,
    greedy_share: float,
    rng: np.random.Generator | None,
) -> Ints:
    """The positions, in order, of `width` of each query's `scores`, of which walk i has `offsets[i:i + 2]`.

    Without `rng` they are the largest. With it, each place goes to the largest left with the chance
    `greedy_share`, and otherwise to any that is left. After the first hop, only each walk's best `width` are.
    """
    by_query = _by_query(offsets, walks)
    widths = np.full(len(by_query) - 1, width)
    if rng is None:
        return largest(by_query, scores, widths)
    pool: Ints = np.arange(len(scores))
    if walks.hop[0]:
        pool = largest(offsets, scores, np.full(len(offsets) - 1, width))
    by_query = np.searchsorted(pool, by_query)
    lots = rng.random(len(pool), dtype=np.float32)
    lots[largest(by_query, scores[pool], rng.binomial(widths, greedy_share))] = 1
    return pool[largest(by_query, lots, widths)]


def _by_query(offsets: Ints, walks: Walks) -> Ints:
    """The offsets of each query's actions, from those of each of `walks`."""
    return offsets[np.searchsorted(walks.query, np.arange(walks.query[-1] + 2))]
