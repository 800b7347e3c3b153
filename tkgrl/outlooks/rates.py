"""How soon things happen, from traces alone, and training those rates on what followed earlier origins.

Each rate is a share of the recent facts, times a correction by a small network. It is constant within each of
a few spans of time ahead, so one fit serves every window, and no window gets less than a shorter one.
"""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.traces import COUNTS, LANES
from tkgrl._utils.arrays import Floats, Ints, run_starts, unique_rows
from tkgrl._utils.tensors import as_numpy, take
from tkgrl.agents.pathsum.network import StandardisedLinear
from tkgrl.agents.pathsum.time_scales import TimeScales
from tkgrl.agents.pathsum.traces.keys import usable
from tkgrl.agents.pathsum.traces.reading import Traces, traces_of
from tkgrl.data.attributes import Attributes
from tkgrl.data.columns import OBJECT, RELATION, STEP, SUBJECT, TRIPLE
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.graph.history import History
from tkgrl.interfaces.forecaster import Names
from tkgrl.outlooks.occurrences import Occurrences

_QUERY_KEYS = ("", "s", "q", "s q", "s ~q", "new s", "new s q", "Gs q", "Rs q")
_TRIPLE_KEYS = ("", "s", "q", "e", "s q", "q e", "s e", "s q e", "s ~q e")
_SPANS = 8
_WIDTH = 64
_BATCH = 50_000
_COUNT_LANE, _VOLUME_LANE = 2, 3
_TRUSTED_TRIPLES = 10  # A network that learned from so few counts no more than the plain count.
_LEAST_CYCLES = 4  # Of a day, a week or a year in the training period, for its phase to be an input.
_LOG_BOUND = 12.0

_ORIGINS, _VALID_ORIGINS = 384, 48
_DRAWS, _EVENTS = 192, 24  # At an origin: of what could happen, and of what did in each span.
_UPDATES = (240, 600)  # From small data to large.
_TRAINING_BATCH = (256, 2048)  # Likewise.
_CHECKS = 12
_PRIOR = 0.1  # The precision of a weight, against one distinct triple. Few triples leave only the count.
_LATEST_FACTS = 300_000  # Origins are among these.


class RateInputs(NamedTuple):
    """What a rate is made from, for n triples."""

    inputs: Floats
    relation: Ints  # Its row in the network's table.
    share: Floats  # Of the recent facts. 0 for what cannot be forecast.
    volume: Floats  # Recent facts a step.


class Correction(nn.Module):
    """For each span, the log of what a rate is multiplied by."""

    seen: torch.Tensor  # [2, inputs]: the least and the most in training. Counts grow past them with time.

    def __init__(self, inputs: int, relations: int, spans: int) -> None:
        super().__init__()
        self.relations = nn.Parameter(torch.zeros(relations + 1, _WIDTH))  # The last is for any new one.
        self.traces = StandardisedLinear(inputs, _WIDTH)
        self.hidden = nn.Sequential(nn.ReLU(), nn.Dropout(0.1), nn.Linear(_WIDTH, _WIDTH), nn.ReLU())
        self.out = nn.Linear(_WIDTH, spans)
        nn.init.zeros_(self.out.weight)
        self.register_buffer("seen", torch.zeros(2, inputs))

    def standardise(self, inputs: Floats) -> None:
        self.traces.fit(inputs)
        if len(inputs):
            self.seen.copy_(torch.stack(torch.from_numpy(inputs).aminmax(dim=0)))

    def forward(self, inputs: Floats, relation: Ints) -> torch.Tensor:
        bounded = torch.from_numpy(inputs).clamp(*self.seen)
        hidden = self.hidden(self.traces(bounded) + take(self.relations, relation))
        return self.out(hidden).clamp(-_LOG_BOUND, _LOG_BOUND)


class Rates(nn.Module):
    """Built from the training and validation periods of `data`, and blank until it is trained.

    Attributes:
        edges: The steps ahead at which the spans end, after a 0. The last is as long as validation.
        triples: How many distinct ones the training period has.
    """

    def __init__(self, data: Dataset) -> None:
        super().__init__()
        self.time_scales = TimeScales()
        self._relations = data.num_relations
        self.time_scales.fit(data.train)
        self.triples = len(unique_rows(data.train[:, TRIPLE])[0])
        trained = int(data.train[-1, STEP] + 1 - data.train[0, STEP])
        longest = min(int(data.valid[-1, STEP] + 1 - data.valid[0, STEP]), trained)
        shortest = max(min(self.time_scales.constants[0].item(), longest / 64), longest / 1024, 1)
        self.edges = np.unique([0, *np.geomspace(shortest, longest, _SPANS).round()]).astype(np.int64)
        self._grouped = Attributes.of_entities(data.entities).informative
        self._keys = usable(_QUERY_KEYS, self._grouped), list(_TRIPLE_KEYS)
        step = data.timeline.step_minutes or np.inf
        self._cycles = [
            minutes / step
            for minutes in (1440, 7 * 1440, 365.2425 * 1440)
            if 3 < minutes / step < trained / _LEAST_CYCLES
        ]
        self.of_queries, self.of_triples = (
            Correction(
                LANES * len(keys) + 4 + 4 * len(self._cycles), 2 * data.num_relations, len(self.edges) - 1
            )
            for keys in self._keys
        )

    def traces(self, history: History, names: Names) -> Traces:
        """Those that it reads. There may be more `names` than it was built with."""
        entities = names.entities
        attributes = Attributes.of_entities(entities, 0) if self._grouped else Attributes.none(len(entities))
        return traces_of(history, self.time_scales.scheme(attributes))

    def expected_answers(self, traces: Traces, queries: Ints, origin: int) -> Floats:
        """[Q, edges]: how many distinct answers each `(subject, relation)` should have by each edge."""
        return self._summed(traces, queries[:, [SUBJECT, RELATION, SUBJECT]], origin, False)

    def return_hazard(self, traces: Traces, triples: Ints, origin: int) -> Floats:
        """[n, edges]: the hazard of each triple's occurring again by each edge. 0 if it never has."""
        before = traces.history.present(np.full(len(triples), origin))
        constant = traces.scheme.constants[_COUNT_LANE]
        entries = traces.find(
            "s q e", traces.probes(triples[:, SUBJECT], triples[:, RELATION], triples[:, OBJECT], before)
        )
        lately = traces.counts(entries, before - 1)[:, _COUNT_LANE, None] * -np.expm1(-1 / constant)
        doubt = _TRUSTED_TRIPLES / (_TRUSTED_TRIPLES + self.triples)
        return (1 - doubt) * self._summed(traces, triples, origin, True) + doubt * lately * self.edges

    def read(self, traces: Traces, triples: Ints, origins: Ints, whole: bool) -> RateInputs:
        """For the `whole` of each triple, or else for its subject and relation."""
        before = traces.history.present(origins)
        keys = self._keys[whole]
        probes = traces.probes(triples[:, SUBJECT], triples[:, RELATION], triples[:, OBJECT], before)
        entries = {key: traces.find(key, probes) for key in keys}
        inputs = np.empty(
            (
                len(before),
                self.of_triples.traces.in_features if whole else self.of_queries.traces.in_features,
            ),
            np.float32,
        )
        for number, key in enumerate(keys):
            traces.write(entries[key], before, origins, inputs, number * LANES)
        totals = traces.counts(entries[""], before - 1)[:, :COUNTS].clip(1e-9)

        def share_of(key: str) -> Floats:
            return (traces.counts(entries[key], before - 1)[:, :COUNTS] / totals).mean(axis=1, dtype=float)

        # The totals count each fact from both ends, and a triple is met from one.
        share = 2 * share_of("s q e") if whole else (share_of("s q") + share_of("s") * share_of("q")) / 2
        constant = traces.scheme.constants[_VOLUME_LANE]
        volume = totals[:, _VOLUME_LANE] / (-constant * np.expm1(-before.clip(1) / constant))
        turns = 2 * np.pi * origins[:, None] / np.array([*self._cycles, *np.divide(self._cycles, 2)])
        silences = (
            origins - traces.last_step(entries[key]).clip(0) for key in ("s", "s q e" if whole else "s q")
        )
        sizes = np.log([share + 1e-12, share * volume + 1e-12, *(silence.clip(1) for silence in silences)]).T
        inputs[:, len(keys) * LANES :] = np.hstack([sizes, np.sin(turns), np.cos(turns)])
        inverse, relation = np.divmod(triples[:, RELATION], traces.history.num_relations)
        row = np.where(relation < self._relations, relation + inverse * self._relations, 2 * self._relations)
        return RateInputs(inputs, row, share, volume)

    @torch.no_grad()
    def _summed(self, traces: Traces, triples: Ints, origin: int, whole: bool) -> Floats:
        out = np.zeros((len(triples), len(self.edges)))
        network = self.of_triples if whole else self.of_queries
        for start in range(0, len(triples), _BATCH):
            batch = triples[start : start + _BATCH]
            inputs, relation, share, volume = self.read(traces, batch, np.full(len(batch), origin), whole)
            each = (share * volume)[:, None] * as_numpy(network(inputs, relation).exp()) * np.diff(self.edges)
            out[start : start + _BATCH, 1:] = each.cumsum(axis=1)
        return out


def at_window(by_edge: Floats, edges: Ints, within: Ints | int) -> Floats:
    """[n]: each row after `within` steps: on lines between the `edges`, and in proportion past the last."""
    inside = np.minimum(np.broadcast_to(within, len(by_edge)), edges[-1])
    span = np.searchsorted(edges[1:-1], inside)
    first, second = (by_edge[np.arange(len(by_edge)), span + shift] for shift in (0, 1))
    between = first + (second - first) * (inside - edges[span]) / np.diff(edges)[span]
    return np.minimum(between, second) * np.maximum(within / edges[-1], 1)  # Rounding must not overshoot.


class Examples(NamedTuple):
    """Things that could have happened after earlier origins, and how often they did."""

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
    """A Poisson likelihood, or that of a first occurrence if a thing can happen only `once`.

    It sums a rate over all that could have happened. Since a rate is a share of the recent facts times a
    correction, that sum is the mean correction of things that are drawn by that share.
    """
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
    batch = int(np.clip(triples, *_TRAINING_BATCH))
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
