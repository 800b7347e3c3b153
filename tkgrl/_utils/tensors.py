"""Moving ids and scores between NumPy, where walks live, and torch, where tables do, on any device."""

import hashlib
from typing import TypeGuard

import numpy as np
import torch
from torch.nn.functional import embedding, embedding_bag

from tkgrl._utils.arrays import Floats, Ints, owners

Scores = Floats | torch.Tensor  # An array on the CPU, or a tensor on another device.


def to_device(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A plain copy would wait for all queued work. CUDA has read unpinned memory by the time it returns."""
    return torch.as_tensor(array, dtype=dtype).to(device, non_blocking=True)


def like(tensor: torch.Tensor, array: np.ndarray) -> torch.Tensor:
    """`array`, with the device and the type of `tensor`."""
    return to_device(array, tensor.device, tensor.dtype)


def is_off_cpu(scores: object) -> TypeGuard[torch.Tensor]:
    return isinstance(scores, torch.Tensor) and not scores.is_cpu


def as_numpy(scores: Scores) -> np.ndarray:
    """As a contiguous array, which shares a tensor's memory where it can."""
    return scores.detach().cpu().contiguous().numpy() if isinstance(scores, torch.Tensor) else scores


def weights_digest(module: torch.nn.Module) -> str:
    """A checksum of its parameters and buffers."""
    arrays = (as_numpy(tensor).tobytes() for tensor in module.state_dict().values())
    return hashlib.sha256(b"".join(arrays)).hexdigest()


def as_scores(scores: Scores) -> Scores:
    """An array for what is on the CPU, which costs nothing. A tensor on another device stays there."""
    return scores.detach() if is_off_cpu(scores) else as_numpy(scores)


def take(table: torch.Tensor, rows: Ints) -> torch.Tensor:
    """`table[rows]`. Unlike that of plain indexing, its backward pass adds in a fixed order on a CPU."""
    return table.index_select(0, to_device(rows, table.device, torch.long))


def take_sparsely(table: torch.Tensor, rows: Ints) -> torch.Tensor:
    """`take`, with a gradient that holds only those rows."""
    return embedding(to_device(rows, table.device, torch.long), table, sparse=True)


def put_rows(table: torch.Tensor, rows: Ints, new: torch.Tensor) -> None:
    """`table[rows] = new`, without a gradient. On a CPU, NumPy copies rows several times as fast."""
    if table.is_cpu:
        table.numpy()[rows] = as_numpy(new)
    else:
        table.index_copy_(0, to_device(rows, table.device, torch.long), new.detach())


def group_sums(rows: torch.Tensor, groups: Ints, count: int) -> torch.Tensor:
    """The sum of the `rows` of each of `count` groups."""
    index = to_device(groups, rows.device, torch.long)
    return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, index, rows)


def group_means(rows: torch.Tensor, groups: Ints, count: int) -> torch.Tensor:
    """The mean of the `rows` [n, width] of each of `count` groups, or zero for an empty one."""
    sizes = like(rows, np.maximum(np.bincount(groups, minlength=count), 1))
    return group_sums(rows, groups, count) / sizes[:, None]


def bag_means(
    table: torch.Tensor, offsets: Ints, ids: Ints, shares: torch.Tensor | None = None
) -> torch.Tensor:
    """The mean of the rows `ids[offsets[i]:offsets[i + 1]]` of `table` for each i; zero for none.

    `shares` weigh the rows, and add up to one in each bag.
    """
    rows, starts = (to_device(part, table.device, torch.long) for part in (ids, offsets[:-1]))
    if shares is None:
        return embedding_bag(rows, table, starts, mode="mean")
    return embedding_bag(rows, table, starts, mode="sum", per_sample_weights=shares)


def group_logsumexp(terms: torch.Tensor, groups: Ints, count: int) -> torch.Tensor:
    """The log of the sum of the exponentials of `terms` [n] in each of `count` groups, none of them empty."""
    index = to_device(groups, terms.device, torch.long)
    peaks = terms.new_zeros(count).scatter_reduce_(0, index, terms.detach(), "amax", include_self=False)
    return group_sums((terms - peaks[index]).exp(), groups, count).log() + peaks


def numbers(figures: dict[str, torch.Tensor]) -> dict[str, float]:
    """The value of each of `figures`, for one wait for their device."""
    return dict(zip(figures, torch.stack(list(figures.values())).detach().cpu().tolist(), strict=True))


def ragged_sums(terms: torch.Tensor, offsets: Ints) -> torch.Tensor:
    """The sum of `terms[offsets[i]:offsets[i + 1]]` for each i."""
    return group_sums(terms, owners(offsets), len(offsets) - 1)
