"""The merged walk, summed exactly.

After each hop, all walks of a query that stand on one entity become one state, which has their summed
probability. There the policy gives one softmax over stopping, giving up, and the entity's facts. Only the
likeliest states go on, so each hop costs about the same. A walk that gives up, or is not among those, starts
again: the forecast is where the walks stop, given that they do.

To stop at the subject, before any hop, is to fall back on another forecast.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.merged_layers import Offers, arrivals, fact_weights, split_by_query
from tkgrl._kernels.merged_states import describe_offers, merge_walks
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy, group_sums, like, take
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.deep.network import HopLayer, context_features
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.data.graph.history import History, Windows
from tkgrl.envs.candidates import States, by_relation
from tkgrl.envs.chains import Rule

FIRST_HOP_FACTOR = 8  # The subject is one state, so it can be offered so many times more facts.
_NARROW = 16


class _Arrived(NamedTuple):
    """The states that a hop has just led to. Those of query i are `offsets[i]:offsets[i + 1]`."""

    offsets: Ints
    entity: Ints
    mass: torch.Tensor  # The probability of reaching each.
    ways_in: Ints  # The facts by which walks came.
    mean_message: torch.Tensor  # [states, width], weighted by their flow.
    summed_message: torch.Tensor  # [states, width], over the root of their number.


class Level(NamedTuple):
    """The states after some hops. Those of query i are `offsets[i]:offsets[i + 1]`."""

    offsets: Ints
    entity: Ints
    mass: torch.Tensor  # The probability of reaching each.
    stopped: torch.Tensor  # The part of that which stops there.


class Crossings(NamedTuple):
    """The facts on offer at the states of one level."""

    facts: Windows
    flow_scale: torch.Tensor  # For each state. The probability of crossing a fact is this times its weight.
    weights: torch.Tensor
    into: Ints  # The state of the next level that each leads to, or -1.


@dataclass(frozen=True)
class Walked:
    """All walks of some queries. `crossings[k]` lead from `levels[k]` to the next."""

    asked: TimedQueries
    levels: list[Level]
    crossings: list[Crossings]

    def stopped_by_hop(self) -> torch.Tensor:
        """[Q, hops + 1]: the probability of stopping after each number of hops, before any new start."""
        count = len(self.asked.subject)
        return torch.stack([group_sums(at.stopped, owners(at.offsets), count) for at in self.levels], dim=1)

    def probability(self, answers: Ints, fallback: torch.Tensor) -> torch.Tensor:
        """[Q]: that of each query's answer, to which the other forecast gives `fallback`."""
        hits = self.levels[0].stopped * fallback
        for level in self.levels[1:]:
            query = owners(level.offsets)
            rows = np.flatnonzero(level.entity == answers[query])
            hits = hits + group_sums(take(level.stopped, rows), query[rows], len(answers))
        return hits / self.stopped_by_hop().sum(dim=1)

    def distribution(self, fallback: Floats) -> Floats:
        """[Q, entities]: `probability` for every entity. It is written over `fallback`."""
        whole = as_numpy(self.stopped_by_hop().sum(dim=1))
        fallback *= (as_numpy(self.levels[0].stopped) / whole)[:, None]
        for level in self.levels[1:]:
            query = owners(level.offsets)
            fallback[query, level.entity] += as_numpy(level.stopped) / whole[query]
        return fallback


class MergedWalk(nn.Module):
    """It is part of the forecast only once it is `trained`."""

    trained: torch.Tensor
    features: torch.Tensor

    def __init__(self, config: PathSumConfig, num_relations: int) -> None:
        super().__init__()
        self._config = config
        self.register_buffer("trained", torch.zeros((), dtype=torch.bool))
        self.register_buffer("features", context_features(), persistent=False)
        self.layers = nn.ModuleList(
            HopLayer(num_relations, config.walk_width, self.features.shape[1]) for _ in range(config.hops + 1)
        )

    def matrices(self) -> list[nn.Parameter]:
        """The weights of the layers that are not narrow."""
        weights = (part.get_parameter("weight") for part in self.modules() if isinstance(part, nn.Linear))
        return [weight for weight in weights if min(weight.shape) >= _NARROW]

    def favour(self, relation: int, rule: Rule) -> None:
        """Start out likely to follow `rule` for a query of `relation`. Chance seldom finds a long one."""
        for layer, crossed in zip(self.layers, rule, strict=False):
            cast(HopLayer, layer).favour(relation, crossed, self.features)

    def forward(self, history: History, asked: TimedQueries) -> Walked:
        count, walked = len(asked.subject), Walked(asked, [], [])
        no_message = self.features.new_zeros(count, self._config.walk_width)
        ones = self.features.new_ones(count), np.ones(count, dtype=np.int64)
        at = _Arrived(np.arange(count + 1), asked.subject, *ones, no_message, no_message)
        earlier: list[tuple[Ints, torch.Tensor]] = []  # The keys and the vectors of each level.
        for hop, layer in enumerate(cast(list[HopLayer], self.layers)):
            query, tables = owners(at.offsets), layer.tables(self.features)
            facts, offers = self._offered(history, asked, at, hop)
            keys = query * history.num_entities + at.entity
            numbers = like(at.mass, np.log1p(np.column_stack([at.ways_in, np.diff(facts.offsets)])))
            inputs = [
                at.mean_message,
                at.summed_message,
                _remembered(earlier[-2:], keys, at.mean_message),
                numbers,
            ]
            vectors, stop = layer(inputs, tables, offers, asked.relation, at.offsets)
            earlier.append((keys, vectors))
            if hop == self._config.hops:
                walked.levels.append(Level(at.offsets, at.entity, at.mass, at.mass * stop / (1 + stop)))
                break

            weights, onward = fact_weights(layer.wishes(vectors, asked.relation[query]), *tables.key, offers)
            scale = at.mass / (1 + stop + onward)  # Giving up has the weight 1.
            walked.levels.append(Level(at.offsets, at.entity, at.mass, scale * stop))

            into, offsets = np.empty_like(facts.entity), np.zeros_like(at.offsets)
            flows = facts.offsets, facts.entity, as_numpy(scale), as_numpy(weights)
            sizes = history.num_entities, self._config.states
            entity = merge_walks(at.offsets, *flows, asked.subject, *sizes, into, offsets)
            walked.crossings.append(Crossings(facts, scale, weights, into))

            mass, by_flow, summed = arrivals(
                vectors, scale, weights, *tables.message, offers, into, len(entity)
            )
            ways_in = np.bincount(into + 1, minlength=len(entity) + 1)[1:]
            damping = like(summed, ways_in**-0.5)[:, None]
            at = _Arrived(offsets, entity, mass, ways_in, by_flow / mass[:, None], summed * damping)
        return walked

    def _offered(
        self, history: History, asked: TimedQueries, at: _Arrived, hop: int
    ) -> tuple[Windows, Offers]:
        """The facts that the states may cross, and what the network reads of those."""
        of, rows = asked.take(owners(at.offsets)), len(at.entity)
        limit = np.full(rows, self._config.state_facts * (1 if hop else FIRST_HOP_FACTOR))
        yes = np.ones(rows, dtype=bool)
        facts = by_relation(
            history, States(at.entity, of.now, limit, of.now - of.before + 1, None, yes, ~yes)
        )
        context, prior = np.empty_like(facts.relation), np.empty(len(facts.relation), dtype=np.float32)
        describe_offers(facts.offsets, facts.relation, facts.gap, 2 * history.num_relations, context, prior)
        return facts, Offers(facts.offsets, facts.relation, context, prior, split_by_query(at.offsets))


def _remembered(earlier: list[tuple[Ints, torch.Tensor]], keys: Ints, blank: torch.Tensor) -> torch.Tensor:
    """For each of `keys`, the latest of the `earlier` vectors that has that key, or zeros."""
    if not earlier:
        return blank
    known = np.concatenate([[-1], *(level_keys for level_keys, _ in earlier)])
    order = np.argsort(known, kind="stable")
    rows = order[np.searchsorted(known[order], keys, side="right") - 1]
    vectors = torch.cat(
        [blank.new_zeros(1, blank.shape[1]), *(level_vectors for _, level_vectors in earlier)]
    )
    return take(vectors, rows * (known[rows] == keys))
