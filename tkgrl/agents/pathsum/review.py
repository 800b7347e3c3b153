"""The review: a second network that shares out the probability of the policy's top answers again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.nearness import Ties, measure_nearness
from tkgrl._kernels.traces import LANES
from tkgrl._utils.arrays import Bools, Floats, Ints, owners, ragged_rows, run_starts
from tkgrl._utils.tensors import as_numpy, group_sums, like, take
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.inputs import Inputs, Reader
from tkgrl.agents.pathsum.network import Network
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.reading import Traces

NUMBERS = 5 * LANES

_LOGIT_BOUND = 30.0
_START = -4.0  # Of a logit, since few candidates are answers.
_HALVINGS = 30
_FADE = 0.05  # A candidate counts in full once its log-probability is this far above the first one left out.

_CELLS = 8_000_000  # Queries times entities, in one chunk.
_QUERIES, _STEPS = 1024, 32  # In one chunk. Queries share their work only within a step.


def _ties(traces: Traces, key: str, entities: Ints, relations: Ints, before: Ints) -> tuple[Ties, Ints]:
    """The objects of `key` for each distinct probe, and the list of each of `entities`."""
    probes, lists = traces.distinct(key, traces.probes(entities, relations, entities, before))
    objects = traces.split(key, "e", probes)
    degree = traces.history.degree(objects.value, np.repeat(probes.before, np.diff(objects.offsets)))
    damping = 1 / np.sqrt(degree.astype(np.float32))
    return Ties(objects.offsets, objects.value, traces.read(objects, probes.before), damping), lists


def nearness(choices: Choices, offsets: Ints, candidates: Ints) -> Floats:
    """[candidates, NUMBERS]. How near each is to the subject, by ways of two and three hops.

    A query weighs every entity x in eight ways, each summing to one:

        0, 1, 2   its fast, medium and plain count of facts with the subject
        3         the same for the relation asked
        4         like 2, but sparing hubs more
        5         how alike its partners and the subject's are
        6, 7      how much it deals with the subject's recent partners, and with its past answers

    A candidate's numbers are the means, under each of those, of five strengths of its own tie with x:
    fast, medium, plain, as the object of the relation asked, and as the object of that relation's lead.
    Ways of three hops start with one of the partners that the policy weighed.
    """
    traces = choices.traces
    queries = choices.asked
    owner = owners(offsets)
    rows = np.concatenate([np.arange(len(queries.subject)), owner, owners(choices.offsets)])
    entities = np.concatenate([queries.subject, candidates, choices.partners])
    ties, lists = _ties(traces, "s", entities, queries.relation[rows], queries.before[rows])

    # The subjects' answers; then who had each candidate as the object of the relation, and of its lead.
    half = traces.history.num_relations
    inverses = [(relation[owner] + half) % (2 * half) for relation in (queries.relation, choices.leads)]
    answers, answer_lists = _ties(
        traces,
        "s q",
        np.concatenate([queries.subject, candidates, candidates]),
        np.concatenate([queries.relation, *inverses]),
        np.concatenate([queries.before, queries.before[owner], queries.before[owner]]),
    )
    out = np.empty((len(owner), NUMBERS), dtype=np.float32)
    weights, reached = np.zeros((2, traces.history.num_entities, LANES), dtype=np.float32)
    measure_nearness(
        ties, lists, answers, answer_lists, entities, offsets, choices.offsets, weights, reached, out
    )
    return out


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
        top, entity = map(as_numpy, torch.from_numpy(shares).topk(min(size + 1, shares.shape[1]), dim=1))
        logs = np.log(top)
        fullness = np.minimum((logs - (logs[:, -1:] if top.shape[1] > size else -np.inf)) / _FADE, 1)
        seen = traces.history.degree(entity.ravel(), np.repeat(queries.before, top.shape[1])) > 0
        kept = (fullness > 0) & seen.reshape(top.shape)
        offsets = np.append(0, kept.sum(axis=1).cumsum())
        entity = entity[kept]
        return cls(queries, offsets, entity, nearness(choices, offsets, entity), top[kept]), fullness[kept]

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
        self.reader = Reader.of(has_attributes, ("s e", "e"), NUMBERS)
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
        logits = self(traces, shortlist)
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
        after = before * self._factors(logits, before, before, owner)
        return (
            loss
            - (take(after, answers) / take(group_sums(after, owner, len(none)), owner[answers])).log().mean()
        )

    def _factors(
        self, logits: torch.Tensor, before: torch.Tensor, masses: torch.Tensor, owner: Ints
    ) -> torch.Tensor:
        """What scales each candidate: within the bound, and so that each query's sum of `masses` is kept."""
        limit = math.log(self._bound)
        wanted = self._share * (nn.functional.logsigmoid(logits) - before.log()) / limit
        shift = _neutral_shifts(as_numpy(wanted), as_numpy(masses), owner, limit)
        return (limit * (wanted - like(wanted, shift)).tanh()).exp()

    def revise(self, choices: Choices, shares: Floats) -> None:
        """Change the policy's distribution `shares` [Q, entities] in place."""
        shortlist, fullness = Shortlist.of(choices, shares, self.candidates)
        owner = owners(shortlist.offsets)
        before = shares[owner, shortlist.entity].astype(float)
        logits = self(choices.traces, shortlist).double().cpu()
        masses = before * fullness
        if self._bound:
            claims = masses * as_numpy(
                self._factors(logits, torch.from_numpy(before), torch.from_numpy(masses), owner)
            )
        else:
            claims = as_numpy(logits.sigmoid()) ** self._share * before ** (1 - self._share) * fullness
        taken = claims * np.bincount(owner, masses)[owner] / np.bincount(owner, claims)[owner]
        shares[owner, shortlist.entity] = before - masses + taken


def _neutral_shifts(wanted: Floats, masses: Floats, owner: Ints, limit: float) -> Floats:
    """For each candidate, the c under which exp(limit * tanh(wanted - c)) keeps the sum of `masses`."""
    queries = int(owner.max(initial=-1)) + 1
    shifts, step = np.zeros(queries), 2 * _LOGIT_BOUND / limit
    for _ in range(_HALVINGS):
        gains = masses * np.expm1(limit * np.tanh(wanted - shifts[owner]))
        step /= 2
        shifts += step * np.sign(np.bincount(owner, gains, queries))
    return shifts[owner]


@dataclass(frozen=True)
class ReviewExamples:
    """What the review learns from: the frozen policy's shortlists for a sample of training queries."""

    shortlist: Shortlist
    is_answer: Bools

    @property
    def count(self) -> int:
        return len(self.shortlist.offsets) - 1


def _chunks(before: Ints, size: int) -> Iterator[Ints]:
    """Rows in time order, at most `size` at a time and from at most `_STEPS` steps."""
    order = np.argsort(before, kind="stable")
    for rows in np.split(order, run_starts(before[order])[_STEPS::_STEPS]):
        yield from np.array_split(rows, -(-len(rows) // size))


def gather_examples(
    policy: PathSumPolicy, traces: Traces, queries: TimedQueries, steps: Ints, size: int
) -> ReviewExamples:
    """The shortlists that hold both an answer and a rival, for the queries `queries` at `steps`."""
    parts, labels, filled = [], [], 0
    # Most of the memory. Joining its parts would double that, and rows that stay unused cost nothing.
    nearness = np.empty((len(steps) * size, NUMBERS), dtype=np.float16)
    for rows in _chunks(queries.before, min(max(_CELLS // traces.history.num_entities, 1), _QUERIES)):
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
        nearness[filled : filled + len(kept)] = shortlist.nearness
        parts.append(shortlist._replace(nearness=nearness[:0]))
        filled += len(kept)
        labels.append(is_answer[kept])
    whole = Shortlist(
        TimedQueries(*np.concatenate([part.asked for part in parts], axis=1)),
        np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum(),
        np.concatenate([part.entity for part in parts]),
        nearness[:filled],
        np.concatenate([part.share for part in parts if part.share is not None]),
    )
    return ReviewExamples(whole, np.concatenate(labels))
