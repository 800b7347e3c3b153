"""Finding and making the optimiser that a user names in place of Adam."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from tkgrl.core.errors import UserError, choose, quoted
from tkgrl.core.outside import code_name, imported

OptimiserFactory = Callable[..., torch.optim.Optimizer]  # A class, or a `functools.partial` of one.
# One calls the loss again and again, and the other takes only sparse gradients.
_UNFIT = (torch.optim.LBFGS, torch.optim.SparseAdam)


def optimiser_class(config: Any, outside: Mapping[str, Any]) -> OptimiserFactory | None:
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
