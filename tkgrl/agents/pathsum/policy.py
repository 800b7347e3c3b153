"""PathSum's policy: what it reads about a query, its leads, and how it weighs the first actions."""

from collections.abc import Sequence
from functools import partial
from typing import Self, cast

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.routes import SPEEDS
from tkgrl._kernels.traces import LANES
from tkgrl._utils.arrays import Ints, owners
from tkgrl._utils.tensors import as_numpy, group_sums, to_device
from tkgrl.agents.pathsum.actions import LEAD_ROUTES, PARTNER_ROUTES, SUBJECT_ROUTES
from tkgrl.agents.pathsum.choices import Choices, open_choices, weighed
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.correction import Correction
from tkgrl.agents.pathsum.inputs import Inputs, Reader, relation_bags, trace_rows
from tkgrl.agents.pathsum.network import (
    ACTIONS,
    HEAD_START,
    LEADS,
    OF_SUBJECT,
    QUERY_EXTRA,
    Network,
    PortableNetwork,
    portable_reader,
)
from tkgrl.agents.pathsum.statistics import STATE_KEYS, Replay, Statistics, states
from tkgrl.agents.pathsum.time_scales import TimedQueries, TimeScales
from tkgrl.agents.pathsum.traces.keys import usable
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.data.columns import OBJECT, STEP, queries_of

REPLAYS = 12_000  # Queries of each period, from which the statistics are counted.

_PARTNERS = 8
_MEDIUM = 2  # The time constant under which facts are weighed.


class PathSumPolicy(nn.Module):
    """One dataset's leads and statistics, with a network that weighs its actions.

    A `PortableNetwork` knows a relation by the statistics, so that several datasets can share it. Any other
    knows a relation only by weights of its own, and its policy has no statistics and a single lead.
    """

    leads: torch.Tensor  # [leads, 2 * relations]

    def __init__(
        self, network: Network, partners: int, num_relations: int, has_attributes: bool, hops: int = 2
    ) -> None:
        super().__init__()
        self.network, self.partners, self._hops = network, partners, hops
        self._has_attributes = has_attributes
        self._routes = usable(SUBJECT_ROUTES, has_attributes), usable(PARTNER_ROUTES, has_attributes)
        is_portable = isinstance(network, PortableNetwork)
        self.reader = portable_reader(has_attributes) if is_portable else _plain_reader(has_attributes)
        self.statistics = Statistics(2 * num_relations, ACTIONS) if is_portable else None
        self.correction: Correction | None = None  # Only in place of training.
        self.register_buffer("leads", torch.arange(2 * num_relations).repeat(LEADS if is_portable else 1, 1))
        # Of a portable network's logits at a subject and at a partner, those of the routes that the data has.
        self._columns = [
            _usable_columns(SUBJECT_ROUTES, has_attributes),
            _usable_columns((*PARTNER_ROUTES, *LEAD_ROUTES * LEADS), has_attributes),
        ]

    @classmethod
    def of(cls, config: PathSumConfig, num_relations: int, has_attributes: bool) -> Self:
        """With the network that `config` asks for."""
        network: Network
        if config.statistics:
            network = PortableNetwork(num_relations, config.width)
        else:
            at_subject = len(usable(SUBJECT_ROUTES, has_attributes))
            at_partner = len(usable(PARTNER_ROUTES, has_attributes)) + len(LEAD_ROUTES)
            logits = 1 + at_subject * len(SPEEDS), 1 + at_partner * len(SPEEDS)
            network = Network(_plain_reader(has_attributes), num_relations, config.width, *logits)
            network.entity_out.bias.data[1:] -= HEAD_START
        return cls(network, config.partners, num_relations, has_attributes, config.hops)

    def forward(self, traces: Traces, queries: TimedQueries) -> Choices:
        return self.weigh(*self.features(traces, queries))

    def features(self, traces: Traces, queries: TimedQueries) -> tuple[Choices, Inputs]:
        """The actions, and what the network reads to weigh them. No weight that learns goes into either."""
        partners, inputs = self.read(traces, queries)
        choices = open_choices(traces, queries, inputs.offsets, partners, self._routes, as_numpy(self.leads))
        return choices, inputs

    def read(self, traces: Traces, queries: TimedQueries) -> tuple[Ints, Inputs]:
        """The partners that are weighed, and the network's inputs."""
        offsets, partners = self._partners(traces, queries)
        inputs = self.reader.read(traces, queries, offsets, partners)

        # A partner's row ends with a trace of each lead, and then with any statistics.
        by_partner = queries.take(owners(offsets))
        column = self.reader.entity_width - self.reader.extra
        for leads in as_numpy(self.leads):
            probes = traces.probes(partners, leads[by_partner.relation], partners, by_partner.before)
            traces.write(traces.find("s q", probes), by_partner.before, by_partner.now, inputs.entity, column)
            column += LANES
        if self.statistics is not None:
            inputs.query[:, -QUERY_EXTRA:-1] = self.statistics.of_queries(queries)
            inputs.query[:, -1] = self._has_attributes
            cells = states(inputs.entity)
            self.statistics.write_lifts(queries, offsets, inputs.bags[0], cells, inputs.entity, column)
        return partners, inputs

    def weigh(self, choices: Choices, inputs: Inputs) -> Choices:
        logits = list(self.network(inputs))
        if self.statistics is not None and not self._has_attributes:
            logits = [
                table.index_select(1, to_device(columns, table.device))
                for table, columns in zip(logits, self._columns, strict=True)
            ]
        choices = weighed(choices, logits, goes_on=self._hops > 1)
        if self.correction is not None:
            self.correction(choices, inputs)
        return choices

    def add_correction(self) -> None:
        """Give it one that changes nothing as yet."""
        self.correction = Correction(sum(map(len, self._columns)) - 1).to(self.leads.device)

    @torch.no_grad()
    def fit_correction(self, traces: Traces, queries: TimedQueries, answers: Ints) -> None:
        self.add_correction()
        choices, inputs = self.features(traces, queries)
        cast(Correction, self.correction).fit(self.weigh(choices, inputs), inputs, answers)

    def choose_leads(self, traces: Traces, queries: TimedQueries, answers: Ints) -> None:
        self.leads.copy_(torch.from_numpy(ranked_leads(traces, queries, answers, len(self.leads))))

    def gather(self, traces: Traces, time_scales: TimeScales, facts: Ints, most: int = REPLAYS) -> None:
        """Count any statistics of `facts`, which have inverses, under the present leads."""
        if self.statistics is not None:
            in_order = facts[np.argsort(facts[:, STEP], kind="stable")]
            self.statistics.gather(in_order, partial(self._replay, traces, time_scales), most)

    def _replay(self, traces: Traces, time_scales: TimeScales, facts: Ints) -> Replay:
        """How each action would have done on the queries of `facts`."""
        queries = time_scales.asked(traces.history, queries_of(facts))
        offsets, partners = self._partners(traces, queries)
        choices = open_choices(traces, queries, offsets, partners, self._routes, as_numpy(self.leads))
        direct, onward = (table.chances(facts[:, OBJECT]) for table in choices.actions)

        onward_sums = as_numpy(group_sums(torch.from_numpy(onward), owners(offsets), len(facts)))
        shares = np.zeros((len(facts), ACTIONS), dtype=np.float32)
        shares[:, self._columns[0]] = direct
        shares[:, OF_SUBJECT + self._columns[1]] = onward_sums / np.diff(offsets).clip(1)[:, None]

        # For each lift, whether the partner was the answer, or how well one of its routes led there.
        by_route = onward[:, 2 :: len(SPEEDS)]  # At the medium speed.
        same_relation = self._routes[1].index("s q")
        hits = np.column_stack([*[onward[:, 0]] * 4, by_route[:, [-2, -2, -1, same_relation]]])

        by_partner = queries.take(owners(offsets))
        pairs = traces.probes(by_partner.subject, by_partner.relation, partners, by_partner.before)
        rows = trace_rows(traces, STATE_KEYS, pairs, by_partner.now, [], len(STATE_KEYS) * LANES)
        bags = relation_bags(traces, "s e", pairs)
        return Replay(
            offsets, bags, states(rows, STATE_KEYS), hits, shares / shares.sum(axis=1, keepdims=True)
        )

    def _partners(self, traces: Traces, queries: TimedQueries) -> tuple[Ints, Ints]:
        fastest = traces.scheme.constants[0]
        return traces.history.strongest_partners(
            queries.subject, queries.relation, queries.before, self.partners, fastest
        )


def _plain_reader(has_attributes: bool) -> Reader:
    return Reader.of(has_attributes, ("s e",), LANES)


def _usable_columns(routes: Sequence[str], has_attributes: bool) -> Ints:
    """The first logit is for stopping or jumping. Then each route has one for each speed."""
    is_usable = [bool(usable([route], has_attributes)) for route in routes]
    return np.flatnonzero([True, *np.repeat(is_usable, len(SPEEDS))])


def ranked_leads(traces: Traces, queries: TimedQueries, answers: Ints, count: int) -> Ints:
    """[count, relations]: the other r by which "s to m, then m r e" most often found each q's answer e.

    Only answers that were not yet partners of their subject count. A relation with too few is its own lead.
    """
    relations = 2 * traces.history.num_relations
    pairs = traces.find("s e", traces.probes(queries.subject, queries.relation, answers, queries.before))
    new = np.flatnonzero(traces.last_step(pairs) < 0)
    queries, answers = queries.take(new), answers[new]
    offsets, partners = traces.history.strongest_partners(
        queries.subject, queries.relation, queries.before, _PARTNERS, traces.scheme.constants[0]
    )
    query = owners(offsets)
    links = traces.split(
        "s e", "q", traces.probes(partners, queries.relation[query], answers[query], queries.before[query])
    )
    via = partners[owners(links.offsets)]
    of = queries.take(query[owners(links.offsets)])
    whole = traces.find("s q", traces.probes(via, links.value, via, of.before))
    chance = traces.counts(links.found, of.before)[:, _MEDIUM] / (
        traces.counts(whole, of.before)[:, _MEDIUM] + 0.5
    )

    other = links.value != of.relation
    codes, rows = np.unique((of.relation * relations + links.value)[other], return_inverse=True)
    relation, lead = np.divmod(codes, relations)
    order = np.lexsort((-np.bincount(rows, chance[other], minlength=len(codes)), relation))
    relation = relation[order]
    lead = lead[order]
    leads = np.tile(np.arange(relations), (count, 1))
    rank = np.arange(len(order)) - np.searchsorted(relation, relation)
    leads[rank[rank < count], relation[rank < count]] = lead[rank < count]
    return leads
