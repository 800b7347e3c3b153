"""TITer's policy over ragged actions, without ever building a [walks, actions, width] tensor."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import prange

from tkgrl._kernels.compiling import fuses, in_parallel
from tkgrl._kernels.lanes import add_to, exp, load, prefetch, sigmoid, store, total
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy, take, to_device

_Three = tuple[Floats, Floats, Floats]
_Four = tuple[Floats, Floats, Floats, Floats]
_Rows = tuple[Ints, Ints, Ints]

_BLOCK = 16  # Walks whose scores are finished together.
_AHEAD = 4  # Actions. The rows of their entities are too many for the nearest caches.
_NEGLIGIBLE = 1e-14  # A gradient this small is lost in any float32 sum, so its rows are not touched.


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
        expected, *arrays = map(as_numpy, inputs)
        tables, gates = tuple(arrays[:3]), tuple(arrays[3:])
        forward, ctx.backward_kernel = gated_loops(*(table.shape[1] for table in tables))
        out = tuple(np.empty((4, offsets[-1]), dtype=np.float32))
        forward(offsets, rows, expected, tables, gates, out)
        ctx.given, ctx.shapes = (offsets, rows, expected, tables, out), [tensor.shape for tensor in inputs]
        return torch.from_numpy(out[0])

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients = [d_out.new_empty(ctx.shapes[0]), *map(d_out.new_zeros, ctx.shapes[1:])]
        d_expected, *arrays = map(as_numpy, gradients)
        ctx.backward_kernel(*ctx.given, as_numpy(d_out), d_expected, tuple(arrays[:3]), tuple(arrays[3:]))
        return None, None, *gradients


@cache
def gated_loops(relation_width: int, entity_width: int, time_width: int) -> tuple[Callable[..., None], ...]:
    entity_at, time_at = relation_width, relation_width + entity_width

    # Indices are made unsigned throughout, which spares each access the check for a negative one.

    @in_parallel
    def forward(
        offsets: Ints, rows: _Rows, expected: Floats, tables: _Three, gates: _Four, out: _Four
    ) -> None:
        (relation, entity, time), (relations, entities, times) = rows, tables
        (relation_gate, entity_gate, time_gate, walk_gate), (scores, policy, betas, leads) = gates, out
        for block in prange((len(expected) + _BLOCK - 1) // _BLOCK):
            first = block * _BLOCK
            last = min(first + _BLOCK, len(expected))
            for walk in range(first, last):
                # Two passes, so that what each expects stays in registers.
                its_actions = range(np.uint64(offsets[walk]), np.uint64(offsets[walk + 1]))
                expected_relation, own_gate = load(expected, walk, 0, relation_width), walk_gate[walk]
                for a in its_actions:
                    r, e, t = np.uint32(relation[a]), np.uint32(entity[a]), np.uint32(time[a])
                    scores[a] = total(expected_relation * load(relations, r, 0, relation_width))
                    betas[a] = relation_gate[r] + entity_gate[e] + time_gate[t] + own_gate
                expected_entity = load(expected, walk, entity_at, entity_width)
                expected_time = load(expected, walk, time_at, time_width)
                for a in its_actions:
                    e, t = np.uint32(entity[a]), np.uint32(time[a])
                    match = expected_entity * load(entities, e, 0, entity_width)
                    leads[a] = total((match, expected_time * load(times, t, 0, time_width))) - scores[a]
            # Exponentials are taken over the whole block, where they vectorise.
            start, end = np.uint64(offsets[first]), np.uint64(offsets[last])
            for a in range(start, end):
                betas[a] = sigmoid(betas[a])
                scores[a] += betas[a] * leads[a]
            for walk in range(first, last):
                best = scores[offsets[walk]]
                for a in range(np.uint64(offsets[walk]), np.uint64(offsets[walk + 1])):
                    best = scores[a] if scores[a] > best else best
                for a in range(np.uint64(offsets[walk]), np.uint64(offsets[walk + 1])):
                    scores[a] -= best
            for a in range(start, end):
                policy[a] = exp(scores[a])
            for walk in range(first, last):
                mass = np.float32(0)
                for a in range(np.uint64(offsets[walk]), np.uint64(offsets[walk + 1])):
                    mass += policy[a]
                log_mass, scale = np.float32(math.log(mass)), np.float32(1) / mass
                for a in range(np.uint64(offsets[walk]), np.uint64(offsets[walk + 1])):
                    scores[a] -= log_mass
                    policy[a] *= scale

    @in_parallel
    def backward(
        offsets: Ints,
        rows: _Rows,
        expected: Floats,
        tables: _Three,
        out: _Four,
        d_out: Floats,
        d_expected: Floats,
        d_tables: _Three,
        d_gates: _Four,
    ) -> None:
        (relation, entity, time), (relations, entities, times), (_, policy, betas, leads) = rows, tables, out
        d_relations, d_entities, d_times = d_tables
        d_relation_gate, d_entity_gate, d_time_gate, d_walk_gate = d_gates
        # Split by table and not by walk, so that each sum has one writer and a fixed order.
        for entity_side in prange(2):
            for walk in range(len(expected)):
                start, end = np.uint64(offsets[walk]), np.uint64(offsets[walk + 1])
                d_all = d_walk = np.float32(0)
                for a in range(start, end):
                    d_all += d_out[a]
                if entity_side:
                    expected_entity = load(expected, walk, entity_at, entity_width)
                    expected_time = load(expected, walk, time_at, time_width)
                    d_entity, d_time = 0 * expected_entity, 0 * expected_time
                    for a in range(start, end):
                        if a + np.uint64(_AHEAD) < len(entity):
                            coming = np.int64(entity[a + np.uint64(_AHEAD)]) * entity_width
                            for line in range(0, entity_width, 16):
                                prefetch(entities, coming + line)
                                prefetch(d_entities, coming + line)
                        d_match = (d_out[a] - policy[a] * d_all) * betas[a]
                        if not abs(d_match) < _NEGLIGIBLE:
                            e, t = np.uint32(entity[a]), np.uint32(time[a])
                            d_entity = d_entity + d_match * load(entities, e, 0, entity_width)
                            d_time = d_time + d_match * load(times, t, 0, time_width)
                            add_to(d_entities, e, 0, d_match * expected_entity)
                            add_to(d_times, t, 0, d_match * expected_time)
                    store(d_expected, walk, entity_at, d_entity)
                    store(d_expected, walk, time_at, d_time)
                else:
                    expected_relation = load(expected, walk, 0, relation_width)
                    d_relation = 0 * expected_relation
                    for a in range(start, end):
                        d_match = (d_out[a] - policy[a] * d_all) * (np.float32(1) - betas[a])
                        if not abs(d_match) < _NEGLIGIBLE:
                            r, d_gate = np.uint32(relation[a]), d_match * betas[a] * leads[a]
                            d_relation = d_relation + d_match * load(relations, r, 0, relation_width)
                            add_to(d_relations, r, 0, d_match * expected_relation)
                            d_relation_gate[r] += d_gate
                            d_entity_gate[np.uint32(entity[a])] += d_gate
                            d_time_gate[np.uint32(time[a])] += d_gate
                            d_walk += d_gate
                    d_walk_gate[walk] = d_walk
                    store(d_expected, walk, 0, d_relation)

    return forward, backward
