"""The static graph: entities start from the words of their names."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from tkgrl.core.arrays import Ints
from tkgrl.nn.indexing import take
from tkgrl.nn.layers import block_product

SLOPE = 11 / 48  # Of the leaky ReLU: the mean of the paper's random one.
_BLOCK_BOUND = 0.17


class StaticGraph(nn.Module):
    """Links "A (B)" to the word A by type 0 and to B by type 1, and any other name to itself by type 2."""

    def __init__(self, parts: Sequence[tuple[str, str]], width: int) -> None:
        super().__init__()
        numbers: dict[str, int] = {}
        # [entities, 2]. A whole name's one link is listed twice, which leaves its mean unchanged.
        self._words = np.array(
            [
                [numbers.setdefault(word or group, len(numbers)) for word in (role, group)]
                for role, group in parts
            ]
        )
        self._types = np.array([(0, 1) if role else (2, 2) for role, _ in parts])
        self.words = nn.Parameter(nn.init.xavier_normal_(torch.empty(len(numbers), width)))
        self.blocks = nn.Parameter(torch.empty(3, 2, 2, width // 2).uniform_(-_BLOCK_BOUND, _BLOCK_BOUND))

    def forward(self, entities: Ints) -> torch.Tensor:
        """[entities, width], not yet of unit length."""
        first, second = (
            block_product(take(self.words, words), take(self.blocks, types))
            for words, types in zip(self._words[entities].T, self._types[entities].T, strict=True)
        )
        return nn.functional.leaky_relu((first + second) / 2, SLOPE)
