"""The network of ConvTransE and ConvTransR, with or without channels for the time."""

import torch
from torch import nn

from tkgrl.models.evolving.config import EvolvingConfig
from tkgrl.nn.layers import dropout


class Decoder(nn.Module):
    """Maps several states to one, which is compared with the states of all candidates."""

    def __init__(self, config: EvolvingConfig, inputs: int = 2) -> None:
        super().__init__()
        width, channels, self._dropout = config.width, config.channels, config.dropout
        self.input_norm, self.map_norm, self.output_norm = map(nn.BatchNorm1d, (inputs, channels, width))
        self.convolution = nn.Conv1d(inputs, channels, 3, padding=1)
        self.output = nn.Linear(channels * width, width)

    def forward(self, *states: torch.Tensor) -> torch.Tensor:
        """Each of `states` is [queries, width], or [width] if all queries share it."""
        rate = self._dropout * self.training
        stacked = dropout(self.input_norm(torch.stack(torch.broadcast_tensors(*states), dim=1)), rate)
        maps = dropout(self.map_norm(self.convolution(stacked)).relu_(), rate)
        return self.output_norm(dropout(self.output(maps.flatten(1)), rate)).relu()

    @torch.no_grad()
    def start_as_copy(self) -> None:
        """Set weights under which the output is about the first state, which favours states like it."""
        self.convolution.weight.mul_(0.1)
        self.output.weight.mul_(0.1)
        blocks = self.output.weight.split(len(self.output.weight), dim=1)
        for sign, kernel, block in zip((1, -1), self.convolution.weight, blocks, strict=False):
            kernel[0, 1] = sign  # A ReLU follows, so each sign needs a channel.
            block.diagonal().add_(sign)
        self.output_norm.weight.fill_(2)
