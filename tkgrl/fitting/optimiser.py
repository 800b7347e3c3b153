"""Adam with a schedule, clipping and a weight average, its state kept as plainly named tensors."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch.optim.adam import adam

from tkgrl._kernels.row_adam import BETAS, EPSILON, step_rows
from tkgrl._kernels.threads import fuses
from tkgrl.core.distributed import process_group
from tkgrl.core.errors import UserError
from tkgrl.fitting.muon import muon_direction
from tkgrl.interfaces.training import Optimisation
from tkgrl.nn.indexing import numbers, values


class Diverged(UserError):
    """A gradient is not finite."""


class Optimiser:
    """Takes the steps of one phase.

    It calls torch's fused Adam directly: making a `torch.optim.Adam` imports the compiler, which takes
    longer than loading a benchmark.
    """

    def __init__(self, settings: Optimisation, epochs: int, batches: int) -> None:
        self._settings, self._updates = settings, max(epochs * batches, 1)
        self._average_rate = 1 / max(settings.average * batches, 1) if settings.average else 0.0
        self._parameters = list(settings.parameters)
        self.latest_loss: float | None = None  # Of the latest step, if it had a loss and a gradient.
        self._by_muon = [
            any(parameter is matrix for matrix in settings.muon) for parameter in self._parameters
        ]
        self._state = {
            "mean": [torch.zeros_like(parameter) for parameter in self._parameters],
            "square": [torch.zeros_like(parameter) for parameter in self._parameters],
            "peak": [torch.zeros_like(parameter) for parameter in self._parameters if settings.amsgrad],
            "steps": [parameter.new_zeros((), dtype=torch.float32) for parameter in self._parameters],
            "average": [parameter.detach().clone() for parameter in self._parameters if settings.average],
        }

    def state(self) -> dict[str, torch.Tensor]:
        """The live tensors by name."""
        return {
            f"{kind}.{i}": tensor for kind, group in self._state.items() for i, tensor in enumerate(group)
        }

    def restore(self, saved: Mapping[str, torch.Tensor]) -> None:
        """Go on from what `state` gave."""
        for name, tensor in Optimiser.state(self).items():
            tensor.copy_(saved[name])

    def learning_rate(self, update: int) -> float:
        settings = self._settings
        if settings.schedule == "constant":
            return settings.learning_rate
        rising = (update + 1) / max(settings.warmup * self._updates, 1)
        falling = (self._updates - update) / ((1 - settings.warmup) * self._updates)
        return settings.learning_rate * min(rising, falling, 1)

    def step(self, loss: torch.Tensor | None, update: int, queries: int = 1) -> float:
        """Take the phase's step number `update`, and return the gradient's norm before clipping.

        Under `torchrun`, a process may have no `loss`, but must still call this.
        """
        self.latest_loss = None
        own: Sequence[torch.Tensor | None] = [None] * len(self._parameters)
        if loss is not None:
            own = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        own = [
            self._usable(gradient) if gradient is not None and gradient.is_sparse else gradient
            for gradient in own
        ]
        gradients = process_group().mean_gradients(self._parameters, own, queries)
        found = {i: gradient for i, gradient in enumerate(gradients) if gradient is not None}
        rows = {i: gradient.indices()[0] for i, gradient in found.items() if gradient.is_sparse}
        present = {
            i: (gradient.values() if i in rows else gradient).contiguous() for i, gradient in found.items()
        }
        if not present:
            return 0.0
        norm = torch.stack([part.view(-1).dot(part.view(-1)) for part in present.values()]).sum().sqrt()
        # One wait for the device, before the step is queued. The next batch is then made while it steps.
        read = numbers({"norm": norm} | ({} if loss is None else {"loss": loss.reshape(())}))
        self.latest_loss = read.get("loss")
        if not math.isfinite(size := read["norm"]):
            raise Diverged("Training diverged: a gradient is not finite. Lower the learning rate.")
        settings, rate = self._settings, self.learning_rate(update)
        excess = norm / settings.max_gradient_norm if size > settings.max_gradient_norm else None
        with torch.no_grad():
            for i in [i for i in present if self._by_muon[i]]:
                direction = muon_direction(present.pop(i), self._state["mean"][i])
                self._parameters[i].mul_(1 - rate * settings.weight_decay).sub_(direction, alpha=rate)
            for i, used in rows.items():
                self._update_rows(i, used, present.pop(i), rate, excess)
            self._update(present, rate, excess)
            for average, parameter in zip(self._state["average"], self._parameters, strict=False):
                average.lerp_(parameter, max(self._average_rate, 1 / (update + 1)))
        return size

    def _usable(self, sparse: torch.Tensor) -> torch.Tensor:
        """A gradient of some rows, with each row once. Processes exchange only whole ones."""
        return sparse.coalesce() if process_group().size == 1 else sparse.to_dense()

    def _tensors(self, i: int) -> list[torch.Tensor]:
        """A parameter, and Adam's state of its shape."""
        kinds = ("mean", "square", "peak")[: 2 + self._settings.amsgrad]
        return [self._parameters[i], *(self._state[kind][i] for kind in kinds)]

    def _update(self, present: dict[int, torch.Tensor], rate: float, excess: torch.Tensor | None) -> None:
        """Step the parameters with these numbers by their gradients, divided by any `excess` of the norm."""
        self._adam(list(map(self._tensors, present)), present, rate, excess)

    def _update_rows(
        self, i: int, rows: torch.Tensor, gradient: torch.Tensor, rate: float, excess: torch.Tensor | None
    ) -> None:
        """Step only some `rows` of a parameter. The others neither decay nor coast."""
        settings, state = self._settings, self._tensors(i)
        if (
            fuses(gradient)
            and gradient.ndim == 2
            and gradient.dtype == torch.float32
            and not settings.amsgrad
        ):
            steps, decay = self._state["steps"][i].add_(1).item(), settings.weight_decay
            decays = (0, 1 - rate * decay) if settings.decoupled_decay else (decay, 1)
            corrected = rate / (1 - BETAS[0] ** steps), 1 / (1 - BETAS[1] ** steps)
            factors = np.array([1 if excess is None else 1 / excess.item(), *decays, *corrected], np.float32)
            step_rows(tuple(own.detach().numpy() for own in state), values(rows), values(gradient), factors)
            return
        parts = [whole.index_select(0, rows) for whole in state]
        self._adam([parts], {i: gradient}, rate, excess)
        for whole, part in zip(state, parts, strict=True):
            whole.index_copy_(0, rows, part)

    def _adam(
        self,
        tensors: list[list[torch.Tensor]],
        gradients: dict[int, torch.Tensor],
        rate: float,
        excess: torch.Tensor | None,
    ) -> None:
        settings = self._settings
        parameters, means, squares, peaks = ([own[n] for own in tensors if n < len(own)] for n in range(4))
        adam(
            parameters,
            list(gradients.values()),
            means,
            squares,
            peaks,
            [self._state["steps"][i] for i in gradients],
            fused=True,
            grad_scale=excess,
            decoupled_weight_decay=settings.decoupled_decay,
            amsgrad=settings.amsgrad,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=rate,
            weight_decay=settings.weight_decay,
            eps=EPSILON,
            maximize=False,
        )

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the averaged weights, if there are any, in place of the live ones for a while."""
        self.swap_average()
        try:
            yield
        finally:
            self.swap_average()

    def swap_average(self) -> None:
        """Swap the live weights with the averaged ones, if there are any."""
        for i, average in enumerate(self._state["average"]):
            self._state["average"][i], self._parameters[i].data = self._parameters[i].data, average
