"""One LSTM step whose gates are sums of table rows.

Many walks share a relation, an entity, a gap or a parent. So the caller projects each distinct one once,
and the step adds up four rows for each walk, where a plain LSTM would multiply matrices for each.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from tkgrl._kernels.compiling import compiled
from tkgrl._kernels.lanes import add_to, load, sigmoid, store
from tkgrl._kernels.threads import fuses, in_parallel
from tkgrl._kernels.turns import turns
from tkgrl.core.arrays import Floats, Ints
from tkgrl.nn.indexing import take, values

_Tables = tuple[Floats, Floats, Floats, Floats]

_BLOCK = 64


def plain_lstm_step(
    tables: Sequence[torch.Tensor], rows: Ints, cells: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """`lstm_step` in torch alone, for any device."""
    gates = torch.stack([take(table, row) for table, row in zip(tables, rows, strict=True)]).sum(dim=0)
    admit, keep, candidate, show = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * take(cells, rows[3]) + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def lstm_step(
    tables: Sequence[torch.Tensor], rows: Ints, cells: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The new hidden and cell states [W, H].

    Walk w's gates, in torch's order, are the sum of `tables[k][rows[k, w]]` over four tables [*, 4H].
    The last table is the parents', and `cells` [parents, H] holds their cell states.
    """
    if not fuses(cells):
        return plain_lstm_step(tables, rows, cells)
    return _FusedStep.apply(np.ascontiguousarray(rows, dtype=np.int32), cells, *tables)


@cache
def _kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    # tanh(x) = 2 sigmoid(2x) - 1 throughout.

    @in_parallel
    def forward(
        tables: _Tables, rows: Ints, cells: Floats, gates: Floats, hidden: Floats, new: Floats, share: int
    ) -> None:
        first, second, third, parents = tables
        for block in turns((len(new) + _BLOCK - 1) // _BLOCK, share):
            start = block * _BLOCK
            for walk in range(start, min(start + _BLOCK, len(new))):
                slot = walk if len(gates) == len(new) else start // _BLOCK
                for gate in range(4):
                    at, scale = gate * width, 2 if gate == 2 else 1
                    sums = load(first, rows[0, walk], at, width) + load(second, rows[1, walk], at, width)
                    sums = (
                        sums + load(third, rows[2, walk], at, width) + load(parents, rows[3, walk], at, width)
                    )
                    store(gates, slot, at, scale * sigmoid(scale * sums) - (scale - 1))
                cell = load(gates, slot, width, width) * load(cells, rows[3, walk], 0, width)
                cell = cell + load(gates, slot, 0, width) * load(gates, slot, 2 * width, width)
                store(new, walk, 0, cell)
                store(hidden, walk, 0, load(gates, slot, 3 * width, width) * (2 * sigmoid(2 * cell) - 1))

    @compiled
    def backward(
        rows: Ints,
        cells: Floats,
        gates: Floats,
        new: Floats,
        d_hidden: Floats,
        d_new: Floats,
        d_cells: Floats,
        d_tables: _Tables,
    ) -> None:
        for walk in range(rows.shape[1]):
            admit, keep = load(gates, walk, 0, width), load(gates, walk, width, width)
            candidate, show = load(gates, walk, 2 * width, width), load(gates, walk, 3 * width, width)
            squashed, d_out = 2 * sigmoid(2 * load(new, walk, 0, width)) - 1, load(d_hidden, walk, 0, width)
            d_cell = load(d_new, walk, 0, width) + d_out * show * (1 - squashed * squashed)
            add_to(d_cells, rows[3, walk], 0, d_cell * keep)
            d_admit = d_cell * candidate * admit * (1 - admit)
            d_keep = d_cell * load(cells, rows[3, walk], 0, width) * keep * (1 - keep)
            d_candidate = d_cell * admit * (1 - candidate * candidate)
            d_show = d_out * squashed * show * (1 - show)
            for k in range(4):
                table, row = d_tables[k], rows[k, walk]
                add_to(table, row, 0, d_admit)
                add_to(table, row, width, d_keep)
                add_to(table, row, 2 * width, d_candidate)
                add_to(table, row, 3 * width, d_show)

    return forward, backward


class _FusedStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Ints, cells: torch.Tensor, *tables: torch.Tensor) -> tuple[torch.Tensor, ...]:
        walks, width = rows.shape[1], cells.shape[1]
        # Without a backward pass to keep them for, each block reuses one row.
        gates = np.empty(
            (walks if any(ctx.needs_input_grad) else -(-walks // _BLOCK), 4 * width), dtype=np.float32
        )
        hidden, new = cells.new_empty(walks, width), cells.new_empty(walks, width)
        _kernels(width)[0](
            tuple(map(values, tables)), rows, values(cells), gates, hidden.numpy(), new.numpy()
        )
        ctx.rows, ctx.gates, ctx.shapes = rows, gates, [table.shape for table in tables]
        ctx.save_for_backward(cells, new)
        return hidden, new

    @staticmethod
    def backward(ctx: Any, d_hidden: torch.Tensor, d_new: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        cells, new = ctx.saved_tensors
        d_cells, *d_tables = (cells.new_zeros(shape) for shape in (cells.shape, *ctx.shapes))
        given = (ctx.rows, values(cells), ctx.gates, values(new), values(d_hidden), values(d_new))
        _kernels(cells.shape[1])[1](*given, d_cells.numpy(), tuple(table.numpy() for table in d_tables))
        return None, d_cells, *d_tables
