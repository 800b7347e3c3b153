"""Lifts: how much likelier a partner is to be, or to lead to, the answer to q if it has some mark r.

A mark is a relation of the pair's history, or a state of its traces. There are `LIFTS` lifts side by side,
and each is counted by period.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.lifts import LIFTS
from tkgrl.core.arrays import Floats, Ints
from tkgrl.nn.indexing import group_sums
from tkgrl.nn.transfers import as_numpy

_MARKS = 2**20  # More than there can be, so that a pair (q, r) is one number.


class CountTable(nn.Module):
    """Its buffers have as many rows as the data calls for, and `estimates` are derived from them."""

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any, **named: Any) -> None:
        for name, own in list(self.named_buffers(recurse=False)):
            if (saved := state_dict.get(prefix + name)) is not None:
                setattr(self, name, own.new_empty(len(saved), *own.shape[1:]))
        self.forget()
        super()._load_from_state_dict(state_dict, prefix, *more, **named)

    def forget(self) -> None:
        vars(self).pop("estimates", None)


class Lifts(CountTable):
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
        codes, lifts = self.estimates
        sought = q * _MARKS + r
        rows = np.searchsorted(codes[:-1], sought)
        rows = np.where(codes[rows] == sought, rows, np.minimum(len(codes) + r, lifts.shape[1] - 1))
        return rows + np.minimum(periods, len(lifts) - 1) * lifts.shape[1], lifts.reshape(-1, 2 * LIFTS)

    @cached_property
    def estimates(self) -> tuple[Ints, Floats]:
        """The sorted pairs that were met, and [periods, those and then each r for any other q, 2 * LIFTS]."""
        period, q, r = as_numpy(self.pairs).T
        codes, rows = np.unique(np.append(q * _MARKS + r, 0), return_inverse=True)  # Never none.
        pairs, counts = np.divmod(codes, _MARKS), np.zeros((len(codes), 2 * LIFTS))
        shape = period.max(initial=-1) + 2, len(codes) + pairs[1].max() + 2, 2 * LIFTS
        lifts = np.empty(shape, dtype=np.float32)
        for number, after in enumerate(lifts):  # One at a time, since many relations make many pairs.
            added = period == number - 1
            counts[rows[:-1][added]] += as_numpy(self.counts)[added]
            after[:, :LIFTS] = logs = _log_lifts(*pairs, counts)
            after[:, LIFTS:] = np.exp(logs)
        return codes, lifts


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
