"""One softmax over a query's first actions, and where they end: summed exactly, or estimated from samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tkgrl._kernels.on_device import items_at
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.tensors import as_numpy, group_sums, like, take
from tkgrl.agents.pathsum.actions import LEAD_ROUTES, ActionTable
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.reading import Traces

_LOGIT_BOUND = 25.0


@dataclass(frozen=True)
class Choices:
    """The policy's first actions for Q queries, with their probabilities."""

    traces: Traces
    asked: TimedQueries
    leads: Ints  # [Q]
    offsets: Ints
    partners: Ints
    actions: tuple[ActionTable, ActionTable]  # From the subjects, and by way of the partners.

    def probability(self, answers: Ints) -> torch.Tensor:
        """[Q]: the summed probability of all paths to each query's answer."""
        return self.expected(self.chances(answers))

    def chances(self, answers: Ints) -> list[Floats]:
        """The chance that each action ends on its query's answer."""
        return [part.chances(answers) for part in self.actions]

    def payouts(self, entities: Ints, amounts: Floats) -> list[Floats]:
        """What each action earns on average if ending on `entities` [Q, K] pays `amounts` [Q, K]."""
        return [
            np.sum(
                [
                    part.chances(e) * paid[part.query, None]
                    for e, paid in zip(entities.T, amounts.T, strict=True)
                ],
                axis=0,
            )
            for part in self.actions
        ]

    def expected(self, tables: list[Floats]) -> torch.Tensor:
        """[Q]: the mean, under the policy, of a number for each action."""
        pairs = zip(self.actions, tables, strict=True)
        return self.totals(*(part.policy * like(part.policy, table) for part, table in pairs))

    def totals(self, at_subjects: torch.Tensor, at_partners: torch.Tensor) -> torch.Tensor:
        """[Q]: the sum of a number for each of a query's actions."""
        return at_subjects.sum(dim=1) + group_sums(
            at_partners.sum(dim=1), self.actions[1].query, len(at_subjects)
        )

    def share_out(self, weights: Sequence[torch.Tensor]) -> None:
        """Give each action of each table a probability in proportion to its one of `weights`."""
        share = 1 / self.totals(*weights)[:, None]
        for part, weight in zip(self.actions, weights, strict=True):
            part.policy = weight * take(share, part.query)

    def distribution(self) -> Floats:
        """[Q, entities]: `probability` for every entity."""
        (at_subjects, at_partners), entities = self.actions, self.traces.history.num_entities
        anywhere = as_numpy(at_subjects.policy)[:, :1] / at_subjects.jump_targets[:, None].astype(np.float32)
        out = np.repeat(anywhere, entities, axis=1)
        at_subjects.spread(out)
        at_partners.spread(out)
        out[at_subjects.query, self.asked.subject] = anywhere[:, 0]
        out[at_partners.query, self.partners] += as_numpy(at_partners.policy)[:, 0]
        for row in np.flatnonzero(at_subjects.jump_targets < entities).tolist():
            out[row, at_subjects.jump_targets[row] :] = 0
        return out


def open_choices(
    traces: Traces,
    queries: TimedQueries,
    offsets: Ints,
    partners: Ints,
    routes: tuple[list[str], list[str]],
    leads: Ints,
) -> Choices:
    """The `routes` from the subjects and from the `partners`, and one for each row of `leads`."""
    direct, leads = [(routes[0], queries.relation)], leads[:, queries.relation]
    onward = [(routes[1], queries.relation), *((LEAD_ROUTES, lead) for lead in leads)]
    actions = (
        ActionTable(
            traces, queries, np.arange(len(queries.subject) + 1), queries.subject, direct, stops=False
        ),
        ActionTable(traces, queries, offsets, partners, onward, stops=True),
    )
    return Choices(traces, queries, leads[0], offsets, partners, actions)


def weighed(choices: Choices, logits: Sequence[torch.Tensor], goes_on: bool = True) -> Choices:
    """`choices`, with one softmax over the `logits` of each query's open actions.

    Unless a walk `goes_on` from a partner, it can only stop there.
    """
    is_open = [part.open() for part in choices.actions]
    is_open[1][:, 1:] &= goes_on
    weights = [
        table.clamp(-_LOGIT_BOUND, _LOGIT_BOUND).exp() * like(table, mask)
        for mask, table in zip(is_open, logits, strict=True)
    ]
    choices.share_out(weights)
    return choices


def sampled_reward(
    choices: Choices,
    answers: Ints,
    rollouts: int,
    rng: np.random.Generator,
    credit: list[Floats] | None = None,
) -> torch.Tensor:
    """[Q]: the share of each query's walks that end on its answer, plus the mean `credit` of their actions.

    Its gradient is REINFORCE's, with the mean of the query's other walks as a walk's baseline. So both have
    the exact ones as their means.
    """
    queries = np.arange(len(answers))
    owner = np.concatenate([np.repeat(actions.query, actions.policy.shape[1]) for actions in choices.actions])
    order = np.argsort(owner, kind="stable")
    policy = take(torch.cat([actions.policy.flatten() for actions in choices.actions]), order)
    chances = np.concatenate([actions.chances(answers).ravel() for actions in choices.actions])[order]

    offsets = np.searchsorted(owner[order], np.arange(len(queries) + 1))
    shape = (rollouts, len(queries))
    taken = items_at(offsets, policy, np.tile(queries, rollouts), rng.random(shape).ravel()).reshape(shape)
    # The last hop has no weights, so all that matters of its draw is whether it hits.
    rewards = like(policy, rng.random(taken.shape) < chances[taken])
    if credit is not None:
        rewards += like(policy, np.concatenate(credit, axis=None)[order][taken])
    log_policy = take(policy, taken.ravel()).log().view(taken.shape)
    surrogate = ((rewards - rewards.mean(dim=0)) * log_policy).sum(dim=0) / (rollouts - 1)
    return rewards.mean(dim=0) + (surrogate - surrogate.detach())
