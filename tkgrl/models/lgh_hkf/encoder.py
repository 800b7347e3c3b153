"""The local encoder: graph layers and GRUs forwards over the window, and GRUs back again."""

import torch
from torch import nn
from torch.nn.functional import normalize

from tkgrl.core.arrays import Ints
from tkgrl.models.evolving.forecaster import Evolved
from tkgrl.models.evolving.unit import SnapshotUnit
from tkgrl.models.lgh_hkf.config import LGHConfig
from tkgrl.nn.layers import uniform_parameter


class BackwardPass(nn.Module):
    """The second half of a BiGRU. It starts as no change to the first."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, width)
        self.of_forward, self.of_backward = (
            nn.Parameter(torch.eye(width)),
            nn.Parameter(torch.zeros(width, width)),
        )
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, start: torch.Tensor, inputs: list[torch.Tensor], ahead: torch.Tensor) -> torch.Tensor:
        """The forward pass's last state `ahead`, merged with one that read `inputs` from last to first."""
        back = start
        for heard in reversed(inputs):
            back = normalize(self.cell(heard, back))
        return normalize(torch.addmm(self.bias, ahead, self.of_forward).addmm_(back, self.of_backward))


class LocalEncoder(SnapshotUnit):
    def __init__(self, config: LGHConfig, num_relations: int) -> None:
        super().__init__(config, num_relations)
        width = config.width
        self.entity_cell = nn.GRUCell(width, width)
        self.edge_norms = nn.ModuleList(nn.BatchNorm1d(2) for _ in range(config.layers))
        # For each layer, a convolution of width 1: the weights of subject and relation, and a bias.
        self.edge_mixes = uniform_parameter(2, config.layers, 3)
        self.entities_back = BackwardPass(width, width) if config.backward_pass else None
        self.relations_back = BackwardPass(2 * width, width) if config.backward_pass else None
        if config.copying_start:
            self._pass_neighbours_on()

    @torch.no_grad()
    def _pass_neighbours_on(self) -> None:
        """From a random start, training learns facts by heart and never finds that the window holds them."""
        self.edge_mixes.copy_(torch.tensor([1.0, 0.2, 0.0]))
        self.edge_mixes[1:] *= 0.02  # Later layers start by keeping what the first has heard.
        for matrix in (*self.from_edges, *self.active_loops, *self.idle_loops):
            matrix.mul_(0.1).diagonal().add_(1)
        cell = self.entity_cell
        for weights in cell.parameters():
            weights.mul_(0.1)
        cell.weight_ih.chunk(3)[2].diagonal().add_(1)  # The part that proposes the new state.

    def messages(self, layer: int, subjects: torch.Tensor, relations: torch.Tensor) -> torch.Tensor:
        subjects, relations = self.edge_norms[layer](torch.stack([subjects, relations], dim=1)).unbind(1)
        of_subject, of_relation, bias = self.edge_mixes[layer]
        return of_subject * subjects + of_relation * relations + bias

    def forward(self, start: torch.Tensor, window: list[Ints]) -> Evolved:
        entities = start
        relations: torch.Tensor = self.relations
        relation_inputs, entity_inputs, trail = [], [], []
        for facts in window:
            relation_inputs.append(self.relation_inputs(entities, facts))
            relations = normalize(self.relation_cell(relation_inputs[-1], relations))
            entity_inputs.append(self.convolved(entities, relations, facts))
            entities = normalize(self.entity_cell(entity_inputs[-1], entities))
            trail.append(entities)
        if self.entities_back and self.relations_back:
            entities = self.entities_back(start, entity_inputs, entities)
            relations = self.relations_back(self.relations, relation_inputs, relations)
        return Evolved(entities, relations, trail)
