"""One LSTM step whose gates are sums of table rows.

Many walks share a relation, an entity, a gap or a parent. So the caller projects each distinct one once,
and the step adds up four rows for each walk, where a plain LSTM would multiply matrices for each.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tkgrl._kernels.lstm_loops import BLOCK, lstm_loops
from tkgrl._kernels.threads import fuses
from tkgrl.core.arrays import Ints
from tkgrl.nn.indexing import take, values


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


class _FusedStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Ints, cells: torch.Tensor, *tables: torch.Tensor) -> tuple[torch.Tensor, ...]:
        walks, width = rows.shape[1], cells.shape[1]
        # Without a backward pass to keep them for, each block reuses one row.
        gates = np.empty(
            (walks if any(ctx.needs_input_grad) else -(-walks // BLOCK), 4 * width), dtype=np.float32
        )
        hidden, new = cells.new_empty(walks, width), cells.new_empty(walks, width)
        lstm_loops(width)[0](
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
        lstm_loops(cells.shape[1])[1](*given, d_cells.numpy(), tuple(table.numpy() for table in d_tables))
        return None, d_cells, *d_tables
