"""One small network, pretrained on other tables, gives the distribution of a series' count in a window."""

from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.seeding import seeded
from tkgrl._utils.tensor_files import unpacked_tensors
from tkgrl.outlooks.totals.series import INPUTS, Reading

SHIPPED = Path(__file__).with_name("pretrained.safetensors")
LEVELS = (np.arange(20) + 0.5) / 20  # Of the quantiles that it gives.
DRAWS = (np.arange(200) + 0.5) / 200  # The levels that stand for a whole distribution.

_WIDTH = 96
_GATE = 0.3
_HALVINGS, _MOST_SHIFT = 40, 30.0


class CountNetwork(nn.Module):
    """Gives the logit of any row, and the quantiles of the log of their number if there are any.

    A count of n stands for the stretch from n - 1/2 to n + 1/2, so that quantiles are continuous.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(INPUTS, _WIDTH),
            nn.GELU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.GELU(),
            nn.Linear(_WIDTH, 2 + len(LEVELS) + INPUTS),
        )

    def forward(self, inputs: torch.Tensor, base: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        any_row, median, spread, gaps, gates = self.layers(inputs).split(
            [1, 1, 1, len(LEVELS) - 1, INPUTS], dim=1
        )
        # The median also takes a share of each input, so a trusted swing counts in full, however large.
        median = median + _GATE * (gates * inputs).sum(dim=1, keepdim=True)
        steps = nn.functional.pad((spread + gaps - 2.5).clamp(max=1).exp().cumsum(dim=1), (1, 0))
        middle = steps[:, len(LEVELS) // 2 - 1 : len(LEVELS) // 2 + 1].mean(dim=1, keepdim=True)
        return 2 * any_row[:, 0], base[:, None] + median + steps - middle


@cache
def shipped_network() -> CountNetwork:
    with seeded(0):  # Making one draws weights, which must not move the caller's random stream.
        network = CountNetwork()
    network.load_state_dict(unpacked_tensors(SHIPPED)[0])
    return network.eval()


class Counts(NamedTuple):
    """The distribution of each of some series' counts."""

    logit: Floats  # Of any row.
    log_quantiles: Floats  # [series, LEVELS], given that there is one.

    @classmethod
    @torch.no_grad()
    def of(cls, network: CountNetwork, reading: Reading) -> Self:
        outputs = network(
            torch.from_numpy(np.ascontiguousarray(reading.inputs)), torch.from_numpy(reading.base)
        )
        return cls(*(output.double().numpy() for output in outputs))

    @property
    def chance(self) -> Floats:
        return 1 / (1 + np.exp(-self.logit))

    @property
    def mean(self) -> Floats:
        return self.chance * np.exp(self.log_quantiles).mean(axis=1).clip(1)

    def take(self, rows: Ints | slice) -> "Counts":
        return Counts(self.logit[rows], self.log_quantiles[rows])

    def adding_up_to(self, total: float) -> "Counts":
        """With the odds of any row and the number of rows all multiplied by one factor, so that means do."""
        odds, sizes = np.exp(-self.logit), np.exp(self.log_quantiles).mean(axis=1)
        low, high = -_MOST_SHIFT, _MOST_SHIFT
        for _ in range(_HALVINGS):
            shift = (low + high) / 2
            means = (sizes * np.exp(shift)).clip(1) / (1 + odds * np.exp(-shift))
            low, high = (shift, high) if means.sum() < total else (low, shift)
        return Counts(self.logit + shift, self.log_quantiles + shift)

    def draws(self) -> Floats:
        """[series, DRAWS]: whole numbers in rising order, each as likely as the others."""
        chance = self.chance[:, None]
        level = (DRAWS - (1 - chance)) / chance  # Within the part of the distribution that has rows.
        place = (level * len(LEVELS) - 0.5).clip(-0.5, len(LEVELS) - 0.5)
        below = np.floor(place).clip(0, len(LEVELS) - 2).astype(int)
        lower, upper = (np.take_along_axis(self.log_quantiles, below + n, axis=1) for n in (0, 1))
        return np.where(level < 0, 0, np.exp(lower + (upper - lower) * (place - below)).round().clip(1))
