"""PathSum's networks. They have weights for relations, and none for entities."""

import torch
from torch import nn

from tkgrl._kernels.pathsum_layers import bag_sums, modulate
from tkgrl._kernels.routes import BAG_KINDS, SPEEDS
from tkgrl._kernels.traces import LANES
from tkgrl._utils.arrays import Floats, owners
from tkgrl._utils.tensors import like, take
from tkgrl.agents.pathsum.actions import PARTNER_ROUTES, SUBJECT_ROUTES
from tkgrl.agents.pathsum.inputs import Inputs, Reader
from tkgrl.agents.pathsum.statistics import PARTNER_STATISTICS

_RELATION_WIDTH, _QUERY_WIDTH, _BAG_WIDTH, _LAST_WIDTH = 64, 128, 32, 32
_NARROW = 16

LEADS = 2
HEAD_START = 3.0  # Of stopping at a partner over its many routes, before training.
OF_SUBJECT = 1 + len(SUBJECT_ROUTES) * len(SPEEDS)
_OF_PARTNER = 1 + (len(PARTNER_ROUTES) + LEADS) * len(SPEEDS)
ACTIONS = OF_SUBJECT + _OF_PARTNER
QUERY_EXTRA = 2 * ACTIONS + 2  # The statistics, and whether entities have groups.
ENTITY_EXTRA = LEADS * LANES + PARTNER_STATISTICS
_OF_RELATIONS = ("relations", "query_relation", "bag_relations", "bag_gates", "from_bags")


class StandardisedLinear(nn.Linear):
    """A linear layer on standardised inputs. The scaling is folded into the weights, so it costs nothing."""

    mean: torch.Tensor
    spread: torch.Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))

    def fit(self, sample: Floats) -> None:
        if len(sample):
            self.mean.copy_(torch.from_numpy(sample.mean(axis=0, dtype=float)))
            # The floor stops an input that hardly varied in training from swamping the others later.
            self.spread.copy_(torch.from_numpy(sample.std(axis=0, dtype=float)).clamp(min=0.2))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight = self.weight / self.spread
        return nn.functional.linear(input, weight, self.bias - weight @ self.mean)


class Network(nn.Module):
    """Gives logits for each query, and for each entity in the light of its query."""

    def __init__(
        self, reader: Reader, num_relations: int, width: int, query_logits: int, entity_logits: int
    ) -> None:
        super().__init__()
        relations, bags = 2 * num_relations, len(reader.bag_keys)
        self.relations = nn.Parameter(torch.randn(relations, _RELATION_WIDTH) * 0.3)
        self.query_traces = StandardisedLinear(reader.query_width, _QUERY_WIDTH)
        self.query_relation = nn.Linear(_RELATION_WIDTH, _QUERY_WIDTH, bias=False)
        self._parts = [width, width, query_logits]
        self.query_out = nn.Sequential(nn.ReLU(), nn.Dropout(0.2), nn.Linear(_QUERY_WIDTH, sum(self._parts)))

        self.bag_relations = nn.ParameterList(
            torch.randn(relations, BAG_KINDS, _BAG_WIDTH) * 0.1 for _ in range(bags)
        )
        self.bag_gates = nn.Linear(_RELATION_WIDTH, bags * _BAG_WIDTH)
        self.from_bags = nn.Parameter(torch.randn(bags, _BAG_WIDTH, width) * _BAG_WIDTH**-0.5)
        self.entity_traces = StandardisedLinear(reader.entity_width, width)
        self.entity_hidden = nn.Linear(width, _LAST_WIDTH)
        self.entity_out = nn.Linear(_LAST_WIDTH, entity_logits)

    def matrices(self) -> list[nn.Parameter]:
        """The weights of the layers that are not narrow. Tables of relations are none of them."""
        weights = (
            module.get_parameter("weight") for module in self.modules() if isinstance(module, nn.Linear)
        )
        return [weight for weight in weights if min(weight.shape) >= _NARROW]

    def standardise(self, sample: Inputs) -> None:
        self.query_traces.fit(sample.query)
        self.entity_traces.fit(sample.entity)

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """[Q, query logits] and [P, entity logits]."""
        query, entity = (like(self.relations, rows) for rows in (inputs.query, inputs.entity))
        state = self.query_traces(query)
        hidden = self.entity_traces(entity)
        if len(self.relations):  # In pretraining there are none.
            relation = take(self.relations, inputs.relation)
            state = state + self.query_relation(relation)
            self._add_bags(hidden, relation, inputs)
        gain, shift, query_logits = self.query_out(state).split(self._parts, dim=1)
        hidden = modulate(hidden, 1 + gain, shift, inputs.offsets, floor=0)
        return query_logits, self.entity_out(self.entity_hidden(hidden).relu_())

    def _add_bags(self, hidden: torch.Tensor, relation: torch.Tensor, inputs: Inputs) -> None:
        gates = (1 + self.bag_gates(relation)).split(_BAG_WIDTH, dim=1)
        for bags, table, gate, weight in zip(
            inputs.bags, self.bag_relations, gates, self.from_bags, strict=True
        ):
            sums = bag_sums(table, bags.offsets, bags.relation, bags.weights)
            if bags.of_rows is not None:
                sums = take(sums, bags.of_rows)
            hidden.addmm_(modulate(sums, gate, torch.zeros_like(gate), inputs.offsets), weight)


def portable_reader(has_attributes: bool) -> Reader:
    """It gives inputs of one width, whether or not the data has groups."""
    return Reader.padded(has_attributes, ("s e",), ENTITY_EXTRA, QUERY_EXTRA)


class PortableNetwork(Network):
    """The policy's network, whose weights can be pretrained on other data.

    It gives logits for all routes, whether or not the data has groups. Its tables of relations start at zero,
    and add only what training on the data itself teaches.
    """

    def __init__(self, num_relations: int, width: int) -> None:
        super().__init__(portable_reader(True), num_relations, width, ACTIONS, _OF_PARTNER)
        self.trust = nn.Parameter(torch.full((ACTIONS,), 0.5))  # In the log of each action's earlier share.
        self.entity_out.bias.data[1:] -= HEAD_START
        for table in (self.relations, *self.bag_relations):
            nn.init.zeros_(table)

    def portable_weights(self) -> dict[str, torch.Tensor]:
        """All but those that serve the tables of relations."""
        return {
            name: weights for name, weights in self.state_dict().items() if not name.startswith(_OF_RELATIONS)
        }

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        of_query, of_partner = super().forward(inputs)
        shares = like(of_query, inputs.query[:, -QUERY_EXTRA:][:, :ACTIONS])
        of_subject, shared = (of_query + self.trust * shares).split([OF_SUBJECT, _OF_PARTNER], dim=1)
        return of_subject, of_partner + take(shared, owners(inputs.offsets))
