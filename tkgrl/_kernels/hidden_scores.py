"""FTAG's score of every object for each query, without a [queries, objects, width] tensor."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from tkgrl._kernels.compiling import compiled
from tkgrl._kernels.threads import fuses
from tkgrl._utils.arrays import Floats
from tkgrl._utils.tensors import as_numpy

_OBJECTS_A_BLOCK = 64  # Their hidden rows stay in the cache while every query passes.


def plain_add_hidden_scores(
    scores: torch.Tensor, weights: torch.Tensor, subjects: torch.Tensor, objects: torch.Tensor
) -> None:
    """`add_hidden_scores` in torch alone, for any device."""
    for row, weight, subject in zip(scores, weights, subjects, strict=True):
        row.addmv_((objects + subject).relu_(), weight)


def add_hidden_scores(
    scores: torch.Tensor, weights: torch.Tensor, subjects: torch.Tensor, objects: torch.Tensor
) -> None:
    """Add `weights[q] . relu(subjects[q] + objects[o])` to each of `scores` [Q, O], without a gradient."""
    if not fuses(scores):
        return plain_add_hidden_scores(scores, weights, subjects, objects)
    return _kernel()(*map(as_numpy, (scores, weights, subjects, objects)))


@cache
def _kernel() -> Callable[..., None]:
    return compiled(_hidden_scores, fastmath={"reassoc", "contract"})  # Lets the sum be vectorised.


def _hidden_scores(scores: Floats, weights: Floats, subjects: Floats, objects: Floats) -> None:
    for first in range(0, len(objects), _OBJECTS_A_BLOCK):
        for query in range(len(scores)):
            weight, subject = weights[query], subjects[query]
            for candidate in range(first, min(first + _OBJECTS_A_BLOCK, len(objects))):
                total, of_object = np.float32(0), objects[candidate]
                for unit in range(len(of_object)):
                    hidden = subject[unit] + of_object[unit]
                    total += weight[unit] * (np.float32(0) if hidden < 0 else hidden)
                scores[query, candidate] += total
