"""The two parts of the recurrency baseline's scores."""

import math

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._utils.arrays import Floats, Ints, owners


def _plain_to_log_shares(counts: Floats, weights: Floats) -> None:
    with np.errstate(divide="ignore"):
        counts[:] = np.log(counts * (weights / np.maximum(counts.sum(axis=1), 1))[:, None])


@kernel(_plain_to_log_shares)
def to_log_shares(counts: Floats, weights: Floats) -> None:
    """Replace each count by the log of its share of its row, times the row's weight."""
    for row in range(len(counts)):
        scale = weights[row] / max(counts[row].sum(), 1)
        for entity in range(counts.shape[1]):
            share = counts[row, entity] * scale
            counts[row, entity] = math.log(share) if share > 0 else -np.inf


def _plain_add_repeats(offsets: Ints, entities: Ints, log_weights: Floats, scores: Floats) -> None:
    np.logaddexp.at(scores, (owners(offsets), entities), log_weights)


@kernel(_plain_add_repeats)
def add_repeats(offsets: Ints, entities: Ints, log_weights: Floats, scores: Floats) -> None:
    """Add the weight of each past answer of a row to that entity's score. All of them are logs."""
    for row in range(len(scores)):
        for fact in range(offsets[row], offsets[row + 1]):
            scores[row, entities[fact]] = np.logaddexp(scores[row, entities[fact]], log_weights[fact])
