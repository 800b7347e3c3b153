"""Adam for models with large embedding tables."""

from typing import Any

import numpy as np
import torch

from tkgrl._kernels.row_adam import BETAS, EPSILON, step_rows
from tkgrl._kernels.threads import fuses
from tkgrl.nn.transfers import as_numpy


class RowAdam(torch.optim.Adam):
    """Torch's Adam, but a sparse gradient steps only its own rows. The others neither decay nor coast.

    `torch.optim.SparseAdam` has no weight decay, and takes no dense gradient beside the sparse ones.
    """

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.grad.is_sparse:
                    self._step_rows(parameter, parameter.grad.coalesce(), group)
                    parameter.grad = None
        super().step()

    @torch.no_grad()
    def _step_rows(self, table: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        state = self.state[table]
        if not state:  # As Adam lays it out, so that a later gradient may be dense.
            state["step"] = table.new_zeros((), dtype=torch.float32)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(table), torch.zeros_like(table)
            if group["amsgrad"]:
                state["max_exp_avg_sq"] = torch.zeros_like(table)
        rows, slope = gradient.indices()[0], gradient.values()
        steps = state["step"].add_(1)

        if group["decoupled_weight_decay"]:
            penalty, keep = 0.0, 1 - group["lr"] * group["weight_decay"]
        else:
            penalty, keep = group["weight_decay"], 1.0

        if fuses(slope) and slope.ndim == 2 and slope.dtype == torch.float32 and not group["amsgrad"]:
            rate, correction = (
                group["lr"] / (1 - BETAS[0] ** steps.item()),
                1 / (1 - BETAS[1] ** steps.item()),
            )
            arrays = tuple(
                tensor.detach().numpy() for tensor in (table, state["exp_avg"], state["exp_avg_sq"])
            )
            step_rows(
                arrays,
                as_numpy(rows),
                as_numpy(slope),
                np.array([penalty, keep, rate, correction], np.float32),
            )
            return

        slope = slope + penalty * table[rows]
        state["exp_avg"][rows] = mean = state["exp_avg"][rows].lerp(slope, 1 - BETAS[0])
        state["exp_avg_sq"][rows] = square = state["exp_avg_sq"][rows].lerp(slope * slope, 1 - BETAS[1])
        if group["amsgrad"]:
            state["max_exp_avg_sq"][rows] = square = state["max_exp_avg_sq"][rows].maximum(square)
        mean, square = mean / (1 - BETAS[0] ** steps), square / (1 - BETAS[1] ** steps)
        table[rows] = keep * table[rows] - group["lr"] * mean / (square.sqrt() + EPSILON)
