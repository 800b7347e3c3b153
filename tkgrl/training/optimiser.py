"""The steps of one phase of training: `torch.optim`, with a schedule, clipping and a weight average."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch

from tkgrl._utils.distributed import process_group
from tkgrl._utils.errors import UserError
from tkgrl._utils.plugins import code_name
from tkgrl._utils.tensors import numbers
from tkgrl.interfaces.training import Optimisation
from tkgrl.runs.upgrades import upgraded_optimiser_state
from tkgrl.training.optimiser_classes import Muon, OptimiserFactory, RowAdam, made_optimiser


class Diverged(UserError):
    """A gradient is not finite."""


class Optimiser:
    """Steps the weights by Adam, or by what `factory` makes. Muon steps any matrices that are its own.

    Attributes:
        latest_loss: That of the latest step, if it had a loss and a gradient.
    """

    def __init__(
        self, settings: Optimisation, epochs: int, batches: int, factory: OptimiserFactory | None = None
    ) -> None:
        self._settings = settings
        self._updates = max(epochs * batches, 1)
        self._parameters = list(settings.parameters)
        self.latest_loss: float | None = None

        muon_ids = set(map(id, settings.muon))
        self._uses_muon = [id(parameter) in muon_ids for parameter in self._parameters]
        matrices = [parameter for parameter in self._parameters if id(parameter) in muon_ids]
        others = [parameter for parameter in self._parameters if id(parameter) not in muon_ids]
        self._optimisers: dict[str, torch.optim.Optimizer] = {}
        if others:
            self._optimisers["main"] = _main_optimiser(others, settings, factory)
        if matrices:
            self._optimisers["muon"] = Muon(matrices, settings.learning_rate, settings.weight_decay)
        self._takes_sparse = factory is None and process_group().size == 1

        self._averages: list[torch.Tensor] = []
        if settings.average:
            self._averages = [parameter.detach().clone() for parameter in self._parameters]
        self._average_rate = 1 / max(settings.average * batches, 1)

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
        gradients = self._gradients(loss, queries)
        if all(gradient is None for gradient in gradients):
            return 0.0

        # One wait for the device, before the step is queued. The next batch is then made while it steps.
        figures = {"norm": _norm(gradients)}
        if loss is not None:
            figures["loss"] = loss.reshape(())
        read = numbers(figures)
        self.latest_loss, norm = read.get("loss"), read["norm"]
        if not math.isfinite(norm):
            raise Diverged("Training diverged: a gradient is not finite. Lower the learning rate.")

        excess = norm / self._settings.max_gradient_norm
        for parameter, gradient, uses_muon in zip(self._parameters, gradients, self._uses_muon, strict=True):
            if gradient is not None and excess > 1 and not uses_muon:  # Muon's steps have one size anyway.
                gradient = gradient / excess
            parameter.grad = gradient

        with torch.no_grad():
            for optimiser in self._optimisers.values():
                self._step_with(optimiser, self.learning_rate(update))
            for average, parameter in zip(self._averages, self._parameters, strict=False):
                average.lerp_(parameter, max(self._average_rate, 1 / (update + 1)))
        return norm

    def _gradients(self, loss: torch.Tensor | None, queries: int) -> Sequence[torch.Tensor | None]:
        """One for each parameter, over the batches of all processes. An unused parameter has None."""
        gradients: list[torch.Tensor | None] = [None] * len(self._parameters)
        if loss is not None:
            gradients = list(torch.autograd.grad(loss, self._parameters, allow_unused=True))
        for number, gradient in enumerate(gradients):
            if gradient is None:
                continue
            if gradient.is_sparse and self._takes_sparse and not self._uses_muon[number]:
                gradients[number] = gradient.coalesce()
            else:
                gradients[number] = gradient.to_dense().contiguous()
        return process_group().mean_gradients(self._parameters, gradients, queries)

    def _step_with(self, optimiser: torch.optim.Optimizer, rate: float) -> None:
        for group in optimiser.param_groups:
            group["lr"] = rate
            if (
                self._settings.decoupled_decay
                and self._settings.weight_decay
                and not group.get("weight_decay")
            ):
                # Most classes would add the decay to the gradient, where an adaptive rate magnifies it.
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        parameter.mul_(1 - rate * self._settings.weight_decay)
        optimiser.step()
        optimiser.zero_grad()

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
        for number, average in enumerate(self._averages):
            parameter = self._parameters[number]
            self._averages[number], parameter.data = parameter.data, average

    def state(self) -> dict[str, torch.Tensor]:
        """All that a resume needs, as named tensors.

        Each optimiser's `state_dict` is the bytes of a JSON text, in which a tensor stands as its name.
        """
        tensors = {f"average.{number}": average for number, average in enumerate(self._averages)}

        def set_aside(value: object) -> dict[str, str]:
            if not isinstance(value, torch.Tensor):
                raise TypeError(f"it holds a {type(value).__name__}")
            name = f"tensor.{len(tensors)}"
            tensors[name] = value
            return {"tensor": name}

        for role, optimiser in self._optimisers.items():
            try:
                text = json.dumps(optimiser.state_dict(), default=set_aside)
            except TypeError as error:
                raise UserError(f"The state of {code_name(optimiser)} cannot be saved: {error}.") from None
            tensors[role] = torch.tensor(list(text.encode()), dtype=torch.uint8)
        return tensors

    def restore(self, saved: Mapping[str, torch.Tensor]) -> None:
        """Go on from what `state` gave."""
        tensors = upgraded_optimiser_state(saved, self._uses_muon)
        for number, average in enumerate(self._averages):
            average.copy_(tensors[f"average.{number}"])

        def fetch(table: dict[str, str]) -> object:
            return tensors[table["tensor"]] if "tensor" in table else table

        for role, optimiser in self._optimisers.items():
            state = json.loads(tensors[role].numpy().tobytes(), object_hook=fetch)
            state["state"] = {int(number): entry for number, entry in state["state"].items()}
            optimiser.load_state_dict(optimiser.state_dict() | state)


def _main_optimiser(
    parameters: list[torch.nn.Parameter], settings: Optimisation, factory: OptimiserFactory | None
) -> torch.optim.Optimizer:
    if factory is not None:
        penalty = 0.0 if settings.decoupled_decay else settings.weight_decay
        return made_optimiser(factory, parameters, settings.learning_rate, penalty)
    return RowAdam(
        parameters,
        settings.learning_rate,
        weight_decay=settings.weight_decay,
        decoupled_weight_decay=settings.decoupled_decay,
        amsgrad=settings.amsgrad,
        fused=True,
    )


def _norm(gradients: Sequence[torch.Tensor | None]) -> torch.Tensor:
    """Of all gradients together. On a CPU, dot products are several times as fast as torch's own norms."""
    squares = []
    for gradient in gradients:
        if gradient is not None:
            entries = (gradient.values() if gradient.is_sparse else gradient).reshape(-1)
            squares.append(entries.dot(entries))
    return torch.stack(squares).sum().sqrt()
