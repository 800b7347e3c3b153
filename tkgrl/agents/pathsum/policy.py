"""PathSum's policy: one softmax over all first actions, and the exact distribution of where they end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.routes import SPEEDS
from tkgrl._kernels.traces import LANES
from tkgrl.agents.pathsum.actions import ActionTable
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.inputs import Inputs, Reader
from tkgrl.agents.pathsum.leads import choose_leads
from tkgrl.agents.pathsum.network import Network
from tkgrl.agents.pathsum.routes import LEAD_ROUTES, PARTNER_ROUTES, SUBJECT_ROUTES
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.keys import usable
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.core.arrays import Floats, Ints, owners
from tkgrl.nn.indexing import group_sums, take, values
from tkgrl.nn.transfers import like

_LOGIT_BOUND = 25.0
HEAD_START = 3.0  # Of stopping at a partner over its many routes, before training.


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
        return self.expected([part.chances(answers) for part in self.actions])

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

    def distribution(self) -> Floats:
        """[Q, entities]: `probability` for every entity."""
        (at_subjects, at_partners), entities = self.actions, self.traces.history.num_entities
        anywhere = values(at_subjects.policy)[:, :1] / self.traces.jump_targets
        out = np.repeat(anywhere, entities, axis=1)
        at_subjects.spread(out)
        at_partners.spread(out)
        out[at_subjects.query, self.asked.subject] = anywhere[:, 0]
        out[at_partners.query, self.partners] += values(at_partners.policy)[:, 0]
        out[:, self.traces.jump_targets :] = 0
        return out


def open_choices(
    traces: Traces,
    asked: TimedQueries,
    offsets: Ints,
    partners: Ints,
    routes: tuple[list[str], list[str]],
    leads: Ints,
) -> Choices:
    """The `routes` from the subjects and from the `partners`, and one for each row of `leads`."""
    direct, leads = [(routes[0], asked.relation)], leads[:, asked.relation]
    onward = [(routes[1], asked.relation), *((LEAD_ROUTES, lead) for lead in leads)]
    actions = (
        ActionTable(traces, asked, np.arange(len(asked.subject) + 1), asked.subject, direct, stops=False),
        ActionTable(traces, asked, offsets, partners, onward, stops=True),
    )
    return Choices(traces, asked, leads[0], offsets, partners, actions)


def weighed(choices: Choices, logits: Sequence[torch.Tensor]) -> Choices:
    """`choices`, with one softmax over the `logits` of each query's open actions."""
    weights = [
        own.clamp(-_LOGIT_BOUND, _LOGIT_BOUND).exp() * like(own, part.open())
        for part, own in zip(choices.actions, logits, strict=True)
    ]
    share = 1 / choices.totals(*weights)[:, None]
    for part, weight in zip(choices.actions, weights, strict=True):
        part.policy = weight * take(share, part.query)
    return choices


class PathSumPolicy(nn.Module):
    """The policy that knows a relation only by weights of its own."""

    leads: torch.Tensor  # [2 * relations]

    def __init__(self, config: PathSumConfig, num_relations: int, has_attributes: bool) -> None:
        super().__init__()
        self.partners, self.reader = config.partners, Reader.of(has_attributes, ("s e",), LANES)
        self._subject_routes = usable(SUBJECT_ROUTES, has_attributes)
        self._partner_routes = usable(PARTNER_ROUTES, has_attributes)
        routes = len(self._subject_routes), len(self._partner_routes) + len(LEAD_ROUTES)
        self.network = Network(
            self.reader, num_relations, config.width, *(1 + count * len(SPEEDS) for count in routes)
        )
        self.network.entity_out.bias.data[1:] -= HEAD_START
        self.register_buffer("leads", torch.arange(2 * num_relations))

    def choose_leads(self, traces: Traces, asked: TimedQueries, answers: Ints) -> None:
        self.leads.copy_(torch.from_numpy(choose_leads(traces, asked, answers)))

    def read(self, traces: Traces, asked: TimedQueries) -> tuple[Ints, Inputs]:
        """The partners that are weighed, and the network's inputs. Those end with a trace of the lead."""
        offsets, partners = traces.history.strongest_partners(
            asked.subject, asked.relation, asked.before, self.partners, traces.scheme.constants[0]
        )
        inputs, of = self.reader.read(traces, asked, offsets, partners), asked.take(owners(offsets))
        onward = traces.find(
            "s q", traces.probes(partners, values(self.leads)[of.relation], partners, of.before)
        )
        traces.write(onward, of.before, of.now, inputs.entity, self.reader.entity_width - LANES)
        return partners, inputs

    def features(self, traces: Traces, asked: TimedQueries) -> tuple[Choices, Inputs]:
        """The actions, and what the network reads to weigh them. No weight that learns goes into either."""
        partners, inputs = self.read(traces, asked)
        routes, leads = (self._subject_routes, self._partner_routes), values(self.leads)[None]
        return open_choices(traces, asked, inputs.offsets, partners, routes, leads), inputs

    def weigh(self, choices: Choices, inputs: Inputs) -> Choices:
        return weighed(choices, self.network(inputs))

    def forward(self, traces: Traces, asked: TimedQueries) -> Choices:
        return self.weigh(*self.features(traces, asked))
