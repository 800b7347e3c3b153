"""Choosing from a network's output where it lies, so that only what is chosen comes back to the CPU.

Most stand for the kernel of the same name, which is faster for numbers that are on the CPU.
"""

from collections.abc import Iterator

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints, items_of, owners, run_starts
from tkgrl._utils.tensors import as_numpy, like, take, to_device

_CELLS_AT_ONCE = 2**24


def items_at(offsets: Ints, weights: torch.Tensor, rows: Ints, shares: Floats) -> Ints:
    """In each of `rows`, the item at which the running sum of `weights` passes that share of the row's."""
    running = torch.nn.functional.pad(weights.detach().cumsum(dim=0, dtype=torch.float64), (1, 0))
    low, high = take(running, offsets[rows]), take(running, offsets[rows + 1])
    positions = as_numpy(torch.searchsorted(running, low + (high - low) * like(running, shares), right=True))
    return np.clip(positions - 1, offsets[rows], offsets[rows + 1] - 1)


def draw_actions(
    offsets: Ints, policy: torch.Tensor, walkers: Floats, uniforms: Floats
) -> tuple[Ints, Floats]:
    firsts = np.append(0, np.ceil(walkers).astype(np.int64).cumsum())
    state = owners(firsts)
    before = np.arange(len(state)) - firsts[state]  # The walkers that stand before each, in its state.
    chosen = items_at(offsets, policy, state, (before + 1 - uniforms[state]) / walkers[state])
    starts = run_starts(chosen)
    return chosen[starts], np.add.reduceat(np.minimum(walkers[state] - before, 1), starts)


def largest(offsets: Ints, scores: torch.Tensor, width: int) -> Ints:
    sizes = np.diff(offsets)
    bounds = to_device(offsets, scores.device, torch.long)[:, None]
    places = bounds[:-1] + torch.arange(int(sizes.max()), device=scores.device)
    padded = scores.detach()[places.clamp(max=len(scores) - 1)].masked_fill_(places >= bounds[1:], -np.inf)
    # Not topk: of equals, the first must stay, and so must a real item before the padding.
    best = as_numpy(padded.argsort(dim=1, descending=True, stable=True)[:, :width])
    return np.sort((best + offsets[:-1, None])[best < sizes[:, None]])


def pool_paths(
    offsets: Ints,
    entities: Ints,
    policy: torch.Tensor,
    queries: Ints,
    reach: Floats,
    add: bool,
    weights: torch.Tensor,
) -> None:
    walk = owners(offsets)
    cells = to_device(queries[walk].astype(np.int64) * weights.shape[1] + entities, weights.device)
    weights.view(-1).scatter_reduce_(0, cells, like(policy, reach[walk]) * policy, "sum" if add else "amax")


def count_rivals(scores: torch.Tensor, rows: Ints, answers: Ints, ranges: Ints, filtered: Ints) -> Ints:
    counts = []
    for table, answer, rivals in _with_rivals(scores, rows, answers, ranges, filtered):
        of_answer = table.gather(1, to_device(answer[:, None], table.device, torch.long))
        higher = ((table > of_answer) & rivals).sum(dim=1).masked_fill_(table.isnan().any(dim=1), -1)
        counts.append(torch.stack([higher, ((table == of_answer) & rivals).sum(dim=1)], dim=1))
    return as_numpy(torch.cat(counts))


def best_rivals(scores: torch.Tensor, rows: Ints, answers: Ints, ranges: Ints, filtered: Ints) -> Ints:
    """Of equals, the first. Each of `rows` must have a rival."""
    best = []
    for table, _, rivals in _with_rivals(scores, rows, answers, ranges, filtered):
        highest = table.masked_fill(~rivals, -np.inf).amax(dim=1, keepdim=True)
        best.append(((table == highest) & rivals).byte().argmax(dim=1))
    return as_numpy(torch.cat(best))


def _with_rivals(
    scores: torch.Tensor, rows: Ints, answers: Ints, ranges: Ints, filtered: Ints
) -> Iterator[tuple[torch.Tensor, Ints, torch.Tensor]]:
    """For a few `rows` at a time: their scores, their answers, and which candidates are their rivals."""
    size = max(_CELLS_AT_ONCE // scores.shape[1], 1)
    for part in (slice(start, start + size) for start in range(0, len(rows), size)):
        table, answer = take(scores.detach(), rows[part]), answers[part]
        # The cells of what is no rival: the answer, and all that is filtered.
        query, filtered_at = items_of(*ranges[part].T)
        cells = np.append(query, np.arange(len(answer))) * table.shape[1] + np.append(
            filtered[filtered_at], answer
        )
        rivals = torch.ones_like(table, dtype=torch.bool)
        rivals.view(-1).index_fill_(0, to_device(cells, table.device), False)
        yield table, answer, rivals
