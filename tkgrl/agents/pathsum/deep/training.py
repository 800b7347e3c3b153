"""How the merged walk trains: on the log of the true answer's probability, summed over all of its paths."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.distributed import process_group
from tkgrl._utils.tensors import as_numpy, like, numbers
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.deep.walk import MergedWalk
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.data.columns import OBJECT, RELATION
from tkgrl.data.graph.history import History
from tkgrl.envs.depth import telling_rules
from tkgrl.interfaces.training import Optimisation, Phase, Update

# From some rows of the training facts to their queries, and the other forecast's probability of each answer.
Fallback = Callable[[Ints, np.random.Generator], tuple[TimedQueries, Floats]]

_WEIGHT_DECAY = 0.05
_THINNED_A_BATCH = 200_000  # Facts. A larger graph keeps one dropout for several batches.
_LEAST_REWARD = 1e-30  # Below it, the gradient of the log could overflow.
_RULED_SHARE = 0.5  # Of the training queries, which go to the relations that have a rule, if any has.


def walk_phase(
    walk: MergedWalk, config: PathSumConfig, history: History, facts: Ints, fallback: Fallback
) -> Phase:
    """The phase for the training `facts` [F, 4], inverses included."""
    batches = math.ceil(config.walk_queries / config.walk_batch_size)
    chances = _seed_with_rules(walk, config.hops, history, facts)

    def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
        view, background = history, history.background
        for number, rows in enumerate(np.array_split(_drawn(chances, config.walk_queries, rng), batches)):
            # Otherwise it learns by heart which pairs lack a fact, and those are the ones that are held out.
            if config.fact_dropout and background and not number % (1 + len(facts) // _THINNED_A_BATCH):
                view = history.with_background(background.thinned(config.fact_dropout, rng))
            own = process_group().shard(rows)
            yield _update(walk, view, facts[own], *fallback(own, rng)) if len(own) else Update(None, 0)

    def prepare() -> None:
        walk.trained.fill_(True)

    optimisation = Optimisation(
        walk.parameters(),
        config.walk_learning_rate,
        _WEIGHT_DECAY,
        max_gradient_norm=1.0,
        schedule="linear",
        muon=walk.matrices() if config.muon else (),
    )
    return Phase("walk", config.epochs, batches, run_epoch, optimisation, prepare)


def _seed_with_rules(walk: MergedWalk, hops: int, history: History, facts: Ints) -> Floats:
    """Make `walk` favour the rules that show in `facts`, and return how often to draw each of those.

    A rule of a rare relation takes as many examples to learn as one of a common relation.
    """
    half = history.num_relations
    counts = np.bincount(facts[:, RELATION], minlength=2 * half)
    is_ruled = np.zeros(2 * half, dtype=bool)
    stated = facts[facts[:, RELATION] < half].astype(np.int64)
    for relation, rule, _, _ in telling_rules(history, stated) if history.is_dated else ():
        if len(rule) <= hops:
            walk.favour(relation, rule)
            walk.favour(relation + half, tuple((crossed + half) % (2 * half) for crossed in reversed(rule)))
            is_ruled[[relation, relation + half]] = True
    shares = (1 - _RULED_SHARE) * counts / len(facts) + _RULED_SHARE * is_ruled / max(is_ruled.sum(), 1)
    return (shares / counts.clip(1))[facts[:, RELATION]]


def _drawn(chances: Floats, count: int, rng: np.random.Generator) -> Ints:
    """`count` rows in random order. Each is drawn as often as its share of `chances` says, to within one."""
    order = rng.permutation(len(chances))
    bounds = chances[order].cumsum()
    places = np.searchsorted(bounds, (np.arange(count) + rng.random()) / count * bounds[-1])
    return rng.permutation(order[places])


def _update(walk: MergedWalk, history: History, facts: Ints, asked: TimedQueries, fallback: Floats) -> Update:
    walked = walk(history, asked)
    reward = walked.probability(facts[:, OBJECT], like(walk.features, fallback))
    loss = -reward.clamp(min=_LEAST_REWARD).log().mean()
    with torch.no_grad():
        by_hop = walked.stopped_by_hop()
        by_hop = as_numpy((by_hop / by_hop.sum(dim=1, keepdim=True)).sum(dim=0))
    figures = numbers({"reward": reward.mean(), "log_reward": -loss})
    return Update(loss, len(facts), figures, histograms={"hops": (np.arange(len(by_hop)), by_hop)})
