"""The LSTM step of TITer's fused policy, forward and backward.

Many walks share a relation, an entity, a gap or a parent. So the caller projects each distinct one once, and
a walk's gates, in torch's order, are the sum of one row from each of those four tables.
"""

from collections.abc import Callable
from functools import cache

from numba import prange

from tkgrl._kernels.lanes import add_to, load, sigmoid, store
from tkgrl._kernels.threads import in_parallel
from tkgrl.core.arrays import Floats, Ints

_Tables = tuple[Floats, Floats, Floats, Floats]

BLOCK = 64


@cache
def lstm_loops(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    # tanh(x) = 2 sigmoid(2x) - 1 throughout.

    @in_parallel
    def forward(
        tables: _Tables, rows: Ints, cells: Floats, gates: Floats, hidden: Floats, new: Floats
    ) -> None:
        first, second, third, parents = tables
        for block in prange((len(new) + BLOCK - 1) // BLOCK):
            start = block * BLOCK
            for walk in range(start, min(start + BLOCK, len(new))):
                slot = walk if len(gates) == len(new) else start // BLOCK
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

    @in_parallel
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
        # Split by table and not by walk, so that each sum has one writer and a fixed order.
        for half in prange(2):
            for walk in range(rows.shape[1]):
                admit, keep = load(gates, walk, 0, width), load(gates, walk, width, width)
                candidate, show = load(gates, walk, 2 * width, width), load(gates, walk, 3 * width, width)
                squashed, d_out = (
                    2 * sigmoid(2 * load(new, walk, 0, width)) - 1,
                    load(d_hidden, walk, 0, width),
                )
                d_cell = load(d_new, walk, 0, width) + d_out * show * (1 - squashed * squashed)
                if half:
                    add_to(d_cells, rows[3, walk], 0, d_cell * keep)
                d_admit = d_cell * candidate * admit * (1 - admit)
                d_keep = d_cell * load(cells, rows[3, walk], 0, width) * keep * (1 - keep)
                d_candidate = d_cell * admit * (1 - candidate * candidate)
                d_show = d_out * squashed * show * (1 - show)
                for k in range(2 * half, 2 * half + 2):
                    table, row = d_tables[k], rows[k, walk]
                    add_to(table, row, 0, d_admit)
                    add_to(table, row, width, d_keep)
                    add_to(table, row, 2 * width, d_candidate)
                    add_to(table, row, 3 * width, d_show)

    return forward, backward
