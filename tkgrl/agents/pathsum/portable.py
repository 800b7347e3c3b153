"""The network that suits any dataset: it knows a relation by statistics of the history.

Its tables of relations start at zero, and add only what training on the data itself teaches.
"""

import torch
from torch import nn

from tkgrl._kernels.routes import SPEEDS
from tkgrl._kernels.traces import LANES
from tkgrl._utils.arrays import owners
from tkgrl._utils.tensors import like, take
from tkgrl.agents.pathsum.actions import PARTNER_ROUTES, SUBJECT_ROUTES
from tkgrl.agents.pathsum.inputs import Inputs, Reader
from tkgrl.agents.pathsum.network import Network
from tkgrl.agents.pathsum.statistics import PARTNER_STATISTICS

LEADS = 2
HEAD_START = 3.0  # Of stopping at a partner over its many routes, before training.
OF_SUBJECT = 1 + len(SUBJECT_ROUTES) * len(SPEEDS)
_OF_PARTNER = 1 + (len(PARTNER_ROUTES) + LEADS) * len(SPEEDS)
ACTIONS = OF_SUBJECT + _OF_PARTNER
QUERY_EXTRA = 2 * ACTIONS + 2  # The statistics, and whether entities have groups.
ENTITY_EXTRA = LEADS * LANES + PARTNER_STATISTICS
_OF_RELATIONS = ("relations", "query_relation", "bag_relations", "bag_gates", "from_bags")


def portable_reader(has_attributes: bool) -> Reader:
    """It gives inputs of one width, whether or not the data has groups."""
    return Reader.padded(has_attributes, ("s e",), ENTITY_EXTRA, QUERY_EXTRA)


class PortableNetwork(Network):
    """It gives logits for all routes, whether or not the data has groups."""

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
