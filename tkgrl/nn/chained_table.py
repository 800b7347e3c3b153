"""A table that is read several times, and still gets only one gradient of its size."""

from typing import Any

import torch

from tkgrl.core.arrays import Ints
from tkgrl.nn.transfers import to_device


class ChainedTable:
    """Autograd would give each reading a table of zeros to fill, and then add them all up.

    Here each reading hands on `weights` to the next. Backwards, one gradient passes along that chain, and
    each reading adds to it in place.
    """

    def __init__(self, weights: torch.Tensor) -> None:
        self.weights = weights

    def rows(self, ids: Ints) -> torch.Tensor:
        index = to_device(ids, self.weights.device, torch.long)
        rows, self.weights = _Rows.apply(self.weights, index)
        return rows

    def times(self, vector: torch.Tensor) -> torch.Tensor:
        products, self.weights = _Times.apply(self.weights, vector)
        return products


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        ctx.set_materialize_grads(False)
        ctx.index, ctx.shape = index, table.shape
        return table.index_select(0, index), table

    @staticmethod
    def backward(ctx: Any, d_rows: torch.Tensor | None, d_table: torch.Tensor | None) -> tuple[Any, None]:
        if d_rows is None:
            return d_table, None
        d_table = d_rows.new_zeros(ctx.shape) if d_table is None else d_table
        return d_table.index_add_(0, ctx.index, d_rows), None


class _Times(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, vector: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(table, vector)
        return table @ vector, table

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor | None, d_table: torch.Tensor | None) -> tuple[Any, Any]:
        if d_out is None:
            return d_table, None
        table, vector = ctx.saved_tensors
        d_table = torch.zeros_like(table) if d_table is None else d_table
        return d_table.addcmul_(d_out[:, None], vector), d_out @ table
