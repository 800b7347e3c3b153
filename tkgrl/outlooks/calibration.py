"""The last stage: from an event's `expected` and its own hazard of returning, to the hazard that is stated.

It is a sum of products of powers, none of them negative, so a bound on `expected` bounds the result.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl._utils.tensors import as_numpy, take

# The kinds of event: between strangers, a first between partners, and a repeat.
STRANGERS, PARTNERS, REPEAT = range(3)

# For each kind and term: the log of its weight, and the powers of `expected` and of the return hazard.
_START = [
    [[0, 1, 0], [-3, 0.7, 0]],
    [[0, 1, 0], [-3, 0.7, 0]],
    [[-0.7, 0.6, 0.4], [-0.7, 0.05, 0.95]],
]
_FLOOR = 1e-12  # A step. It keeps even an event without any basis on a clock.
# Penalties, in nats: for leaving the start, and for a change from one edge to the next.
_PRIOR, _SMOOTHNESS = 0.5, 10.0
_MOST_EXAMPLES = 30_000


class Estimates(NamedTuple):
    """Of n events, at each edge."""

    expected: Floats  # [n, edges]
    returning: Floats  # [n, edges]
    kind: Ints

    def take(self, rows: Ints | Bools) -> "Estimates":
        return Estimates(self.expected[rows], self.returning[rows], self.kind[rows])


class Calibration(nn.Module):
    """Each edge has numbers of its own, and is held to no less than the edge before it."""

    def __init__(self, edges: Ints) -> None:
        super().__init__()
        self._floor = _FLOOR * edges[1:]
        self._start = torch.tensor(_START, dtype=torch.float64)[:, None].repeat(1, len(edges) - 1, 1, 1)
        self.terms = nn.Parameter(self._start.clone())  # [kinds, edges, terms, 3]
        # The log of how much alike events differ in truth. The more, the less sure a high hazard is.
        self.spread = nn.Parameter(torch.full(self._start.shape[:2], -1.5, dtype=torch.float64))

    def hazard(self, estimates: Estimates) -> Floats:
        """[n, edges]. The chance is 1 - exp(-hazard)."""
        return np.maximum.accumulate(self.at_each_edge(estimates), axis=1)

    @torch.no_grad()
    def at_each_edge(self, estimates: Estimates) -> Floats:
        """`hazard`, before an edge is held to those before it."""
        return np.pad(as_numpy(self._hazard(estimates)), ((0, 0), (1, 0)))

    @torch.enable_grad()
    def fit(self, estimates: Estimates, happened: Bools, observed: Bools, rng: np.random.Generator) -> None:
        """Fit to whether each event had `happened` by each edge [n, edges - 1], where that was `observed`."""
        # All that happened or were likely are kept, and a sample of the rest stands for them.
        likely = happened.any(axis=1) | (estimates.expected[:, -1] > 0.5)
        keep = np.where(
            likely, *(min(_MOST_EXAMPLES / 2 / max(group.sum(), 1), 1) for group in (likely, ~likely))
        )
        rows = rng.random(len(keep)) < keep
        sample = estimates.take(rows)
        weights = torch.from_numpy(observed[rows] / keep[rows, None])
        yes = torch.from_numpy(happened[rows])
        optimiser = torch.optim.LBFGS(self.parameters(), max_iter=120, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            hazard = self._hazard(sample)
            total = (weights * torch.where(yes, -(-(-hazard).expm1()).log(), hazard)).sum()
            total += _PRIOR * (
                (self.terms - self._start).square().sum() + (self.spread + 1.5).square().sum() / 4
            )
            total += _SMOOTHNESS * sum(
                values.diff(dim=1).square().sum() for values in (self.terms, self.spread)
            )
            (total := total / (yes.sum() + 1)).backward()
            return total

        optimiser.step(loss)

    def _hazard(self, estimates: Estimates) -> torch.Tensor:
        expected, returning = (
            torch.from_numpy(np.log(estimate[:, 1:] + self._floor))[..., None] for estimate in estimates[:2]
        )
        weight, first, second = take(self.terms, estimates.kind).unbind(dim=3)
        second = second.abs() * torch.from_numpy(estimates.kind == REPEAT)[:, None, None]
        raw = (weight + first.abs() * expected + second * returning).clamp(-200, 30).exp().sum(dim=2)
        spread = take(self.spread, estimates.kind).clamp(-10, 5).exp()
        return (spread * raw).log1p() / spread
