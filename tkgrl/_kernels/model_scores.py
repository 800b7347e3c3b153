"""The inner loops of the models that do not walk: recurrency, the Hawkes process and FTAG."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
import torch

from tkgrl._kernels.compiling import compiled, fuses, kernel
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy

_ROUNDS = 30
_MOST_BRANCHING = 0.99
_UNSEEN = 0.5  # Occurrences credited to a fact that has had none.

_OBJECTS_A_BLOCK = 64  # Their hidden rows stay in the cache while every query passes.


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


def _plain_fit_processes(offsets: Ints, ages: Floats, span: float, decays: Floats) -> Floats:
    fitted = np.empty((len(offsets) - 1, 3))
    for row, series in enumerate(ages[start:end] for start, end in pairwise(offsets)):
        count, fits = len(series), [(-np.inf, (max(len(series), _UNSEEN) / span, 0.0, 1.0))]
        for decay in decays if count > 1 else ():
            felt = np.array(
                [decay * np.exp(-decay * (series[i + 1 :] - series[i])).sum() for i in range(count)]
            )
            left, base, branching = np.exp(-decay * series).sum(), count / span / 2, 0.5
            for _ in range(_ROUNDS):
                spontaneous = (base / (base + branching * felt)).sum()
                base = spontaneous / span
                branching = min((count - spontaneous) / (count - left), _MOST_BRANCHING)
            likelihood = np.log(base + branching * felt).sum() - base * span - branching * (count - left)
            fits.append((likelihood, (base, branching * left, decay)))
        fitted[row] = max(fits, key=lambda fit: fit[0])[1]
    return fitted


@kernel(_plain_fit_processes)
def fit_processes(offsets: Ints, ages: Floats, span: float, decays: Floats) -> Floats:
    """For each row of `ages`, latest first and within `span`: the base rate, the expected number of children
    that its occurrences have yet to get, and the decay. By expectation maximisation.
    """
    fitted = np.empty((len(offsets) - 1, 3))
    for row in range(len(fitted)):
        series, best = ages[offsets[row] : offsets[row + 1]], -np.inf
        fitted[row] = max(len(series), _UNSEEN) / span, 0.0, 1.0
        felt = np.zeros(len(series))  # By each occurrence, from the earlier ones.
        for decay in decays[: len(decays) * (len(series) > 1)]:
            for i in range(len(series) - 2, -1, -1):
                felt[i] = np.exp(-decay * (series[i + 1] - series[i])) * (decay + felt[i + 1])
            left = np.exp(-decay * series).sum()
            base, branching = len(series) / span / 2, 0.5
            for _ in range(_ROUNDS):
                spontaneous = 0.0
                for push in felt:
                    spontaneous += base / (base + branching * push)
                base = spontaneous / span
                branching = min((len(series) - spontaneous) / (len(series) - left), _MOST_BRANCHING)
            likelihood = (
                np.log(base + branching * felt).sum() - base * span - branching * (len(series) - left)
            )
            if likelihood > best:
                best, fitted[row] = likelihood, (base, branching * left, decay)
    return fitted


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
