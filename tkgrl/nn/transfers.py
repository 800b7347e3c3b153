"""Sending arrays to a device without waiting for it, and leaving results there until NumPy needs them."""

import inspect
from collections.abc import Callable
from functools import wraps
from types import FunctionType, MethodType
from typing import Any, ParamSpec, TypeGuard
from weakref import WeakKeyDictionary

import numpy as np
import torch

from tkgrl.core.arrays import Floats

Scores = Floats | torch.Tensor

_Arguments = ParamSpec("_Arguments")
_TENSOR_FORMS: WeakKeyDictionary[Any, Callable[..., Scores]] = WeakKeyDictionary()


def to_device(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A plain copy would wait for all queued work. CUDA has read unpinned memory by the time it returns."""
    return torch.as_tensor(array, dtype=dtype).to(device, non_blocking=True)


def like(tensor: torch.Tensor, array: np.ndarray) -> torch.Tensor:
    """`array`, with the device and the type of `tensor`."""
    return to_device(array, tensor.device, tensor.dtype)


def is_off_cpu(scores: object) -> TypeGuard[torch.Tensor]:
    return isinstance(scores, torch.Tensor) and not scores.is_cpu


def as_numpy(scores: Scores) -> Floats:
    return scores.detach().cpu().contiguous().numpy() if isinstance(scores, torch.Tensor) else scores


def gives_numpy(function: Callable[_Arguments, Scores]) -> Callable[_Arguments, Floats]:
    """Callers get an array for the tensor that `function` returns, unless they go through `tensor_form`."""

    @wraps(function)
    def converted(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> Floats:
        return as_numpy(function(*arguments, **named))

    vars(converted)["__signature__"] = inspect.signature(function).replace(return_annotation=Floats)
    _TENSOR_FORMS[converted] = function
    return converted


def tensor_form(function: Callable[..., Any]) -> Callable[..., Scores]:
    """`function` without the conversion of `gives_numpy`. Any other, such as an override, stays as it is."""
    unbound = function.__func__ if isinstance(function, MethodType) else function
    if not (isinstance(unbound, FunctionType) and unbound in _TENSOR_FORMS):
        return function
    inner = _TENSOR_FORMS[unbound]
    return MethodType(inner, function.__self__) if isinstance(function, MethodType) else inner


def applied(function: Callable[..., Any], scores: Scores, *more: Any) -> Scores:
    """`function` of `scores`. They stay where they are if it has a tensor form, and else become an array."""
    form = tensor_form(function)
    return form(as_numpy(scores) if form is function else scores, *more)
