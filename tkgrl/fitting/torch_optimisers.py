"""Any class of `torch.optim`, or one like them, in the place of Adam."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from tkgrl.core.errors import UserError, choose, quoted
from tkgrl.core.outside import code_name, imported
from tkgrl.fitting.optimiser import Optimiser
from tkgrl.interfaces.training import Optimisation

_TENSOR = "tensor"
# One calls the loss again and again, and the other takes only sparse gradients.
_UNFIT = (torch.optim.LBFGS, torch.optim.SparseAdam)


def optimiser_class(config: Any, outside: Mapping[str, Any]) -> Callable[..., torch.optim.Optimizer] | None:
    """What makes the optimiser of `config`, or None for tkgrl's Adam. Any given object is in `outside`."""
    name = config.optimiser
    if "optimiser" in outside or ":" in name:
        found = outside["optimiser"] if "optimiser" in outside else imported("optimiser", name)
    elif name.lower() == "adam":
        return None
    else:
        classes = {key.lower(): value for key, value in vars(torch.optim).items() if isinstance(value, type)}
        del classes["optimizer"]
        choose("optimiser", name.lower(), classes)
        found = classes[name.lower()]
    kind = found.func if isinstance(found, partial) else found
    if not (isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)):
        raise UserError(f"{quoted(name)} is not a subclass of torch.optim.Optimizer. Give such a class.")
    if issubclass(kind, _UNFIT):
        raise UserError(
            f"{kind.__name__} cannot step on one dense gradient. Use another, such as adamw or sgd."
        )
    for keyword in found.keywords if isinstance(found, partial) else ():
        if keyword == "lr" or (keyword == "weight_decay" and hasattr(config, keyword)):
            setting = "learning_rate" if keyword == "lr" else keyword
            raise UserError(
                f"The run sets the optimiser's {keyword}. Give it as the setting {setting} instead."
            )
    return found


def made_optimiser(
    make: Callable[..., torch.optim.Optimizer],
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


class TorchOptimiser(Optimiser):
    """The schedule, the clipping, decoupled decay and any Muon steps are as under Adam."""

    def __init__(
        self, make: Callable[..., torch.optim.Optimizer], settings: Optimisation, epochs: int, batches: int
    ) -> None:
        super().__init__(settings, epochs, batches)
        own = [
            parameter
            for parameter, by_muon in zip(self._parameters, self._by_muon, strict=True)
            if not by_muon
        ]
        # Most classes would add the decay to the gradient, where an adaptive rate makes it far stronger.
        penalty = 0.0 if settings.decoupled_decay else settings.weight_decay
        self._inner = made_optimiser(make, own, settings.learning_rate, penalty)

    def state(self) -> dict[str, torch.Tensor]:
        """With the inner optimiser's tensors, and the rest of its state as the bytes of a JSON text."""
        tensors = super().state()

        def set_aside(tensor: torch.Tensor) -> dict[str, str]:
            tensors[name := f"inner.{len(tensors)}"] = tensor
            return {_TENSOR: name}

        try:
            text = json.dumps(tree_map_only(torch.Tensor, set_aside, self._inner.state_dict()))
        except TypeError as error:
            raise UserError(f"The state of {code_name(self._inner)} cannot be saved: {error}.") from None
        return tensors | {"inner": torch.tensor(list(text.encode()), dtype=torch.uint8)}

    def restore(self, saved: Mapping[str, torch.Tensor]) -> None:
        super().restore(saved)
        text = saved["inner"].numpy().tobytes()
        state = json.loads(
            text, object_hook=lambda table: saved[table[_TENSOR]] if _TENSOR in table else table
        )
        self._inner.load_state_dict(state | {"state": {int(key): own for key, own in state["state"].items()}})

    def _usable(self, sparse: torch.Tensor) -> torch.Tensor:
        return sparse.to_dense()

    def _update(self, present: dict[int, torch.Tensor], rate: float, excess: torch.Tensor | None) -> None:
        decays_itself = self._inner.param_groups[0].get("weight_decay")
        for number, gradient in present.items():
            if self._settings.decoupled_decay and not decays_itself:
                self._parameters[number].mul_(1 - rate * self._settings.weight_decay)
            self._parameters[number].grad = gradient if excess is None else gradient / excess
        for group in self._inner.param_groups:
            group["lr"] = rate
        self._inner.step()
        self._inner.zero_grad()
