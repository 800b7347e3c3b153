"""The network of ConvTransE and ConvTransR."""

import torch
from torch import nn

from tkgrl.models.regcn.config import REGCNConfig
from tkgrl.nn.layers import dropout


class Decoder(nn.Module):
    """Maps two states to one, which is compared with the states of all candidates."""

    def __init__(self, config: REGCNConfig) -> None:
        super().__init__()
        width, channels, self._dropout = config.width, config.channels, config.dropout
        self.input_norm, self.map_norm, self.output_norm = map(nn.BatchNorm1d, (2, channels, width))
        self.convolution = nn.Conv1d(2, channels, 3, padding=1)
        self.output = nn.Linear(channels * width, width)

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        rate = self._dropout * self.training
        pair = dropout(self.input_norm(torch.stack([first, second], dim=1)), rate)
        maps = dropout(self.map_norm(self.convolution(pair)).relu_(), rate)
        return self.output_norm(dropout(self.output(maps.flatten(1)), rate)).relu()
