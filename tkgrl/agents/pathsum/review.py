"""The review: a second network that shares out the probability of the policy's top answers again."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn

from tkgrl.agents.pathsum import neighbours
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.inputs import Inputs, Reader
from tkgrl.agents.pathsum.network import Network
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.core.arrays import Bools, Floats, Ints, owners, ragged_rows
from tkgrl.nn.indexing import group_sums, take
from tkgrl.nn.transfers import as_numpy, like

_LOGIT_BOUND = 30.0
_START = -4.0  # Of a logit, since few candidates are answers.
_HALVINGS = 30
_FADE = 0.05  # A candidate counts in full once its log-probability is this far above the first one left out.


class Shortlist(NamedTuple):
    """The top answers of some queries. Those of query i are `offsets[i]:offsets[i + 1]`."""

    asked: TimedQueries
    offsets: Ints
    entity: Ints
    nearness: Floats  # [candidates, neighbours.NUMBERS]
    share: Floats | None = None  # [candidates]: the policy's probability.

    @classmethod
    def of(cls, choices: Choices, shares: Floats, size: int) -> tuple[Self, Floats]:
        """The `size` likeliest seen entities under `shares` [Q, entities], and how fully each counts.

        That fades to nothing at the edge, so ties are left out and rounding cannot make a forecast jump.
        """
        traces, asked = choices.traces, choices.asked
        top, entity = map(as_numpy, torch.from_numpy(shares).topk(min(size + 1, shares.shape[1]), dim=1))
        logs = np.log(top)
        fullness = np.minimum((logs - (logs[:, -1:] if top.shape[1] > size else -np.inf)) / _FADE, 1)
        seen = traces.history.degree(entity.ravel(), np.repeat(asked.before, top.shape[1])) > 0
        kept = (fullness > 0) & seen.reshape(top.shape)
        offsets, entity = np.append(0, kept.sum(axis=1).cumsum()), entity[kept]
        return cls(
            asked, offsets, entity, neighbours.nearness(choices, offsets, entity), top[kept]
        ), fullness[kept]

    def take(self, queries: Ints) -> tuple["Shortlist", Ints]:
        """Only `queries`, and the rows of their candidates."""
        offsets, rows = ragged_rows(self.offsets, queries)
        share = None if self.share is None else self.share[rows]
        return Shortlist(
            self.asked.take(queries), offsets, self.entity[rows], self.nearness[rows], share
        ), rows


class Review(nn.Module):
    """It is not told the policy's probabilities: those of training queries are too good, and mislead it."""

    trained: torch.Tensor

    def __init__(self, config: PathSumConfig, num_relations: int, has_attributes: bool) -> None:
        super().__init__()
        self.candidates, self._share = config.review_candidates, config.review_share
        self._bound = config.review_bound
        self.reader = Reader.of(has_attributes, ("s e", "e"), neighbours.NUMBERS)
        self.network = Network(self.reader, num_relations, config.review_width, 0, 1)
        self.register_buffer("trained", torch.zeros((), dtype=torch.bool))

    def read(self, traces: Traces, shortlist: Shortlist) -> Inputs:
        inputs = self.reader.read(traces, shortlist.asked, shortlist.offsets, shortlist.entity)
        inputs.entity[:, -self.reader.extra :] = shortlist.nearness
        return inputs

    def forward(self, traces: Traces, shortlist: Shortlist) -> torch.Tensor:
        """For each candidate, the logit of its being one of the answers."""
        logits = self.network(self.read(traces, shortlist))[1][:, 0] + _START
        return logits.clamp(-_LOGIT_BOUND, _LOGIT_BOUND)

    def loss(self, traces: Traces, shortlist: Shortlist, is_answer: Bools) -> torch.Tensor:
        """The loss of an independent yes or no for each candidate, given that a query has at least one yes.

        With low logits that is a softmax's. Unlike under a softmax, a query's answers do not compete.
        Under a bound, the loss of the bounded forecast itself is added.
        """
        logits, answers = self(traces, shortlist), np.flatnonzero(is_answer)
        # Minus the log of the chance of no answer at all.
        none = group_sums(
            nn.functional.softplus(logits), owners(shortlist.offsets), len(shortlist.offsets) - 1
        )
        loss = ((none + (-(-none).expm1()).log()).sum() - take(logits, answers).sum()) / len(answers)
        if not self._bound or shortlist.share is None:
            return loss
        owner = owners(shortlist.offsets)
        before = like(logits, shortlist.share)
        after = before * self._factors(logits, before, before, owner)
        return (
            loss
            - (take(after, answers) / take(group_sums(after, owner, len(none)), owner[answers])).log().mean()
        )

    def _factors(
        self, logits: torch.Tensor, before: torch.Tensor, given: torch.Tensor, owner: Ints
    ) -> torch.Tensor:
        """What scales each candidate: within the bound, and so that each query's sum of `given` is kept."""
        limit = math.log(self._bound)
        wanted = self._share * (nn.functional.logsigmoid(logits) - before.log()) / limit
        shift = _neutral_shifts(as_numpy(wanted), as_numpy(given), owner, limit)
        return (limit * (wanted - like(wanted, shift)).tanh()).exp()

    def revise(self, choices: Choices, shares: Floats) -> None:
        """Change the policy's distribution `shares` [Q, entities] in place."""
        shortlist, fullness = Shortlist.of(choices, shares, self.candidates)
        owner = owners(shortlist.offsets)
        before = shares[owner, shortlist.entity].astype(float)
        logits, given = self(choices.traces, shortlist).double().cpu(), before * fullness
        if self._bound:
            claims = given * as_numpy(
                self._factors(logits, torch.from_numpy(before), torch.from_numpy(given), owner)
            )
        else:
            claims = as_numpy(logits.sigmoid()) ** self._share * before ** (1 - self._share) * fullness
        taken = claims * np.bincount(owner, given)[owner] / np.bincount(owner, claims)[owner]
        shares[owner, shortlist.entity] = before - given + taken


def _neutral_shifts(wanted: Floats, given: Floats, owner: Ints, limit: float) -> Floats:
    """For each candidate, the c under which exp(limit * tanh(wanted - c)) keeps the sum of `given`."""
    queries = int(owner.max(initial=-1)) + 1
    shifts, step = np.zeros(queries), 2 * _LOGIT_BOUND / limit
    for _ in range(_HALVINGS):
        gains = given * np.expm1(limit * np.tanh(wanted - shifts[owner]))
        step /= 2
        shifts += step * np.sign(np.bincount(owner, gains, queries))
    return shifts[owner]
