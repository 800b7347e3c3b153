"""Small layers that several networks share."""

import math

import torch
from torch import nn

from tkgrl.core.arrays import Ints
from tkgrl.nn.transfers import to_device


def uniform_parameter(fan_in: int, *shape: int) -> nn.Parameter:
    """Torch's usual start for a layer with `fan_in` inputs."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def xavier_parameter(*shape: int) -> nn.Parameter:
    """Xavier's uniform start, with the gain for a ReLU."""
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape), gain=math.sqrt(2)))


def dropout(tensor: torch.Tensor, rate: float) -> torch.Tensor:
    """Several times as fast on a CPU as torch's own, since one random word decides four entries."""
    if not rate:
        return tensor
    words = tensor.new_empty(-(-tensor.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: tensor.numel()].view(tensor.shape).to(tensor.dtype)
    return tensor * draws.ge_((rate - 0.5) * 2**16).mul_(1 / (1 - rate))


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
        gap = to_device(gaps, self.phase.device, torch.float32)[:, None]
        if self.log:
            return torch.cos(self.frequency.exp() * gap.log1p() + self.phase)
        return torch.cos(self.frequency * (gap * self.ticks_per_step) + self.phase)
