"""The policy that suits any dataset: it knows a relation by statistics of the history.

Its tables of relations start at zero, and add only what training on the data itself teaches.
"""

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.routes import SPEEDS
from tkgrl._kernels.traces import LANES
from tkgrl.agents.pathsum.inputs import Inputs, Reader, relation_bags, trace_rows
from tkgrl.agents.pathsum.leads import ranked_leads
from tkgrl.agents.pathsum.network import Network
from tkgrl.agents.pathsum.policy import HEAD_START, Choices, PathSumPolicy, open_choices, weighed
from tkgrl.agents.pathsum.routes import LEAD_ROUTES, PARTNER_ROUTES, SUBJECT_ROUTES
from tkgrl.agents.pathsum.states import STATE_KEYS, states
from tkgrl.agents.pathsum.statistics import PARTNER_STATISTICS, Replay, Statistics
from tkgrl.agents.pathsum.time_scales import TimedQueries, TimeScales
from tkgrl.agents.pathsum.traces.keys import usable
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.core.arrays import Ints, owners
from tkgrl.nn.indexing import group_sums, take, values
from tkgrl.nn.transfers import like, to_device

LEADS = 2
REPLAYS = 12_000  # Queries of each period.
_OF_SUBJECT = 1 + len(SUBJECT_ROUTES) * len(SPEEDS)
_OF_PARTNER = 1 + (len(PARTNER_ROUTES) + LEADS) * len(SPEEDS)
_ACTIONS = _OF_SUBJECT + _OF_PARTNER
_QUERY_EXTRA = 2 * _ACTIONS + 2  # The statistics, and whether entities have groups.
_ENTITY_EXTRA = LEADS * LANES + PARTNER_STATISTICS
_OF_RELATIONS = ("relations", "query_relation", "bag_relations", "bag_gates", "from_bags")


def _reader(has_attributes: bool) -> Reader:
    return Reader.padded(has_attributes, ("s e",), _ENTITY_EXTRA, _QUERY_EXTRA)


class PortableNetwork(Network):
    """It gives logits for all routes, whether or not the data has groups."""

    def __init__(self, num_relations: int, width: int) -> None:
        super().__init__(_reader(True), num_relations, width, _ACTIONS, _OF_PARTNER)
        self.trust = nn.Parameter(torch.full((_ACTIONS,), 0.5))  # In the log of each action's earlier share.
        self.entity_out.bias.data[1:] -= HEAD_START
        for table in (self.relations, *self.bag_relations):
            nn.init.zeros_(table)

    def portable_weights(self) -> dict[str, torch.Tensor]:
        """All but those that serve the tables of relations."""
        return {name: own for name, own in self.state_dict().items() if not name.startswith(_OF_RELATIONS)}

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        of_query, of_partner = super().forward(inputs)
        shares = like(of_query, inputs.query[:, -_QUERY_EXTRA:][:, :_ACTIONS])
        of_subject, shared = (of_query + self.trust * shares).split([_OF_SUBJECT, _OF_PARTNER], dim=1)
        return of_subject, of_partner + take(shared, owners(inputs.offsets))


class PortablePolicy(nn.Module):
    """One dataset's leads and statistics, with a `network` that other datasets may share."""

    leads: torch.Tensor  # [LEADS, 2 * relations]

    def __init__(
        self, network: PortableNetwork, partners: int, num_relations: int, has_attributes: bool
    ) -> None:
        super().__init__()
        self.network, self.partners, self.reader = network, partners, _reader(has_attributes)
        self._has_attributes = has_attributes
        self._routes = usable(SUBJECT_ROUTES, has_attributes), usable(PARTNER_ROUTES, has_attributes)
        # Of the network's logits at a subject and at a partner, those of the routes that the data has.
        self._columns = [
            np.flatnonzero(
                [True, *np.repeat([bool(usable([key], has_attributes)) for key in keys], len(SPEEDS))]
            )
            for keys in (SUBJECT_ROUTES, (*PARTNER_ROUTES, *LEAD_ROUTES * LEADS))
        ]
        self.statistics = Statistics(2 * num_relations, _ACTIONS)
        self.register_buffer("leads", torch.arange(2 * num_relations).repeat(LEADS, 1))

    def choose_leads(self, traces: Traces, asked: TimedQueries, answers: Ints) -> None:
        self.leads.copy_(torch.from_numpy(ranked_leads(traces, asked, answers, LEADS)))

    def gather(self, traces: Traces, time_scales: TimeScales, facts: Ints, most: int = REPLAYS) -> None:
        """Count the statistics of `facts`, which have inverses, under the present leads."""

        def replay(batch: Ints) -> Replay:
            asked = time_scales.asked(traces.history, batch[:, [0, 1, 3]])
            offsets, partners = self._partners(traces, asked)
            choices, of = (
                open_choices(traces, asked, offsets, partners, self._routes, values(self.leads)),
                asked.take(owners(offsets)),
            )
            direct, onward = (part.chances(batch[:, 2]) for part in choices.actions)
            shares = np.zeros((len(batch), _ACTIONS), dtype=np.float32)
            means = (
                values(group_sums(torch.from_numpy(onward), owners(offsets), len(batch)))
                / np.diff(offsets).clip(1)[:, None]
            )
            shares[:, self._columns[0]], shares[:, _OF_SUBJECT + self._columns[1]] = direct, means
            by_route = onward[:, 2 :: len(SPEEDS)]  # At the medium speed.
            same = self._routes[1].index("s q")
            hits = np.column_stack([*[onward[:, 0]] * 4, by_route[:, [-2, -2, -1, same]]])
            pairs = traces.probes(of.subject, of.relation, partners, of.before)
            cells = states(
                trace_rows(traces, STATE_KEYS, pairs, of.now, [], len(STATE_KEYS) * LANES), STATE_KEYS
            )
            return Replay(
                offsets,
                relation_bags(traces, "s e", pairs),
                cells,
                hits,
                shares / shares.sum(axis=1, keepdims=True),
            )

        self.statistics.gather(facts[np.argsort(facts[:, 3], kind="stable")], replay, most)

    def read(self, traces: Traces, asked: TimedQueries) -> tuple[Ints, Inputs]:
        """The partners that are weighed, and the network's inputs."""
        offsets, partners = self._partners(traces, asked)
        inputs, of = self.reader.read(traces, asked, offsets, partners), asked.take(owners(offsets))
        inputs.query[:, -_QUERY_EXTRA:-1], inputs.query[:, -1] = (
            self.statistics.of_queries(asked),
            self._has_attributes,
        )
        first = self.reader.entity_width - _ENTITY_EXTRA
        for number, leads in enumerate(values(self.leads)):
            onward = traces.find("s q", traces.probes(partners, leads[of.relation], partners, of.before))
            traces.write(onward, of.before, of.now, inputs.entity, first + number * LANES)
        self.statistics.write_lifts(
            asked, offsets, inputs.bags[0], states(inputs.entity), inputs.entity, first + LEADS * LANES
        )
        return partners, inputs

    def features(self, traces: Traces, asked: TimedQueries) -> tuple[Choices, Inputs]:
        """The actions, and what the network reads to weigh them. No weight that learns goes into either."""
        partners, inputs = self.read(traces, asked)
        return open_choices(traces, asked, inputs.offsets, partners, self._routes, values(self.leads)), inputs

    def forward(self, traces: Traces, asked: TimedQueries) -> Choices:
        return self.weigh(*self.features(traces, asked))

    def weigh(self, choices: Choices, inputs: Inputs) -> Choices:
        logits = list(self.network(inputs))
        if not self._has_attributes:
            logits = [
                own.index_select(1, to_device(kept, own.device))
                for own, kept in zip(logits, self._columns, strict=True)
            ]
        return weighed(choices, logits)

    def _partners(self, traces: Traces, asked: TimedQueries) -> tuple[Ints, Ints]:
        fastest = traces.scheme.constants[0]
        return traces.history.strongest_partners(
            asked.subject, asked.relation, asked.before, self.partners, fastest
        )


EitherPolicy = PathSumPolicy | PortablePolicy
