"""The optimisers: any that a user names, Adam for large embedding tables, and Muon (Jordan et al., 2024)."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from tkgrl._kernels.compiling import fuses
from tkgrl._kernels.row_adam import BETAS, EPSILON, step_rows
from tkgrl._utils.cores import on_one_thread
from tkgrl._utils.errors import UserError, choose, quoted
from tkgrl._utils.plugins import code_name, imported
from tkgrl._utils.tensors import as_numpy

OptimiserFactory = Callable[..., torch.optim.Optimizer]  # A class, or a `functools.partial` of one.
# One calls the loss again and again, and the other takes only sparse gradients.
_UNFIT = (torch.optim.LBFGS, torch.optim.SparseAdam)

_MOMENTUM = 0.95
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315  # Of the Newton-Schulz iteration.
_ADAM_SIZE = 0.2  # The typical entry of Adam's step. Matching it lets the two share a learning rate.
_FEW_WEIGHTS = 2**14  # Up to here, a product is done about as soon as another thread has woken.


def optimiser_class(config: Any, outside: Mapping[str, Any]) -> OptimiserFactory | None:
    """What makes the optimiser of `config`, or None for tkgrl's Adam. Any given object is in `outside`."""
    name = config.optimiser
    if "optimiser" in outside or ":" in name:
        factory = outside["optimiser"] if "optimiser" in outside else imported("optimiser", name)
    elif name.lower() == "adam":
        return None
    else:
        classes = {key.lower(): value for key, value in vars(torch.optim).items() if isinstance(value, type)}
        del classes["optimizer"]
        choose("optimiser", name.lower(), classes)
        factory = classes[name.lower()]
    kind = factory.func if isinstance(factory, partial) else factory
    if not (isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)):
        raise UserError(f"{quoted(name)} is not a subclass of torch.optim.Optimizer. Give such a class.")
    if issubclass(kind, _UNFIT):
        raise UserError(
            f"{kind.__name__} cannot step on one dense gradient. Use another, such as adamw or sgd."
        )
    for keyword in factory.keywords if isinstance(factory, partial) else ():
        if keyword == "lr" or (keyword == "weight_decay" and hasattr(config, keyword)):
            setting = "learning_rate" if keyword == "lr" else keyword
            raise UserError(
                f"The run sets the optimiser's {keyword}. Give it as the setting {setting} instead."
            )
    return factory


def made_optimiser(
    make: OptimiserFactory,
    parameters: list[torch.nn.Parameter],
    rate: float,
    penalty: float,
) -> torch.optim.Optimizer:
    """What `make` gives for `parameters`, with an L2 `penalty` in place of its class's default decay."""
    keywords = {"lr": rate}
    has_own_decay = isinstance(make, partial) and "weight_decay" in make.keywords
    if penalty or ("weight_decay" in inspect.signature(make).parameters and not has_own_decay):
        keywords["weight_decay"] = penalty
    try:
        return make(parameters, **keywords)
    except (TypeError, ValueError) as error:
        raise UserError(f"The optimiser {code_name(make)} cannot train this model: {error}") from None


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
            state["exp_avg"] = torch.zeros_like(table)
            state["exp_avg_sq"] = torch.zeros_like(table)
            if group["amsgrad"]:
                state["max_exp_avg_sq"] = torch.zeros_like(table)
        rows, slope = gradient.indices()[0], gradient.values()
        steps = state["step"].add_(1)

        if group["decoupled_weight_decay"]:
            penalty, keep = 0.0, 1 - group["lr"] * group["weight_decay"]
        else:
            penalty, keep = group["weight_decay"], 1.0

        if fuses(slope) and slope.ndim == 2 and slope.dtype == torch.float32 and not group["amsgrad"]:
            rate = group["lr"] / (1 - BETAS[0] ** steps.item())
            correction = 1 / (1 - BETAS[1] ** steps.item())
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
        mean = mean / (1 - BETAS[0] ** steps)
        square = square / (1 - BETAS[1] ** steps)
        table[rows] = keep * table[rows] - group["lr"] * mean / (square.sqrt() + EPSILON)


class Muon(torch.optim.Optimizer):
    """A matrix moves along its momentum with all singular values made about equal. Its decay is decoupled.

    `torch.optim.Muon` iterates in bfloat16, which is over ten times as slow on a processor without that type.
    """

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
