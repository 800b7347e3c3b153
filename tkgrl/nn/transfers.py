"""Sending arrays to a device without waiting for it, and leaving results there until NumPy needs them."""

from typing import TypeGuard

import numpy as np
import torch

from tkgrl.core.arrays import Floats

Scores = Floats | torch.Tensor  # An array on the CPU, or a tensor on another device.


def to_device(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A plain copy would wait for all queued work. CUDA has read unpinned memory by the time it returns."""
    return torch.as_tensor(array, dtype=dtype).to(device, non_blocking=True)


def like(tensor: torch.Tensor, array: np.ndarray) -> torch.Tensor:
    """`array`, with the device and the type of `tensor`."""
    return to_device(array, tensor.device, tensor.dtype)


def is_off_cpu(scores: object) -> TypeGuard[torch.Tensor]:
    return isinstance(scores, torch.Tensor) and not scores.is_cpu


def as_numpy(scores: Scores) -> np.ndarray:
    """As a contiguous array, which shares a tensor's memory where it can."""
    return scores.detach().cpu().contiguous().numpy() if isinstance(scores, torch.Tensor) else scores


def as_scores(scores: Scores) -> Scores:
    """An array for what is on the CPU, which costs nothing. A tensor on another device stays there."""
    return scores.detach() if is_off_cpu(scores) else as_numpy(scores)
