"""What earlier queries tell of each relation, in place of weights for it.

There are lifts of each relation and of each state for q, and the shares of q, which say which first actions
would have found its answers. All are counted by replaying earlier facts as queries, in periods of growing
length. A query reads only the periods before it.

A state is a partner's traces in coarse cells, by which the statistics learn how time works in a dataset. In
one, what happened lately happens again. In another, a team is the least likely to meet its last opponent.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.routes import LIFT_KINDS, LIFTS, SUMMARIES, write_lifts
from tkgrl._kernels.traces import LANES, LAST_GAP, PLAIN, RECENCY, hash_table, look_up
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy, group_sums
from tkgrl._utils.workers import made_ahead
from tkgrl.agents.pathsum.inputs import ENTITY_KEYS, Bags
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.data.columns import RELATION, STEP

# Where each lane of a trace is cut. Counts are logs, and no cut is at that of a whole number.
_FAST = np.array([0.05, 0.3, 0.7, 1.15, 1.35, 2.2])
_COUNT = np.log2(1 + np.array([0.5, 1.5, 2.5, 4.5, 9.5, 30.5]))
_BUSY = np.log2(1 + np.array([0.5, 1.5, 4.5, 15.5, 60.5, 300.5]))
_LATELY = np.array([0.001, 0.11, 0.21, 0.37, 0.62, 0.93])
_GAP = 4 * _LATELY
_SIDE = len(_FAST) + 1
CELLS = _SIDE**2
# For each lift, two keys, with a lane of each and its cuts.
_STATES = (
    (("s q e", RECENCY, _LATELY), ("s q e", PLAIN, _COUNT)),
    (("s q e", 0, _FAST), ("s q e", 3, _COUNT)),
    (("s q e", RECENCY, _LATELY), ("s q e", LAST_GAP, _GAP)),
    (("s e", RECENCY, _LATELY), ("s e", PLAIN, _COUNT)),
    (("s e", 0, _FAST), ("s e", 2, _COUNT)),
    (("s q e", RECENCY, _LATELY), ("s ~q e", RECENCY, _LATELY)),
    (("s e", RECENCY, _LATELY), ("e", RECENCY, _LATELY)),
    (("s q e", RECENCY, _LATELY), ("q e", 2, _BUSY)),
)
STATE_KEYS = sorted({key for pair in _STATES for key, _, _ in pair})

_MARKS = 2**20  # More than there can be, so that a pair (q, r) is one number.

PARTNER_STATISTICS = (SUMMARIES + 1) * LIFTS
_FIRST_PERIOD, _GROWTH = 16, 3  # In facts so far, rounded up to whole steps.
_BATCH = 512  # Queries. Where partners have many relations each, more take much memory.


def states(rows: Floats, keys: tuple[str, ...] | list[str] = ENTITY_KEYS) -> Ints:
    """[P, LIFTS]: the cells of the `rows`, which start with the traces of `keys`."""
    cells: dict[tuple[str, int], Ints] = {}
    for key, lane, cuts in (part for pair in _STATES for part in pair):
        if (key, lane) not in cells:
            column = np.ascontiguousarray(rows[:, keys.index(key) * LANES + lane])
            cells[key, lane] = (column > cuts.astype(np.float32)[:, None]).sum(axis=0, dtype=np.int8)
    return np.column_stack([cells[first[:2]] * _SIDE + cells[second[:2]] for first, second in _STATES])


class CountTable(nn.Module):
    """Its buffers have as many rows as the data calls for, and `estimates` are derived from them."""

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any, **named: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (saved := state_dict.get(prefix + name)) is not None:
                setattr(self, name, buffer.new_empty(len(saved), *buffer.shape[1:]))
        self.forget()
        super()._load_from_state_dict(state_dict, prefix, *more, **named)

    def forget(self) -> None:
        vars(self).pop("estimates", None)


class Lifts(CountTable):
    """How much likelier a partner is to be, or to lead to, the answer to q if it has some mark r.

    A mark is a relation of the pair's history, or a state of its traces. There are `LIFTS` lifts side by
    side, and each is counted by period.
    """

    pairs: torch.Tensor  # [rows, 3]: a period, q and r.
    counts: torch.Tensor  # [rows, 2 * LIFTS]: how often such a partner was on offer, then its hits.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("pairs", torch.zeros(0, 3, dtype=torch.int64))
        self.register_buffer("counts", torch.zeros(0, 2 * LIFTS))

    def add(self, period: int, q: Ints, r: Ints, counts: Floats) -> None:
        codes, totals = sums(q * _MARKS + r, counts)
        pairs = np.column_stack([np.full(len(codes), period), *np.divmod(codes, _MARKS)])
        self.pairs = torch.cat([self.pairs, torch.from_numpy(pairs).to(self.pairs)])
        self.counts = torch.cat([self.counts, torch.from_numpy(totals).to(self.counts)])
        self.forget()

    def merge(self) -> None:
        """Add up the rows of each period and pair."""
        period, q, r = as_numpy(self.pairs).T
        codes, totals = sums((period * _MARKS + q) * _MARKS + r, as_numpy(self.counts))
        pairs = np.column_stack([*np.divmod(codes // _MARKS, _MARKS), codes % _MARKS])
        self.load_state_dict({"pairs": torch.from_numpy(pairs), "counts": torch.from_numpy(totals)})

    def find(self, periods: Ints, q: Ints, r: Ints) -> tuple[Ints, Floats]:
        """After so many `periods`, each pair's row in a table of the logs of its lifts, then the lifts."""
        estimates = self.estimates
        periods = np.minimum(periods, len(estimates.lifts) - 1)
        estimates.work_out(np.flatnonzero(np.bincount(periods.ravel())))
        sought, size = q * _MARKS + r, estimates.lifts.shape[1]
        rows = look_up(estimates.slots, sought.ravel()).reshape(sought.shape) - 1
        rows = np.where(rows >= 0, rows, np.minimum(estimates.met + r, size - 1))
        return rows + periods * size, estimates.lifts.reshape(-1, 2 * LIFTS)

    @cached_property
    def estimates(self) -> "_LiftEstimates":
        return _LiftEstimates(as_numpy(self.pairs), as_numpy(self.counts))


class _LiftEstimates:
    """The lifts after each number of periods. A forecast needs one, so each waits until it is wanted.

    Attributes:
        met: How many pairs were met.
        slots: A hash table that numbers those, from 1.
        lifts: [periods, the pairs and then each r for any other q, the logs and then the lifts].
    """

    def __init__(self, pairs: Ints, counts: Floats) -> None:
        self._period, q, r = pairs.T
        codes, rows = np.unique(np.append(q * _MARKS + r, 0), return_inverse=True)  # Never none.
        self._pairs, self._rows, self._counts = np.divmod(codes, _MARKS), rows[:-1], counts
        self.met, self.slots = len(codes), hash_table(codes, np.arange(1, len(codes) + 1))
        shape = self._period.max(initial=-1) + 2, self.met + self._pairs[1].max() + 2, 2 * LIFTS
        self.lifts = np.empty(shape, dtype=np.float32)
        self._is_ready = np.zeros(len(self.lifts), dtype=bool)

    def work_out(self, periods: Ints) -> None:
        """Threads that come at once write the same numbers."""
        for number in periods[~self._is_ready[periods]].tolist():
            earlier = self._period < number
            counts = _totals(self._rows[earlier], self._counts[earlier].astype(float), self.met)
            logs = _log_lifts(*self._pairs, counts)
            self.lifts[number] = np.hstack([logs, np.exp(logs)])
            self._is_ready[number] = True


def sums(codes: Ints, rows: Floats) -> tuple[Ints, Floats]:
    """Each distinct code, and the sum of its `rows`."""
    distinct, groups = np.unique(codes, return_inverse=True)
    return distinct, _totals(groups, rows, len(distinct))


def _totals(groups: Ints, rows: Floats, size: int) -> Floats:
    return as_numpy(group_sums(torch.from_numpy(np.ascontiguousarray(rows)), groups, size))


def _log_lifts(q: Ints, r: Ints, counts: Floats) -> Floats:
    """The pairs', shrunk towards that of their r for any q; then the latter for each r and one more."""
    offers, hits = np.split(counts, 2, axis=1)
    queries, marks = q.max() + 1, r.max() + 2
    overall = (hits.sum(axis=0) + 0.5) / (offers.sum(axis=0) + 5)
    of_query = (_totals(q, hits, queries) + 3) / (_totals(q, offers, queries) + 3 / overall)
    expected = offers * of_query[q]
    general = (_totals(r, hits, marks) + 3) / (_totals(r, expected, marks) + 3)
    return np.log(np.vstack([(hits + 2) / (expected * general[r] + 2) * general[r], general]))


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
        self.relations = relations
        self.of_relations = Lifts()
        self.of_states = Lifts()
        self.register_buffer("ends", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("asked", torch.zeros(0, 2, dtype=torch.int64))
        self.register_buffer("shares", torch.zeros(0, actions))

    def gather(self, facts: Ints, replay: Callable[[Ints], Replay], most: int) -> None:
        """Count `facts`, which have inverses and are in time order: at `most` so many of each period."""
        self.load_state_dict({name: buffer[:0] for name, buffer in self.state_dict().items()})
        parts = {name: [as_numpy(buffer)] for name, buffer in self.named_buffers(recurse=False)}
        for period, period_facts in enumerate(_periods(facts)):
            rows = np.linspace(0, len(period_facts) - 1, min(len(period_facts), most)).astype(np.int64)
            sample, shares = period_facts[rows].astype(np.int64), []
            batches = np.array_split(sample, -(-len(sample) // _BATCH))
            threads = torch.get_num_threads() if len(batches) > 1 else 1
            for replayed, batch in zip(made_ahead(replay, batches, threads), batches, strict=True):
                self._count(period, batch[:, RELATION], replayed)
                shares.append(replayed.shares)
            relations, totals = sums(sample[:, RELATION], np.concatenate(shares))
            parts["ends"].append(period_facts[-1:, STEP].astype(np.int64) + 1)
            parts["asked"].append(np.column_stack([np.full(len(relations), period), relations]))
            parts["shares"].append(totals)
        self.of_relations.merge()
        self.of_states.merge()
        whole = {name: torch.from_numpy(np.concatenate(arrays)) for name, arrays in parts.items()}
        self.load_state_dict(whole, strict=False)

    def renumber(self, relation_ids: Callable[[torch.Tensor], torch.Tensor], relations: int) -> None:
        """Make room for more `relations`, of which nothing is known."""
        for ids in (self.of_relations.pairs[:, 1:], self.of_states.pairs[:, 1], self.asked[:, 1]):
            ids.copy_(relation_ids(ids))
        self.relations = relations
        for table in (self, self.of_relations, self.of_states):
            table.forget()

    def of_queries(self, queries: TimedQueries) -> Floats:
        """[Q, 2 * actions + 1]: the logs of the shares, of their ratios to the usual, and of the count."""
        return self.estimates[self._periods_before(queries), queries.relation]

    def write_lifts(
        self, queries: TimedQueries, offsets: Ints, bags: Bags, states: Ints, out: Floats, column: int
    ) -> None:
        """Fill `PARTNER_STATISTICS` columns of `out`, from each partner's bag and `states`."""
        periods = self._periods_before(queries)
        items = np.diff(bags.offsets[offsets])
        owner = owners(offsets)
        rows, lifts = self.of_relations.find(
            periods.repeat(items), queries.relation.repeat(items), bags.relation
        )
        write_lifts(bags.offsets, rows, bags.weights, lifts, out, column)
        rows, lifts = self.of_states.find(periods[:, None], queries.relation[:, None], np.arange(CELLS))
        logs = lifts[rows, :LIFTS].ravel()  # For each query, cell and lift.
        places = (owner[:, None] * CELLS + states) * LIFTS + np.arange(LIFTS)
        out[:, column + SUMMARIES * LIFTS : column + PARTNER_STATISTICS] = logs.take(places)

    def _count(self, period: int, relations: Ints, replayed: Replay) -> None:
        offsets, bags, states, hits, _ = replayed
        partner_relations = relations[owners(offsets)]
        partner = owners(bags.offsets)
        weights = bags.weights[:, LIFT_KINDS]
        self.of_relations.add(
            period, partner_relations[partner], bags.relation, np.hstack([weights, weights * hits[partner]])
        )
        kinds, kind = np.unique(partner_relations, return_inverse=True)
        places = ((kind[:, None] * CELLS + states) * LIFTS + np.arange(LIFTS)).ravel()
        counts = np.hstack(
            [
                np.bincount(places, weights, len(kinds) * CELLS * LIFTS).reshape(-1, LIFTS)
                for weights in (None, hits[:, 0].repeat(LIFTS))
            ]
        )
        kind, cell = np.divmod(met := np.flatnonzero(counts.any(axis=1)), CELLS)
        self.of_states.add(period, kinds[kind], cell, counts[met].astype(float))

    def _periods_before(self, queries: TimedQueries) -> Ints:
        return np.searchsorted(as_numpy(self.ends), queries.before, side="right")

    @cached_property
    def estimates(self) -> Floats:
        """[periods, relations, 2 * actions + 1], after each number of periods from none."""
        shares = np.zeros((len(self.ends) + 1, self.relations, self.shares.shape[1]))
        period, q = as_numpy(self.asked).T
        shares[period + 1, q] = as_numpy(self.shares)
        shares = shares.cumsum(axis=0)
        usual = shares.sum(axis=1, keepdims=True) + 0.1
        usual = usual / usual.sum(axis=2, keepdims=True)
        queries = shares.sum(axis=2, keepdims=True)
        smoothed = (shares + 5 * usual) / (queries + 5)
        numbers = [
            np.log(smoothed * shares.shape[2] + 0.01),
            np.log(smoothed / usual + 0.05),
            np.log1p(queries),
        ]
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
