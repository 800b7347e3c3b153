"""How a table's own earlier rows correct the pretrained policy, which has never seen its like.

Each kind of action gets one factor. Stopping at a partner gets another, which is log-linear in the pair's
traces: so the table can say that what happened last, or most often, is likelier than pretraining found.
Only the first actions' probabilities change, so the paths still add up.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.traces import LANES
from tkgrl._utils.arrays import Ints
from tkgrl._utils.tensors import group_sums, like
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.inputs import Inputs

_TRACES = 2 * LANES  # A partner's row starts with those of "s q e" and "s e".
_PRECISION = 10.0  # Of the normal prior on each standardised weight, so that few rows change little.
_ROUNDS, _HALVINGS = 10, 8
_LEAST_SPREAD, _BOUND = 0.2, 20.0


class Correction(nn.Module):
    """For a policy that has so many kinds of `actions` besides stopping. It starts by changing nothing."""

    of_stops: torch.Tensor  # The weight of each of `_stop_features`.
    of_actions: torch.Tensor  # The log of the factor of each other action: the subject's, then a partner's.

    def __init__(self, actions: int) -> None:
        super().__init__()
        self.register_buffer("of_stops", torch.zeros(_TRACES + 2))
        self.register_buffer("of_actions", torch.zeros(actions))

    def forward(self, choices: Choices, inputs: Inputs) -> None:
        """Change the probabilities of `choices` in place."""
        direct, onward = choices.actions
        factors = self.of_actions.exp().split([direct.policy.shape[1], onward.policy.shape[1] - 1])
        of_stops = (_stop_features(choices, inputs) @ self.of_stops).clamp(-_BOUND, _BOUND).exp()
        weights = (
            direct.policy * factors[0],
            torch.cat([onward.policy[:, :1] * of_stops[:, None], onward.policy[:, 1:] * factors[1]], dim=1),
        )
        choices.share_out(weights)

    def fit(self, choices: Choices, inputs: Inputs, answers: Ints) -> None:
        """Make `answers` likeliest, by Fisher scoring. `choices` must be the uncorrected policy's."""
        if len(choices.partners) < 2:
            return
        features = _stop_features(choices, inputs).double().cpu()
        mean, spread = features.mean(dim=0), features.std(dim=0).clamp(min=_LEAST_SPREAD)
        mean[-1], spread[-1] = 0, 1  # The constant.
        replay = _Replay.of(choices, (features - mean) / spread, answers)
        weights = torch.zeros(len(self.of_stops) + len(self.of_actions), dtype=torch.float64, device="cpu")
        for _ in range(_ROUNDS):
            merit, step = replay.merit(weights), replay.step(weights)
            shorter = (weights + step / 2**halvings for halvings in range(_HALVINGS))
            weights = next((tried for tried in shorter if replay.merit(tried) > merit), weights)
        of_stops, of_actions = weights.split([len(self.of_stops), len(self.of_actions)])
        of_stops = of_stops / spread
        of_stops[-1] -= of_stops @ mean
        self.of_stops.copy_(of_stops)
        self.of_actions.copy_(of_actions)


def _stop_features(choices: Choices, inputs: Inputs) -> torch.Tensor:
    """[P, _TRACES + 2]: the pair's traces, the log of the policy's own probability of stopping, and 1."""
    stops = choices.actions[1].policy[:, :1]
    traces = like(stops, np.ascontiguousarray(inputs.entity[:, :_TRACES]))
    return torch.cat([traces, stops.clamp(min=1e-12).log(), torch.ones_like(stops)], dim=1)


class _Replay(NamedTuple):
    """What the policy did on Q earlier queries, with P partners in all and A other kinds of action."""

    query: Ints  # [P]
    features: torch.Tensor  # [P, F]
    stops: (
        torch.Tensor
    )  # [2, P]: the probability of stopping there, and the part of it that finds the answer.
    others: torch.Tensor  # [2, Q, A]: the same for each kind of action, summed over the partners.

    @classmethod
    def of(cls, choices: Choices, features: torch.Tensor, answers: Ints) -> "_Replay":
        query, tables = choices.actions[1].query, []
        for part, chances in zip(choices.actions, choices.chances(answers), strict=True):
            policy = part.policy.double().cpu()
            tables.append(torch.stack([policy, policy * torch.from_numpy(chances)], dim=1))
        direct, onward = tables
        others = torch.cat([direct, group_sums(onward[:, :, 1:], query, len(answers))], dim=2)
        return cls(query, features, onward[:, :, 0].T.contiguous(), others.transpose(0, 1))

    def merit(self, weights: torch.Tensor) -> float:
        """The log of the answers' likelihood and of the prior."""
        whole, found = self._corrected(weights)[2]
        return float((found / whole).log().sum() - _PRECISION / 2 * weights @ weights)

    def step(self, weights: torch.Tensor) -> torch.Tensor:
        """Newton's, where the curvature is the covariance of the features under the policy."""
        stops, others, totals = self._corrected(weights)
        (stop, stop_if_found), (other, other_if_found) = (
            stops / totals[:, self.query],
            others / totals[..., None],
        )
        slope = torch.cat([(stop_if_found - stop) @ self.features, (other_if_found - other).sum(dim=0)])
        weighted = self.features * stop[:, None]
        means = torch.cat([group_sums(weighted, self.query, len(other)), other], dim=1)
        curvature = torch.block_diag(weighted.T @ self.features, other.sum(dim=0).diag()) - means.T @ means
        curvature.diagonal().add_(_PRECISION)
        return torch.linalg.solve(curvature, slope - _PRECISION * weights)

    def _corrected(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """`stops` and `others` times their factors, and the totals [2, Q] of each query."""
        of_stops, of_actions = weights.split([self.features.shape[1], self.others.shape[2]])
        stops = self.stops * (self.features @ of_stops).clamp(-_BOUND, _BOUND).exp()
        others = self.others * of_actions.exp()
        totals = others.sum(dim=2) + torch.stack(
            [group_sums(row, self.query, others.shape[1]) for row in stops]
        )
        return stops, others, totals.clamp(min=1e-300)
