"""The weights of the merged walk: one layer for each hop, and none for any entity."""

import math
from typing import NamedTuple

import torch
from torch import nn

from tkgrl._kernels.merged_layers import LOGIT_BOUND, Offers, profiles
from tkgrl._kernels.merged_states import AGES, CROWDS
from tkgrl._kernels.pathsum_layers import modulate
from tkgrl._utils.arrays import Ints
from tkgrl._utils.tensors import take

# Those of a layer's weights that have a row for each relation and inverse.
RELATION_TABLES = ("asked", "asked_wishes", "relations")
NUMBERS = 2  # That a state reads besides its vectors.

_HEAD_START = 4.0  # Of the logit of a relation that is favoured.


class FactTables(NamedTuple):
    """For each use of a fact, a table with a row for each relation, and one with a row for each context."""

    profile: tuple[torch.Tensor, torch.Tensor]  # To describe the entity that has it.
    key: tuple[torch.Tensor, torch.Tensor]  # To be chosen.
    message: tuple[torch.Tensor, torch.Tensor]  # To be told to the entity that it leads to.


_USES = len(FactTables._fields)


def context_features() -> torch.Tensor:
    """[AGES * CROWDS, features]. Near ages get like features, so that what is learned of one carries over."""
    age, crowd = (
        part.flatten()[:, None] for part in torch.meshgrid(*map(torch.arange, (AGES, CROWDS)), indexing="ij")
    )
    near_age = torch.exp(-(((age - torch.arange(1, AGES, 2)) / 2) ** 2)) * (age > 0)
    return torch.cat([age == 0, age / 16, near_age, crowd / 4, crowd == torch.arange(CROWDS)], dim=1)


class HopLayer(nn.Module):
    """Gives the states that are reached by one hop their vectors, and from those their wishes."""

    def __init__(self, num_relations: int, width: int, features: int) -> None:
        super().__init__()
        self._width = width
        self.asked = nn.Parameter(torch.randn(2 * num_relations, 4 * width) * 0.3)
        self.asked_wishes = nn.Parameter(torch.zeros(2 * num_relations, width))
        self.relations = nn.Parameter(torch.randn(2 * num_relations, _USES * width) * 0.5)
        self.contexts = nn.Linear(features, _USES * width)
        self.hidden = nn.Linear(4 * width + NUMBERS, 2 * width)
        self.vector = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)
        self.wanted = nn.Linear(width, width)
        self.stop = nn.Linear(width, 1)

    def tables(self, features: torch.Tensor) -> FactTables:
        """From the `context_features`."""
        relations = self.relations.chunk(_USES, dim=1)
        contexts = self.contexts(features).chunk(_USES, dim=1)
        key_scale = 2 / math.sqrt(self._width)
        return FactTables(
            profile=(relations[0].contiguous(), 1 + contexts[0]),
            key=(relations[1] * key_scale, contexts[1] * key_scale),
            message=(1 + relations[2], contexts[2].contiguous()),
        )

    def wishes(self, vectors: torch.Tensor, relations: Ints) -> torch.Tensor:
        """What states with these `vectors` look for in a fact, given the `relations` of their queries."""
        return self.wanted(vectors) + take(self.asked_wishes, relations)

    @torch.no_grad()
    def favour(self, asked: int, crossed: int, features: torch.Tensor) -> None:
        """Make a query of the relation `asked` start out wishing to cross the relation `crossed` next."""
        key = self.tables(features).key[0][crossed]
        self.asked_wishes[asked] += _HEAD_START * key / key.square().sum()

    def forward(
        self,
        arrived: list[torch.Tensor],
        tables: FactTables,
        offers: Offers,
        relations: Ints,
        offsets: Ints,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each state's vector, and its weight for stopping.

        Args:
            arrived: The mean and the sum of its messages, its entity's earlier vector, and its `NUMBERS`.
            tables: This layer's.
            offers: The facts of its entity.
            relations: What each query asks.
            offsets: Query i has the states `offsets[i]:offsets[i + 1]`.
        """
        hidden = self.hidden(torch.cat([profiles(*tables.profile, offers), *arrived], dim=1))
        gain, shift = take(self.asked, relations).chunk(2, dim=1)
        vectors = self.norm(self.vector(modulate(hidden, 1 + gain, shift, offsets, floor=0)) + arrived[0])
        return vectors, self.stop(vectors)[:, 0].clamp(-LOGIT_BOUND, LOGIT_BOUND).exp()
