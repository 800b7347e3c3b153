"""The layers of PathSum's network over ragged batches: sums over bags of ids, and modulation by a query."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import prange

from tkgrl._kernels.compiling import fuses, in_parallel
from tkgrl._kernels.lanes import add_to, load, store
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy, group_sums, like, take

_PARTS = 2  # Of the backward pass. Fixed, so that its sums do not depend on the number of threads.


def plain_bag_sums(table: torch.Tensor, offsets: Ints, ids: Ints, weights: Floats) -> torch.Tensor:
    """`bag_sums` in torch alone, for any device."""
    terms = (take(table, ids) * like(table, weights)[:, :, None]).sum(dim=1)
    return group_sums(terms, owners(offsets), len(offsets) - 1)


def bag_sums(table: torch.Tensor, offsets: Ints, ids: Ints, weights: Floats) -> torch.Tensor:
    """[bags, width]: the sum over a bag's items i and the kinds k of `weights[i, k] * table[ids[i], k]`."""
    if not fuses(table):
        return plain_bag_sums(table, offsets, ids, weights)
    return _FusedBags.apply(table, offsets, ids, weights)


@cache
def _kernels(kinds: int, width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    @in_parallel
    def forward(table: Floats, offsets: Ints, ids: Ints, weights: Floats, out: Floats) -> None:
        for bag in prange(len(out)):
            total = 0 * load(table, 0, 0, width)
            for item in range(np.uint64(offsets[bag]), np.uint64(offsets[bag + 1])):
                for kind in range(kinds):
                    total = total + weights[item, kind] * load(table, ids[item], kind * width, width)
            store(out, bag, 0, total)

    @in_parallel
    def backward(d_out: Floats, offsets: Ints, ids: Ints, weights: Floats, d_tables: Floats) -> None:
        for part in prange(_PARTS):
            for bag in range(part * len(d_out) // _PARTS, (part + 1) * len(d_out) // _PARTS):
                d_bag = load(d_out, bag, 0, width)
                for item in range(np.uint64(offsets[bag]), np.uint64(offsets[bag + 1])):
                    for kind in range(kinds):
                        row = part * (len(d_tables) // _PARTS) + ids[item]
                        add_to(d_tables, row, kind * width, weights[item, kind] * d_bag)

    return forward, backward


class _FusedBags(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, *items: Any) -> torch.Tensor:
        out = table.new_empty(len(items[0]) - 1, table.shape[2])
        _kernels(*table.shape[1:])[0](as_numpy(table).reshape(len(table), -1), *items, out.numpy())
        ctx.items, ctx.shape = items, table.shape
        return out

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        d_tables = d_out.new_zeros(_PARTS, *ctx.shape)
        _kernels(*ctx.shape[1:])[1](as_numpy(d_out), *ctx.items, d_tables.flatten(0, 1).flatten(1).numpy())
        return d_tables.sum(dim=0), None, None, None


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
