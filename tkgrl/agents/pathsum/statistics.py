"""What earlier queries tell of each relation, in place of weights for it.

The lift of r for q is how much likelier a partner is to be, or to lead to, the answer to q if the pair has a
fact with r. The shares of q say which first actions would have found its answers. Both are counted by
replaying earlier facts as queries, in periods of growing length. A query reads only the periods before it.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.lifts import LIFT_KINDS, LIFTS, write_lifts
from tkgrl.agents.pathsum.inputs import Bags
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.core.arrays import Floats, Ints, owners
from tkgrl.nn.indexing import values

_FIRST_PERIOD, _GROWTH = 128, 3  # In facts so far, rounded up to whole steps.
_BATCH = 2048


class Replay(NamedTuple):
    """What became of Q queries, with P partners in all."""

    offsets: Ints
    bags: Bags  # For each partner.
    hits: Floats  # [P, LIFTS]: the chance of finding the answer by what each lift is about.
    shares: Floats  # [Q, actions]


class _Estimates(NamedTuple):
    """After each number of periods, from none."""

    codes: Ints  # The sorted pairs (q, r) that were met.
    lifts: (
        Floats  # [periods, pairs and then every r for any other q, 2 * LIFTS], as `write_lifts` takes them.
    )
    queries: Floats  # [periods, relations, 2 * actions + 1]


class Statistics(nn.Module):
    """Its buffers are raw counts, whose number depends on the data."""

    ends: torch.Tensor  # [periods]: the step after each one's last fact.
    pairs: torch.Tensor  # [rows, 3]: a period, q and r.
    counts: torch.Tensor  # [rows, 2 * LIFTS]: how often such a partner was on offer, then its hits.
    asked: torch.Tensor  # [rows, 2]: a period and q.
    shares: torch.Tensor  # [rows, actions]: summed over its queries.

    def __init__(self, relations: int, actions: int) -> None:
        super().__init__()
        self.relations = relations
        self.register_buffer("ends", torch.zeros(0, dtype=torch.int64))
        for name, width in (("pairs", 3), ("asked", 2)):
            self.register_buffer(name, torch.zeros(0, width, dtype=torch.int64))
        for name, width in (("counts", 2 * LIFTS), ("shares", actions)):
            self.register_buffer(name, torch.zeros(0, width))

    def gather(self, facts: Ints, replay: Callable[[Ints], Replay], most: int) -> None:
        """Count `facts`, which have inverses and are in time order: at `most` so many of each period."""
        parts: dict[str, list[np.ndarray]] = {name: [values(own[:0])] for name, own in self.named_buffers()}
        for period, own in enumerate(_periods(facts)):
            sample = own[np.linspace(0, len(own) - 1, min(len(own), most)).astype(np.int64)]
            codes, counts, shares = [], [], []
            for batch in np.array_split(sample, -(-len(sample) // _BATCH)):
                offsets, bags, hits, taken = replay(batch)
                partner, weights = owners(bags.offsets), bags.weights[:, LIFT_KINDS]
                met = batch[owners(offsets)[partner], 1] * self.relations + bags.relation
                met, sums = _sums(met, np.hstack([weights, weights * hits[partner]]))
                codes.append(met)
                counts.append(sums)
                shares.append(taken)
            met, sums = _sums(np.concatenate(codes), np.concatenate(counts))
            asked, totals = _sums(sample[:, 1], np.concatenate(shares))
            pairs = np.column_stack([np.full(len(met), period), *np.divmod(met, self.relations)])
            found = (
                own[-1:, 3] + 1,
                pairs,
                np.column_stack([np.full(len(asked), period), asked]),
                sums,
                totals,
            )
            for name, part in zip(("ends", "pairs", "asked", "counts", "shares"), found, strict=True):
                parts[name].append(part)
        self.load_state_dict({name: torch.from_numpy(np.concatenate(own)) for name, own in parts.items()})

    def renumber(self, relation_ids: Callable[[torch.Tensor], torch.Tensor], relations: int) -> None:
        """Make room for more `relations`, of which nothing is known."""
        self.pairs[:, 1:], self.asked[:, 1] = relation_ids(self.pairs[:, 1:]), relation_ids(self.asked[:, 1])
        self.relations = relations
        vars(self).pop("_estimates", None)

    def of_queries(self, asked: TimedQueries) -> Floats:
        """[Q, 2 * actions + 1]: the logs of the shares, of their ratios to the usual, and of the count."""
        return self._estimates.queries[self._periods_before(asked), asked.relation]

    def write_lifts(self, asked: TimedQueries, offsets: Ints, bags: Bags, out: Floats, column: int) -> None:
        """Sum up the bag of each partner of the queries in `out[:, column:]`."""
        codes, lifts, _ = self._estimates
        items = np.diff(bags.offsets[offsets])
        sought = asked.relation.repeat(items) * self.relations + bags.relation
        rows = np.searchsorted(codes[:-1], sought)
        rows = np.where(codes[rows] == sought, rows, len(codes) + bags.relation)
        rows += self._periods_before(asked).repeat(items) * lifts.shape[1]
        write_lifts(bags.offsets, rows, bags.weights, lifts.reshape(-1, 2 * LIFTS), out, column)

    def _periods_before(self, asked: TimedQueries) -> Ints:
        return np.searchsorted(values(self.ends), asked.before, side="right")

    @cached_property
    def _estimates(self) -> _Estimates:
        periods, (period, q, r) = len(self.ends) + 1, values(self.pairs).T
        codes, rows = np.unique(np.append(q * self.relations + r, 0), return_inverse=True)  # Never none.
        counts = np.zeros((periods, len(codes), 2 * LIFTS))
        counts[period + 1, rows[:-1]] = values(self.counts)
        logs = np.stack(
            [
                _log_lifts(*np.divmod(codes, self.relations), own, self.relations)
                for own in counts.cumsum(axis=0)
            ]
        )

        shares, (period, q) = np.zeros((periods, self.relations, self.shares.shape[1])), values(self.asked).T
        shares[period + 1, q] = values(self.shares)
        shares = shares.cumsum(axis=0)
        usual = shares.sum(axis=1, keepdims=True) + 0.1
        usual, queries = usual / usual.sum(axis=2, keepdims=True), shares.sum(axis=2, keepdims=True)
        own = (shares + 5 * usual) / (queries + 5)
        numbers = [np.log(own * shares.shape[2] + 0.01), np.log(own / usual + 0.05), np.log1p(queries)]
        return _Estimates(
            codes,
            *(np.concatenate(each, axis=2, dtype=np.float32) for each in ([logs, np.exp(logs)], numbers)),
        )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any, **named: Any) -> None:
        for name, own in list(self.named_buffers()):
            if (saved := state_dict.get(prefix + name)) is not None:
                setattr(self, name, own.new_empty(len(saved), *own.shape[1:]))
        vars(self).pop("_estimates", None)
        super()._load_from_state_dict(state_dict, prefix, *more, **named)


def _periods(facts: Ints) -> Iterator[Ints]:
    start = 0
    for power in count():
        if start == len(facts):
            return
        last = facts[min(_FIRST_PERIOD * _GROWTH**power, len(facts)) - 1, 3]
        if (end := int(np.searchsorted(facts[:, 3], last, side="right"))) > start:
            yield facts[start:end]
            start = end


def _sums(codes: Ints, rows: Floats) -> tuple[Ints, Floats]:
    """Each distinct code, and the sum of its `rows`."""
    distinct, groups = np.unique(codes, return_inverse=True)
    return distinct, _totals(groups, rows, len(distinct))


def _totals(groups: Ints, rows: Floats, size: int) -> Floats:
    table = torch.from_numpy(np.ascontiguousarray(rows))
    return table.new_zeros(size, rows.shape[1]).index_add_(0, torch.from_numpy(groups), table).numpy()


def _log_lifts(q: Ints, r: Ints, counts: Floats, relations: int) -> Floats:
    """Those of the pairs, shrunk towards that of their r for any q, and then the latter for every r."""
    offers, hits = np.split(counts, 2, axis=1)
    overall = (hits.sum(axis=0) + 0.5) / (offers.sum(axis=0) + 5)
    of_query = (_totals(q, hits, relations) + 3) / (_totals(q, offers, relations) + 3 / overall)
    expected = offers * of_query[q]
    general = (_totals(r, hits, relations) + 3) / (_totals(r, expected, relations) + 3)
    return np.log(np.vstack([(hits + 2) / (expected * general[r] + 2) * general[r], general]))
