"""Scaling and shifting the rows of a ragged batch by their owner's vectors, in one pass over memory."""

from typing import Any

import numpy as np
import torch
from numba import prange

from tkgrl._kernels.threads import fuses, in_parallel
from tkgrl.core.arrays import Floats, Ints, owners
from tkgrl.nn.indexing import take
from tkgrl.nn.transfers import as_numpy


def plain_modulate(
    rows: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor, offsets: Ints, floor: float
) -> torch.Tensor:
    """`modulate` in torch alone, for any device."""
    owner = owners(offsets)
    return (rows * take(gain, owner) + take(shift, owner)).clamp(min=floor)


def modulate(
    rows: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor, offsets: Ints, floor: float = -np.inf
) -> torch.Tensor:
    """`max(rows[j] * gain[i] + shift[i], floor)` for each j in `offsets[i]:offsets[i + 1]`."""
    if not fuses(rows):
        return plain_modulate(rows, gain, shift, offsets, floor)
    return _FusedModulation.apply(rows, gain, shift, offsets, np.float32(floor))


@in_parallel
def _forward(rows: Floats, gain: Floats, shift: Floats, offsets: Ints, floor: float, out: Floats) -> None:
    for owner in prange(len(gain)):
        for row in range(np.uint64(offsets[owner]), np.uint64(offsets[owner + 1])):
            for k in range(np.uint64(rows.shape[1])):
                value = rows[row, k] * gain[owner, k] + shift[owner, k]
                out[row, k] = floor if value < floor else value


@in_parallel
def _backward(
    rows: Floats,
    gain: Floats,
    out: Floats,
    d_out: Floats,
    offsets: Ints,
    floor: float,
    d_rows: Floats,
    d_gain: Floats,
    d_shift: Floats,
) -> None:
    for owner in prange(len(gain)):
        for row in range(np.uint64(offsets[owner]), np.uint64(offsets[owner + 1])):
            for k in range(np.uint64(rows.shape[1])):
                d_value = d_out[row, k] * np.float32(out[row, k] > floor)
                d_rows[row, k] = d_value * gain[owner, k]
                d_gain[owner, k] += d_value * rows[row, k]
                d_shift[owner, k] += d_value


class _FusedModulation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor, *rest: Any) -> Any:
        out, ctx.rest = rows.new_empty(rows.shape), rest
        _forward(as_numpy(rows), as_numpy(gain), as_numpy(shift), *rest, out.numpy())
        ctx.save_for_backward(rows, gain, out)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rows, gain, _ = saved = ctx.saved_tensors
        gradients = rows.new_empty(rows.shape), gain.new_zeros(gain.shape), gain.new_zeros(gain.shape)
        _backward(*map(as_numpy, (*saved, d_out)), *ctx.rest, *map(as_numpy, gradients))
        return *gradients, None, None
