"""Small layers that several networks share."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from tkgrl._utils.arrays import Ints
from tkgrl._utils.tensors import to_device


def uniform_parameter(fan_in: int, *shape: int) -> nn.Parameter:
    """Torch's usual start for a layer with `fan_in` inputs."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def xavier_parameter(*shape: int) -> nn.Parameter:
    """Xavier's uniform start, with the gain for a ReLU."""
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape), gain=math.sqrt(2)))


def dropout(tensor: torch.Tensor, rate: float) -> torch.Tensor:
    """Several times as fast on a CPU as torch's own, since one random word decides four entries."""
    return tensor * dropout_scales(tensor, tensor.shape, rate) if rate else tensor


def dropout_scales(kind: torch.Tensor, shape: Sequence[int], rate: float) -> torch.Tensor:
    """What `dropout` multiplies by, with the device and the type of `kind`."""
    count = math.prod(shape)
    words = kind.new_empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[:count].view(tuple(shape)).to(kind.dtype)
    return draws.ge_((rate - 0.5) * 2**16).mul_(1 / (1 - rate))


def block_product(rows: torch.Tensor, blocks: torch.Tensor) -> torch.Tensor:
    """Each of `rows` [n, width] times its own block-diagonal matrix, given as [n, 2, 2, width / 2].

    A block mixes entry k of a row with entry k + width / 2, which keeps every product contiguous.
    """
    first, second = rows[:, None].chunk(2, dim=2)
    of_first, of_second = blocks.unbind(1)
    return torch.addcmul(first * of_first, second, of_second).flatten(1)


class TimeCode(nn.Module):
    """cos(w gap + b), or cos(exp(v) log(1 + gap) + b), with learned frequencies and phases."""

    def __init__(self, width: int, log: bool, ticks_per_step: int = 1) -> None:
        super().__init__()
        self.log, self.ticks_per_step = log, ticks_per_step
        frequency = torch.linspace(math.log(3), math.log(0.2), width) if log else torch.logspace(0, -9, width)
        self.frequency = nn.Parameter(frequency)
        self.phase = nn.Parameter(torch.arange(width) % 2 * (math.pi / 2) if log else torch.zeros(width))

    def forward(self, gaps: Ints) -> torch.Tensor:
        return torch.cos(self._turned(gaps)[1] + self.phase)

    def gradients(self, gaps: Ints, d_codes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Those of the frequencies and the phases, given that of the codes of `gaps`."""
        lengths, turned = self._turned(gaps)
        d_angles = torch.sin(turned + self.phase).mul_(d_codes).neg_()
        return (d_angles * (turned if self.log else lengths)).sum(dim=0), d_angles.sum(dim=0)

    def _turned(self, gaps: Ints) -> tuple[torch.Tensor, torch.Tensor]:
        """The length [gaps, 1] that each gap counts as, and its angles without their phases."""
        gap = to_device(gaps, self.phase.device, torch.float32)[:, None]
        lengths = gap.log1p() if self.log else gap * self.ticks_per_step
        return lengths, (self.frequency.exp() if self.log else self.frequency) * lengths
