"""An entity at a date: a token for each snapshot before it, and self-attention over those."""

import numpy as np
import torch
from torch import nn

from tkgrl.core.arrays import Ints, owners, unique_rows
from tkgrl.graph.history import History
from tkgrl.models.ftag.config import FTAGConfig
from tkgrl.nn.indexing import bag_means, take
from tkgrl.nn.transfers import as_numpy, to_device

_SPREAD = 0.3


class Encoder(nn.Module):
    background: torch.Tensor
    positions: torch.Tensor

    def __init__(self, config: FTAGConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        width, self._window, self._heads = config.width, config.window, config.heads
        self.entities = nn.Parameter(_SPREAD * torch.randn(num_entities, width))
        self.relations = nn.Parameter(_SPREAD * torch.randn(2 * num_relations, width))
        self.aggregate, self.readout = (
            nn.Linear(2 * width, width),
            nn.Linear(config.window * 2 * width, width),
        )
        self.attend, self.attended = nn.Linear(2 * width, 6 * width), nn.Linear(2 * width, 2 * width)
        self.feed_forward = nn.Sequential(
            nn.Linear(2 * width, config.feed_forward),
            nn.ReLU(inplace=True),
            nn.Linear(config.feed_forward, 2 * width),
        )
        self.first_norm, self.second_norm = nn.LayerNorm(2 * width), nn.LayerNorm(2 * width)
        angles = torch.arange(config.window)[:, None] * 1e4 ** (-torch.arange(width) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1), False)
        # Which relations make neighbours. The others' embeddings are never trained.
        self.register_buffer("background", torch.ones(num_relations, dtype=torch.bool))
        if config.copying_start:
            self._pass_neighbours_on()

    @torch.no_grad()
    def _pass_neighbours_on(self) -> None:
        """Set weights under which h is about the mean of the neighbours' embeddings."""
        width = self.entities.shape[1]
        for layer in (self.aggregate, self.attended, self.feed_forward[-1], self.readout):
            for weights in layer.parameters():
                weights.mul_(0.1)
        self.aggregate.weight[:, width:].diagonal().add_(2)
        for block in self.readout.weight.split(2 * width, dim=1):
            block.diagonal().add_(2)
        # No neighbours make about zero.
        self.readout.bias.sub_(self.readout(self.sequence(torch.zeros_like(self.positions)[None]).flatten()))

    def forward(self, history: History, entities: Ints, steps: Ints) -> tuple[torch.Tensor, Ints]:
        """[h; v] for each distinct entity and step, and the row of each that was asked for."""
        distinct, rows = unique_rows(np.column_stack([entities, steps]))
        own = take(self.entities, distinct[:, 0])
        tokens = torch.cat(
            [self.snapshots(history, *distinct.T), own[:, None].expand(-1, self._window, -1)], dim=2
        )
        # The inputs are mostly position codes, so a ReLU here would die for all entities at once.
        states = (self.readout(self.sequence(tokens).flatten(1)) / self._window).tanh()
        return torch.cat([states, own], dim=1), rows

    def snapshots(self, history: History, entities: Ints, steps: Ints) -> torch.Tensor:
        """[entities, window, width], oldest first. A snapshot without neighbours gives zero."""
        edges, window = history.recent_edges(entities, steps, self._window), self._window
        kept = as_numpy(self.background)[edges.relation % len(self.background)]
        slots, sizes = np.unique((owners(edges.offsets) * window + edges.gap - 1)[kept], return_counts=True)
        offsets = np.append(0, sizes.cumsum())
        means = [
            bag_means(self.relations, offsets, edges.relation[kept]),
            bag_means(self.entities, offsets, edges.entity[kept]),
        ]
        heard = self.aggregate(torch.cat(means, dim=1)).relu()
        table = heard.new_zeros(len(entities) * window, heard.shape[1])
        return table.index_copy_(0, to_device(slots, table.device), heard).unflatten(0, (-1, window)).flip(1)

    def sequence(self, tokens: torch.Tensor) -> torch.Tensor:
        """One Transformer encoder layer. Empty snapshots stay unmasked: they still carry the entity."""
        tokens = tokens + self.positions
        query, key, value = self.attend(tokens).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        heard = nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = self.first_norm(tokens + self.attended(heard))
        return self.second_norm(tokens + self.feed_forward(tokens))
