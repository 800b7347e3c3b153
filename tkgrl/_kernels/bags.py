"""Weighted sums of table rows over ragged bags of ids."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import prange

from tkgrl._kernels.lanes import add_to, load, store
from tkgrl._kernels.threads import fuses, in_parallel
from tkgrl.core.arrays import Floats, Ints, owners
from tkgrl.nn.indexing import group_sums, take
from tkgrl.nn.transfers import as_numpy, like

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
