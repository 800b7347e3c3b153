"""The review: a second network that shares out the probability of the policy's top answers again."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.shortlists import neutral_shifts, top_entities
from tkgrl._utils.arrays import Bools, Floats, Ints, kept_items, owners, ragged_rows
from tkgrl._utils.tensors import as_numpy, group_sums, like, take
from tkgrl._utils.workers import made_ahead, threads_for
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.inputs import Inputs, Reader
from tkgrl.agents.pathsum.nearness import NUMBERS, nearness
from tkgrl.agents.pathsum.network import Network
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.objects import close_in_time
from tkgrl.agents.pathsum.traces.reading import Traces

_LOGIT_BOUND = 30.0
_START = -4.0  # Of a logit, since few candidates are answers.
_FADE = 0.05  # A candidate counts in full once its log-probability is this far above the first one left out.

_CELLS = 8_000_000  # Queries times entities, in one chunk.
_QUERIES = 1024  # In one chunk.


class Shortlist(NamedTuple):
    """The top answers of some queries. Those of query i are `offsets[i]:offsets[i + 1]`."""

    asked: TimedQueries
    offsets: Ints
    entity: Ints
    nearness: Floats  # [candidates, NUMBERS]
    share: Floats | None = None  # [candidates]: the policy's probability.

    @classmethod
    def of(cls, choices: Choices, shares: Floats, size: int) -> tuple[Self, Floats]:
        """The `size` likeliest seen entities under `shares` [Q, entities], and how fully each counts.

        That fades to nothing at the edge, so ties are left out and rounding cannot make a forecast jump.
        """
        traces, queries = choices.traces, choices.asked
        edges, offsets, entity = top_entities(shares, size)
        owner = owners(offsets)
        with np.errstate(divide="ignore"):
            fullness = np.minimum((np.log(shares[owner, entity]) - np.log(edges)[owner]) / _FADE, 1)
        kept = (fullness > 0) & (traces.history.degree(entity, queries.before[owner]) > 0)
        offsets, entity, share, fullness = kept_items(
            (offsets, entity, shares[owner, entity], fullness), kept
        )
        return cls(queries, offsets, entity, nearness(choices, offsets, entity), share), fullness

    def take(self, queries: Ints) -> tuple["Shortlist", Ints]:
        """Only `queries`, and the rows of their candidates."""
        offsets, rows = ragged_rows(self.offsets, queries)
        share = None if self.share is None else self.share[rows]
        return Shortlist(
            self.asked.take(queries), offsets, self.entity[rows], self.nearness.take(rows, axis=0), share
        ), rows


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

    def loss(self, inputs: Inputs, shortlist: Shortlist, is_answer: Bools) -> torch.Tensor:
        """The loss of an independent yes or no for each candidate, given that a query has at least one yes.

        With low logits that is a softmax's. Unlike under a softmax, a query's answers do not compete.
        Under a bound, the loss of the bounded forecast itself is added.
        """
        logits = self(inputs)
        answers = np.flatnonzero(is_answer)
        # Minus the log of the chance of no answer at all.
        none = group_sums(
            nn.functional.softplus(logits), owners(shortlist.offsets), len(shortlist.offsets) - 1
        )
        loss = ((none + (-(-none).expm1()).log()).sum() - take(logits, answers).sum()) / len(answers)
        if not self._bound or shortlist.share is None:
            return loss
        owner = owners(shortlist.offsets)
        before = like(logits, shortlist.share)
        after = before * self._factors(logits, before, before, shortlist.offsets)
        return (
            loss
            - (take(after, answers) / take(group_sums(after, owner, len(none)), owner[answers])).log().mean()
        )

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
        shortlist, fullness = Shortlist.of(choices, shares, self.candidates)
        owner = owners(shortlist.offsets)
        before = shares[owner, shortlist.entity].astype(float)
        logits = self(self.read(choices.traces, shortlist)).double().cpu()
        masses = before * fullness
        if self._bound:
            claims = masses * as_numpy(
                self._factors(logits, torch.from_numpy(before), torch.from_numpy(masses), shortlist.offsets)
            )
        else:
            claims = as_numpy(logits.sigmoid()) ** self._share * before ** (1 - self._share) * fullness
        taken = claims * np.bincount(owner, masses)[owner] / np.bincount(owner, claims)[owner]
        shares[owner, shortlist.entity] = before - masses + taken


@dataclass(frozen=True)
class ReviewExamples:
    """What the review learns from: the frozen policy's shortlists for a sample of training queries."""

    shortlist: Shortlist
    is_answer: Bools

    @property
    def count(self) -> int:
        return len(self.shortlist.offsets) - 1


def gather_examples(
    policy: PathSumPolicy, traces: Traces, queries: TimedQueries, steps: Ints, size: int
) -> ReviewExamples:
    """The shortlists that hold both an answer and a rival, for `queries` at `steps`, in time order."""

    def examples_of(rows: Ints) -> ReviewExamples:
        choices = policy(traces, queries.take(rows))
        shortlist, _ = Shortlist.of(choices, choices.distribution(), size)
        owner = owners(shortlist.offsets)
        of, step = queries.take(rows[owner]), steps[rows[owner]]
        facts = traces.find("s q e", traces.probes(of.subject, of.relation, shortlist.entity, step + 1))
        is_answer = traces.last_step(facts) == step
        answers = np.bincount(owner[is_answer], minlength=len(rows))
        shortlist, kept = shortlist.take(
            np.flatnonzero((answers > 0) & (answers < np.diff(shortlist.offsets)))
        )
        return ReviewExamples(shortlist, is_answer[kept])

    most = min(max(_CELLS // traces.history.num_entities, 1), _QUERIES)
    chunks = close_in_time(traces.history, queries.before, most)
    parts, labels, filled = [], [], 0
    # Most of the memory. Joining its parts would double that, and rows that stay unused cost nothing.
    numbers = torch.empty(len(steps) * size, NUMBERS, dtype=torch.float16, device="cpu")
    for examples in made_ahead(examples_of, chunks, threads_for(policy.leads.device)):
        shortlist = examples.shortlist
        numbers[filled : filled + len(shortlist.entity)] = torch.from_numpy(shortlist.nearness)
        parts.append(shortlist._replace(nearness=shortlist.nearness[:0].copy()))
        filled += len(shortlist.entity)
        labels.append(examples.is_answer)
    whole = Shortlist(
        TimedQueries(*np.concatenate([part.asked for part in parts], axis=1)),
        np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum(),
        np.concatenate([part.entity for part in parts]),
        numbers[:filled].numpy(),
        np.concatenate([part.share for part in parts if part.share is not None]),
    )
    return ReviewExamples(whole, np.concatenate(labels))
