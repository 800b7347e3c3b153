"""The review: a second network that shares out the probability of the policy's top answers again."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.shortlists import neutral_shifts, top_entities
from tkgrl._utils.arrays import Bools, Floats, Ints, kept_items, owners
from tkgrl._utils.tensors import as_numpy, group_sums, like, take
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.inputs import Inputs, Reader
from tkgrl.agents.pathsum.nearness import NUMBERS, nearness
from tkgrl.agents.pathsum.network import Network
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.reading import Traces

_LOGIT_BOUND = 30.0
_START = -4.0  # Of a logit, since few candidates are answers.
_FADE = 0.05  # A candidate counts in full once its log-probability is this far above the first one left out.


def top_answers(choices: Choices, shares: Floats, size: int) -> tuple[Ints, Ints, Floats, Floats]:
    """The `size` likeliest seen entities under `shares` [Q, entities]: offsets, entity, share and fullness.

    Fullness is how fully an entity counts, up to 1. It fades to nothing at the list's edge, so ties are left
    out and rounding cannot make a forecast jump.
    """
    edges, offsets, entity = top_entities(shares, size)
    owner = owners(offsets)
    share = shares[owner, entity]
    with np.errstate(divide="ignore"):
        fullness = np.minimum((np.log(share) - np.log(edges)[owner]) / _FADE, 1)
    kept = (fullness > 0) & (choices.traces.history.degree(entity, choices.asked.before[owner]) > 0)
    offsets, entity, share, fullness = kept_items((offsets, entity, share, fullness), kept)
    return offsets, entity, share, fullness


class Shortlist(NamedTuple):
    """The top answers of some queries. Those of query i are `offsets[i]:offsets[i + 1]`."""

    asked: TimedQueries
    offsets: Ints
    entity: Ints
    nearness: Floats  # [candidates, NUMBERS]


class Labels(NamedTuple):
    """What training knows about each candidate of a shortlist."""

    is_answer: Bools
    share: Floats  # The policy's probability.
    stands_for: Floats  # How many candidates it counts for: itself, and any weak rivals that were left out.


class Review(nn.Module):
    """It is not told the policy's probabilities: those of training queries are too good, and mislead it."""

    trained: torch.Tensor

    def __init__(self, config: PathSumConfig, num_relations: int, has_attributes: bool) -> None:
        super().__init__()
        self.candidates, self._share = config.review_candidates, config.review_share
        self._bound = config.review_bound
        self.reader = Reader.of(has_attributes, ("s e", "e"), NUMBERS)
        self.network = Network(self.reader, num_relations, config.review_width, 0, 1)
        self.register_buffer("trained", torch.zeros((), dtype=torch.bool))

    def read(self, traces: Traces, shortlist: Shortlist) -> Inputs:
        inputs = self.reader.read(traces, shortlist.asked, shortlist.offsets, shortlist.entity)
        # NumPy is slow to widen the half precision in which examples are kept.
        inputs.entity[:, -self.reader.extra :] = torch.from_numpy(shortlist.nearness).float().numpy()
        return inputs

    def forward(self, inputs: Inputs) -> torch.Tensor:
        """For each candidate, the logit of its being one of the answers."""
        logits = self.network(inputs)[1][:, 0] + _START
        return logits.clamp(-_LOGIT_BOUND, _LOGIT_BOUND)

    def loss(self, inputs: Inputs, labels: Labels) -> torch.Tensor:
        """The loss of an independent yes or no for each candidate, given that a query has at least one yes.

        With low logits that is a softmax's. Unlike under a softmax, a query's answers do not compete.
        Under a bound, the loss of the bounded forecast itself is added.
        """
        logits, owner = self(inputs), owners(inputs.offsets)
        answers, stands_for = np.flatnonzero(labels.is_answer), like(logits, labels.stands_for)
        # Minus the log of the chance of no answer at all.
        none = group_sums(stands_for * nn.functional.softplus(logits), owner, len(inputs.offsets) - 1)
        loss = ((none + (-(-none).expm1()).log()).sum() - take(logits, answers).sum()) / len(answers)
        if not self._bound:
            return loss
        before = like(logits, labels.share)
        masses = stands_for * before
        after = masses * self._factors(logits, before, masses, inputs.offsets)
        totals = group_sums(after, owner, len(none))
        return loss - (take(after, answers) / take(totals, owner[answers])).log().mean()

    def _factors(
        self, logits: torch.Tensor, before: torch.Tensor, masses: torch.Tensor, offsets: Ints
    ) -> torch.Tensor:
        """What scales each candidate: within the bound, and so that each query's sum of `masses` is kept."""
        limit = math.log(self._bound)
        wanted = self._share * (nn.functional.logsigmoid(logits) - before.log()) / limit
        shift = neutral_shifts(offsets, as_numpy(wanted).astype(float), as_numpy(masses).astype(float), limit)
        return (limit * (wanted - like(wanted, shift)).tanh()).exp()

    def revise(self, choices: Choices, shares: Floats) -> None:
        """Change the policy's distribution `shares` [Q, entities] in place."""
        offsets, entity, share, fullness = top_answers(choices, shares, self.candidates)
        shortlist = Shortlist(choices.asked, offsets, entity, nearness(choices, offsets, entity))
        owner, before = owners(offsets), share.astype(float)
        logits = self(self.read(choices.traces, shortlist)).double().cpu()
        masses = before * fullness
        if self._bound:
            claims = masses * as_numpy(
                self._factors(logits, torch.from_numpy(before), torch.from_numpy(masses), offsets)
            )
        else:
            claims = as_numpy(logits.sigmoid()) ** self._share * before ** (1 - self._share) * fullness
        taken = claims * np.bincount(owner, masses)[owner] / np.bincount(owner, claims)[owner]
        shares[owner, entity] = before - masses + taken
