"""Training the rates, by the likelihood of what followed some origins in the training period.

That likelihood sums a rate over all that could have happened. Since a rate is a share of the recent facts
times a correction, the sum is the mean correction of things that are drawn by that share.
"""

import copy
from typing import NamedTuple

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints, run_starts
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.outlooks.occurrences import Occurrences
from tkgrl.outlooks.rates import Correction, Rates

_ORIGINS, _VALID_ORIGINS = 384, 48
_DRAWS, _EVENTS = 192, 24  # At an origin: of what could happen, and of what did in each span.
_UPDATES, _CHECKS, _BATCH = (240, 600), 12, (256, 2048)  # From small data to large.
_PRIOR = 0.1  # The precision of a weight, against one distinct triple. Few triples leave only the count.
_LATEST_FACTS = 300_000  # Origins are among these.


class Examples(NamedTuple):
    inputs: Floats
    relation: Ints
    rate: Floats  # [n]: before its correction.
    exposure: Floats  # [n, spans]: the steps in which it did not happen, times how many it stands for.
    events: Floats  # [n, spans]: how many events it stands for.


def train_rates(rates: Rates, traces: Traces, data: Dataset, rng: np.random.Generator) -> None:
    """`traces` end with validation, which chooses when to stop."""
    known = Occurrences(traces.history)
    steps = data.train[:, STEP]
    first = max(steps[len(steps) // 10], steps[-_LATEST_FACTS:][0], steps[0] + 1)
    periods = (
        (min(first, steps[-1]), steps[-1] + 1, _ORIGINS),
        (data.valid[0, STEP], data.valid[-1, STEP] + 1, _VALID_ORIGINS),
    )
    for whole, network in enumerate((rates.of_queries, rates.of_triples)):
        learnt, judged = (
            _examples(rates, traces, known, _origins(start, end, count, rng), end, bool(whole), rng)
            for start, end, count in periods
        )
        _train(network, learnt, judged, bool(whole), rates.triples, rng)


def _origins(start: int, end: int, count: int, rng: np.random.Generator) -> Ints:
    """A step may be drawn more than once, for more of its facts."""
    return rng.integers(start, end, min(count, 4 * (end - start)))


def _examples(
    rates: Rates,
    traces: Traces,
    known: Occurrences,
    origins: Ints,
    end: int,
    whole: bool,
    rng: np.random.Generator,
) -> Examples:
    """For the rate of `whole` triples, or else of queries. Nothing from the step `end` on is looked at."""
    origins, relations = origins[origins > known.facts[0, STEP]], traces.history.num_relations
    bounds = np.minimum(origins[:, None] + rates.edges, end)  # [origins, edges]
    drawn = _recent_facts(known, origins, traces.scheme.constants, rng)
    of_drawn = np.arange(len(origins)).repeat(_DRAWS)

    rows = np.searchsorted(known.facts[:, STEP], bounds)
    sizes = np.diff(rows).ravel()
    taken = np.minimum(sizes, _EVENTS)
    cell = np.arange(len(sizes)).repeat(taken)
    place = np.arange(len(cell)) - (taken.cumsum() - taken)[cell] + rng.random(len(cell))
    happened = known.facts[rows[:, :-1].ravel()[cell] + (place * sizes[cell] / taken[cell]).astype(np.int64)]
    of_event, span = np.divmod(cell, len(rates.edges) - 1)
    events = np.zeros((len(cell), len(rates.edges) - 1))
    is_first = known.last_step(happened, happened[:, STEP]) < origins[of_event]  # In the window, that is.
    events[np.arange(len(cell)), span] = is_first * sizes[cell] / taken[cell]

    if whole:
        ends = np.minimum(bounds[of_drawn], known.next_step(drawn, origins[of_drawn])[:, None])
    else:
        ends, events = bounds[of_drawn], 2 * events
        drawn, happened = (_either_way(facts, relations, rng) for facts in (drawn, happened))
        # Half of a query's share is that of its subject times that of its relation.
        blocks = drawn.reshape(-1, _DRAWS, 4)
        blocks[:, ::2, 1] = np.roll(blocks[:, ::2, 1], 1, axis=1)
    owner = np.concatenate([of_drawn, of_event])
    inputs, relation, share, volume = rates.read(traces, np.vstack([drawn, happened]), origins[owner], whole)
    exposure = np.diff(ends) / (_DRAWS * share[: len(drawn), None].clip(1e-30))
    exposure, events = np.vstack([exposure, 0 * events]), np.vstack([0 * exposure, events])
    kept = (share > 0) & (exposure + events).any(axis=1)
    weights = 1 / (events[kept].sum(axis=0) + 1)  # Each span counts alike.
    parts = (share * volume)[kept], exposure[kept] * weights, events[kept] * weights
    return Examples(inputs[kept], relation[kept], *(part.astype(np.float32) for part in parts))


def _recent_facts(
    known: Occurrences, origins: Ints, constants: tuple[float, ...], rng: np.random.Generator
) -> Ints:
    """`_DRAWS` facts from before each origin, each by its weight under one of the `constants` or none."""
    starts = np.append(run_starts(known.facts[:, STEP]), len(known.facts))
    steps, sizes = known.facts[starts[:-1], STEP], np.diff(starts)
    last = (np.searchsorted(steps, origins) - 1).repeat(_DRAWS)
    lane = rng.integers(len(constants) + 1, size=len(last))
    chosen = np.empty(len(last), dtype=np.int64)
    for number, constant in enumerate((*constants, np.inf)):
        sums = np.logaddexp.accumulate(np.log(sizes) + steps / constant)
        in_lane = lane == number
        chosen[in_lane] = np.searchsorted(sums, sums[last[in_lane]] + np.log1p(-rng.random(in_lane.sum())))
    return known.facts[starts[chosen] + rng.integers(sizes[chosen])]


def _either_way(facts: Ints, relations: int, rng: np.random.Generator) -> Ints:
    return with_inverses(facts, relations)[
        np.arange(len(facts)) + len(facts) * rng.integers(2, size=len(facts))
    ]


def _loss(network: Correction, examples: Examples, rows: Ints | slice, once: bool) -> torch.Tensor:
    """A Poisson likelihood, or that of a first occurrence if a thing can happen only `once`."""
    inputs, relation, *numbers = (part[rows] for part in examples)
    rate, exposure, events = map(torch.from_numpy, numbers)
    rate = (rate[:, None] * network(inputs, relation).exp()).clamp(min=1e-30)
    return (rate * exposure - events * (-(-rate).expm1() if once else rate).log()).sum()


@torch.enable_grad()
def _train(
    network: Correction,
    learnt: Examples,
    judged: Examples,
    once: bool,
    triples: int,
    rng: np.random.Generator,
) -> None:
    """`triples` is the number of distinct ones in the training period."""
    network.standardise(learnt.inputs)
    usual = (learnt.events.sum() + 1e-3) / ((learnt.rate @ learnt.exposure).sum() + 1e-3)
    network.out.bias.data.fill_(np.log(usual))
    between = int(np.clip(triples // 4, *_UPDATES)) // _CHECKS
    batch = int(np.clip(triples, *_BATCH))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 7e-3, total_steps=between * _CHECKS, pct_start=0.1
    )
    weights = [parameter for parameter in network.parameters() if parameter.dim() > 1]
    least, best = np.inf, copy.deepcopy(network.state_dict())
    for update in range(between * _CHECKS if len(learnt.rate) else 0):
        optimiser.zero_grad()
        loss = _loss(network.train(), learnt, rng.integers(len(learnt.rate), size=batch), once)
        prior = (
            _PRIOR * learnt.events.shape[1] / triples * sum(matrix.square().sum() for matrix in weights) / 2
        )
        (loss * len(learnt.rate) / batch + prior).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if not (update + 1) % between:
            with torch.no_grad():
                judgement = _loss(network.eval(), judged, slice(None), once).item()
            if judgement < least:
                least, best = judgement, copy.deepcopy(network.state_dict())
    network.eval().load_state_dict(best)
