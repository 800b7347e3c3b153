"""What earlier queries tell of each relation, in place of weights for it.

There are lifts of each relation and of each state for q, and the shares of q, which say which first actions
would have found its answers. All are counted by replaying earlier facts as queries, in periods of growing
length. A query reads only the periods before it.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from tkgrl._kernels.lifts import LIFT_KINDS, LIFTS, SUMMARIES, write_lifts
from tkgrl.agents.pathsum.inputs import Bags
from tkgrl.agents.pathsum.lifts import CountTable, Lifts, sums
from tkgrl.agents.pathsum.states import CELLS
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.core.arrays import Floats, Ints, owners
from tkgrl.data.columns import RELATION, STEP
from tkgrl.nn.transfers import as_numpy

PARTNER_STATISTICS = (SUMMARIES + 1) * LIFTS
_FIRST_PERIOD, _GROWTH = 16, 3  # In facts so far, rounded up to whole steps.
_BATCH = 2048


class Replay(NamedTuple):
    """What became of Q queries, with P partners in all."""

    offsets: Ints
    bags: Bags  # For each partner.
    states: Ints  # [P, LIFTS]
    hits: Floats  # [P, LIFTS]: the chance of finding the answer by what each lift is about.
    shares: Floats  # [Q, actions]


class Statistics(CountTable):
    ends: torch.Tensor  # [periods]: the step after each one's last fact.
    asked: torch.Tensor  # [rows, 2]: a period and q.
    shares: torch.Tensor  # [rows, actions]: summed over its queries.

    def __init__(self, relations: int, actions: int) -> None:
        super().__init__()
        self.relations, self.of_relations, self.of_states = relations, Lifts(), Lifts()
        self.register_buffer("ends", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("asked", torch.zeros(0, 2, dtype=torch.int64))
        self.register_buffer("shares", torch.zeros(0, actions))

    def gather(self, facts: Ints, replay: Callable[[Ints], Replay], most: int) -> None:
        """Count `facts`, which have inverses and are in time order: at `most` so many of each period."""
        self.load_state_dict({name: own[:0] for name, own in self.state_dict().items()})
        parts = {name: [as_numpy(own)] for name, own in self.named_buffers(recurse=False)}
        for period, own in enumerate(_periods(facts)):
            rows = np.linspace(0, len(own) - 1, min(len(own), most)).astype(np.int64)
            sample, shares = own[rows].astype(np.int64), []
            for batch in np.array_split(sample, -(-len(sample) // _BATCH)):
                self._count(period, batch[:, RELATION], replayed := replay(batch))
                shares.append(replayed.shares)
            asked, totals = sums(sample[:, RELATION], np.concatenate(shares))
            parts["ends"].append(own[-1:, STEP].astype(np.int64) + 1)
            parts["asked"].append(np.column_stack([np.full(len(asked), period), asked]))
            parts["shares"].append(totals)
        self.of_relations.merge()
        self.of_states.merge()
        whole = {name: torch.from_numpy(np.concatenate(own)) for name, own in parts.items()}
        self.load_state_dict(whole, strict=False)

    def renumber(self, relation_ids: Callable[[torch.Tensor], torch.Tensor], relations: int) -> None:
        """Make room for more `relations`, of which nothing is known."""
        for ids in (self.of_relations.pairs[:, 1:], self.of_states.pairs[:, 1], self.asked[:, 1]):
            ids.copy_(relation_ids(ids))
        self.relations = relations
        for own in (self, self.of_relations, self.of_states):
            own.forget()

    def of_queries(self, asked: TimedQueries) -> Floats:
        """[Q, 2 * actions + 1]: the logs of the shares, of their ratios to the usual, and of the count."""
        return self.estimates[self._periods_before(asked), asked.relation]

    def write_lifts(
        self, asked: TimedQueries, offsets: Ints, bags: Bags, states: Ints, out: Floats, column: int
    ) -> None:
        """Fill `PARTNER_STATISTICS` columns of `out`, from each partner's bag and `states`."""
        periods, items, owner = self._periods_before(asked), np.diff(bags.offsets[offsets]), owners(offsets)
        rows, lifts = self.of_relations.find(
            periods.repeat(items), asked.relation.repeat(items), bags.relation
        )
        write_lifts(bags.offsets, rows, bags.weights, lifts, out, column)
        rows, lifts = self.of_states.find(periods[:, None], asked.relation[:, None], np.arange(CELLS))
        logs = lifts[rows, :LIFTS].ravel()  # For each query, cell and lift.
        places = (owner[:, None] * CELLS + states) * LIFTS + np.arange(LIFTS)
        out[:, column + SUMMARIES * LIFTS : column + PARTNER_STATISTICS] = logs.take(places)

    def _count(self, period: int, relations: Ints, replayed: Replay) -> None:
        offsets, bags, states, hits, _ = replayed
        asked, partner, weights = (
            relations[owners(offsets)],
            owners(bags.offsets),
            bags.weights[:, LIFT_KINDS],
        )
        self.of_relations.add(
            period, asked[partner], bags.relation, np.hstack([weights, weights * hits[partner]])
        )
        kinds, kind = np.unique(asked, return_inverse=True)
        places = ((kind[:, None] * CELLS + states) * LIFTS + np.arange(LIFTS)).ravel()
        counts = np.hstack(
            [
                np.bincount(places, own, len(kinds) * CELLS * LIFTS).reshape(-1, LIFTS)
                for own in (None, hits[:, 0].repeat(LIFTS))
            ]
        )
        kind, cell = np.divmod(met := np.flatnonzero(counts.any(axis=1)), CELLS)
        self.of_states.add(period, kinds[kind], cell, counts[met].astype(float))

    def _periods_before(self, asked: TimedQueries) -> Ints:
        return np.searchsorted(as_numpy(self.ends), asked.before, side="right")

    @cached_property
    def estimates(self) -> Floats:
        """[periods, relations, 2 * actions + 1], after each number of periods from none."""
        shares = np.zeros((len(self.ends) + 1, self.relations, self.shares.shape[1]))
        period, q = as_numpy(self.asked).T
        shares[period + 1, q] = as_numpy(self.shares)
        shares = shares.cumsum(axis=0)
        usual = shares.sum(axis=1, keepdims=True) + 0.1
        usual, queries = usual / usual.sum(axis=2, keepdims=True), shares.sum(axis=2, keepdims=True)
        own = (shares + 5 * usual) / (queries + 5)
        numbers = [np.log(own * shares.shape[2] + 0.01), np.log(own / usual + 0.05), np.log1p(queries)]
        return np.concatenate(numbers, axis=2, dtype=np.float32)


def _periods(facts: Ints) -> Iterator[Ints]:
    start = 0
    for power in count():
        if start == len(facts):
            return
        last = facts[min(_FIRST_PERIOD * _GROWTH**power, len(facts)) - 1, STEP]
        if (end := int(np.searchsorted(facts[:, STEP], last, side="right"))) > start:
            yield facts[start:end]
            start = end
