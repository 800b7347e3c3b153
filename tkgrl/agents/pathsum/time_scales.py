"""Time as PathSum sees it: constants from the data's own gaps, and queries placed after their history."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.traces import COUNTS
from tkgrl._utils.arrays import Ints, run_starts, sorting_order
from tkgrl.agents.pathsum.traces.tables import Scheme
from tkgrl.data.attributes import Attributes
from tkgrl.data.columns import ENDS, STEP
from tkgrl.data.graph.history import History

_LEAST_SPREAD = 40  # Between the fastest constant and the slowest, for data whose facts repeat every step.


class TimedQueries(NamedTuple):
    """Queries, each of which may have a history of its own."""

    subject: Ints
    relation: Ints
    before: Ints  # The step after the latest fact that it may see. Counts decay up to here.
    now: Ints  # Its own step, but no further past `before` than training went.

    def take(self, rows: Ints) -> "TimedQueries":
        return TimedQueries(*(column[rows] for column in self))


def _gap_quantile(codes: Ints, steps: Ints, share: float) -> float:
    """A quantile of the gaps between the successive steps at which a code occurs, or 1 if none recurs."""
    order = sorting_order(steps, codes)
    order = order[run_starts(codes[order], steps[order])]
    gaps = np.diff(steps[order])[np.diff(codes[order]) == 0]
    return float(np.quantile(gaps, share)) if len(gaps) else 1.0


class TimeScales(nn.Module):
    """The time constants of the traces, and how far ahead of its history a query can be."""

    constants: torch.Tensor
    horizon: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("constants", torch.ones(COUNTS - 1, dtype=torch.float64))
        self.register_buffer("horizon", torch.ones((), dtype=torch.int64))

    def fit(self, facts: Ints) -> None:
        """Span the short gaps between an entity's facts and the long ones between a pair's."""
        ends, steps = np.sort(facts[:, ENDS], axis=1), facts[:, STEP]
        fastest = _gap_quantile(ends.ravel(), np.repeat(steps, 2), 0.25)
        slowest = _gap_quantile(ends[:, 0] * (ends.max() + 1) + ends[:, 1], steps, 0.95)
        ladder = np.geomspace(fastest, max(slowest, _LEAST_SPREAD * fastest), COUNTS - 1)
        self.constants.copy_(torch.from_numpy(ladder))
        self.horizon.fill_(max(int(steps.max() - steps.min()) // 8, 1))

    def scheme(self, attributes: Attributes, counts_rows: bool = False) -> Scheme:
        constants = tuple(self.constants.tolist())
        return Scheme(constants, constants[len(constants) // 2], attributes, counts_rows)

    def asked(self, history: History, queries: Ints, hidden: Ints | int = 0) -> TimedQueries:
        """`queries` [Q, 3], each without the facts of its latest `hidden` steps."""
        subject, relation, step = queries.T.astype(np.int64, order="C")
        before = history.present(np.maximum(step - hidden, 0))
        return TimedQueries(subject, relation, before, np.minimum(step, before + int(self.horizon)))

    def draw_hidden(self, count: int, share: float, rng: np.random.Generator) -> Ints:
        """Steps to hide from each of `count` queries: none, or for a `share` a log-uniform number."""
        steps = ((int(self.horizon) + 1) ** rng.random(count)).astype(np.int64)
        return steps * (rng.random(count) < share)
