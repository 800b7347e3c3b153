"""TITer's policy over ragged actions, without ever building a [walks, actions, width] tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tkgrl._kernels.gated_loops import gated_loops
from tkgrl._kernels.threads import fuses
from tkgrl.core.arrays import Ints, owners
from tkgrl.nn.indexing import take, values
from tkgrl.nn.transfers import to_device

_Rows = tuple[Ints, Ints, Ints]


def plain_gated_log_policy(
    offsets: Ints,
    rows: _Rows,
    expected: torch.Tensor,
    tables: Sequence[torch.Tensor],
    gates: Sequence[torch.Tensor],
) -> torch.Tensor:
    """`gated_log_policy` in torch alone, for any device."""
    walk = owners(offsets)
    parts = expected.split([table.shape[1] for table in tables], dim=1)
    relation, entity, time = (
        (take(part, walk) * take(table, row)).sum(dim=1)
        for part, table, row in zip(parts, tables, rows, strict=True)
    )
    logits = [take(gate, row) for gate, row in zip(gates, (*rows, walk), strict=True)]
    scores = torch.lerp(relation, entity + time, torch.stack(logits).sum(dim=0).sigmoid())
    index, blank = to_device(walk, expected.device), scores.new_zeros(len(expected))
    scores = scores - blank.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)[index]
    return scores - take(blank.index_add(0, index, scores.exp()).log(), walk)


def gated_log_policy(
    offsets: Ints,
    rows: _Rows,
    expected: torch.Tensor,
    tables: Sequence[torch.Tensor],
    gates: Sequence[torch.Tensor],
) -> torch.Tensor:
    """The log-probability of each action among those of its walk, `offsets[w]:offsets[w + 1]`.

    Action a is row `rows[k][a]` (int32) of the relation, entity and time `tables`. `expected` [walks, *] has
    the three parts in that order. The score is beta (entity match + time match) + (1 - beta) relation match,
    where beta is the sigmoid of the sum of four `gates`: one number a table row, and last one a walk.
    """
    if not fuses(expected):
        return plain_gated_log_policy(offsets, rows, expected, tables, gates)
    return _FusedScores.apply(offsets, rows, expected, *tables, *gates)


class _FusedScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, offsets: Ints, rows: _Rows, *inputs: torch.Tensor) -> torch.Tensor:
        expected, *arrays = map(values, inputs)
        tables, gates = tuple(arrays[:3]), tuple(arrays[3:])
        forward, ctx.backward_kernel = gated_loops(*(table.shape[1] for table in tables))
        out = tuple(np.empty((4, offsets[-1]), dtype=np.float32))
        forward(offsets, rows, expected, tables, gates, out)
        ctx.given, ctx.shapes = (offsets, rows, expected, tables, out), [tensor.shape for tensor in inputs]
        return torch.from_numpy(out[0])

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients = [d_out.new_empty(ctx.shapes[0]), *map(d_out.new_zeros, ctx.shapes[1:])]
        d_expected, *arrays = map(values, gradients)
        ctx.backward_kernel(*ctx.given, values(d_out), d_expected, tuple(arrays[:3]), tuple(arrays[3:]))
        return None, None, *gradients
