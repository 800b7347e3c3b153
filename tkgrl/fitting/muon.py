"""Muon (Jordan et al., 2024): a matrix moves along its momentum with all singular values made about equal.

`torch.optim.Muon` iterates in bfloat16, which is over ten times as slow on a processor that lacks that type.
"""

import math
from contextlib import nullcontext

import torch

from tkgrl.core.cores import on_one_thread

_MOMENTUM = 0.95
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315  # Of the Newton-Schulz iteration.
_ADAM_SIZE = 0.2  # The typical entry of Adam's step. Matching it lets the two share a learning rate.
_FEW_WEIGHTS = 2**16  # Up to here, a product is done about as soon as another thread has woken.


class Muon(torch.optim.Optimizer):
    """Its weight decay is decoupled, as AdamW's is."""

    def __init__(self, matrices: list[torch.nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                state = self.state[matrix]
                if not state:
                    state["momentum"] = torch.zeros_like(matrix)
                direction = muon_direction(matrix.grad, state["momentum"])
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])


def muon_direction(gradient: torch.Tensor, momentum: torch.Tensor) -> torch.Tensor:
    """Add `gradient` to `momentum` in place, and return the step to subtract at a learning rate of 1."""
    ahead = gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
    tall = len(ahead) > ahead.shape[1]
    wide = (ahead.T if tall else ahead) / (ahead.norm() + 1e-12)
    with on_one_thread() if wide.numel() <= _FEW_WEIGHTS else nullcontext():
        for _ in range(_ROUNDS):
            gram = wide @ wide.T
            wide = torch.addmm(
                wide, torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), wide, beta=_LINEAR
            )
    return (wide.T if tall else wide) * (_ADAM_SIZE * math.sqrt(wide.shape[1]))
