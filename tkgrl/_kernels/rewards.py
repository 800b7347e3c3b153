"""Fitting the Dirichlet bonus of a reward, and looking up a critic's part of one."""

import math

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._utils.arrays import Floats, Ints, items_of

_SMALLEST_SHARE = 1e-9
_PRECISION_RANGE = (1e-2, 1e4)  # A handful of observations can push the likelihood's peak to infinity.
_ROUNDS = 100


def _plain_maximise_likelihood(above: Floats, totals_above: Floats, alpha: Floats) -> None:
    alpha[:], precision = 1, float(len(alpha))
    below, totals_below = np.arange(above.shape[1]), np.arange(len(totals_above))
    for _ in range(_ROUNDS):
        shares = (above * alpha[:, None] / (alpha[:, None] + below)).sum(axis=1)
        alpha[:] = np.maximum(shares / shares.sum(), _SMALLEST_SHARE) * precision
        parts, whole = alpha[:, None] / (alpha[:, None] + below), precision / (precision + totals_below)
        slope = (above * parts).sum() - totals_above @ whole
        curvature = (above * parts * (1 - parts)).sum() - totals_above @ (whole * (1 - whole))
        moved = np.clip(precision * np.exp(slope / max(-curvature, abs(slope), 1e-12)), *_PRECISION_RANGE)
        alpha *= moved / precision
        if abs(moved / precision - 1) < 1e-4:
            break
        precision = moved


@kernel(_plain_maximise_likelihood)
def maximise_likelihood(above: Floats, totals_above: Floats, alpha: Floats) -> None:
    """Write the maximum-likelihood `alpha` of a Dirichlet-multinomial.

    `above[k, n]` counts the observations whose entry k exceeds n, and `totals_above[n]` those whose sum does.
    Each round takes the fixed-point step for alpha's direction, then a Newton step for the log of its sum,
    along which the fixed point alone would crawl.
    """
    precision = float(len(alpha))
    for k in range(len(alpha)):
        alpha[k] = 1.0
    for _ in range(_ROUNDS):
        total = 0.0
        for k in range(len(alpha)):
            share = 0.0
            for n in range(above.shape[1]):
                if above[k, n] == 0:
                    break
                share += above[k, n] * alpha[k] / (alpha[k] + n)
            alpha[k] = share
            total += share
        slope = curvature = 0.0
        for k in range(len(alpha)):
            alpha[k] = max(alpha[k] / total, _SMALLEST_SHARE) * precision
            for n in range(above.shape[1]):
                if above[k, n] == 0:
                    break
                ratio = alpha[k] / (alpha[k] + n)
                slope += above[k, n] * ratio
                curvature += above[k, n] * ratio * (1 - ratio)
        for n in range(len(totals_above)):
            ratio = precision / (precision + n)
            slope -= totals_above[n] * ratio
            curvature -= totals_above[n] * ratio * (1 - ratio)
        move = slope / max(-curvature, abs(slope), 1e-12)  # At most a factor of e.
        moved = min(max(precision * math.exp(move), _PRECISION_RANGE[0]), _PRECISION_RANGE[1])
        for k in range(len(alpha)):
            alpha[k] *= moved / precision
        if abs(moved / precision - 1) < 1e-4:
            break
        precision = moved


def _plain_add_observations(
    steps: Ints, counts: Ints, firsts: Ints, ends: Ints, copies: Ints, entries: Floats
) -> None:
    observation, earlier = items_of(firsts, ends)
    np.add.at(entries, (steps[ends[observation]] - steps[earlier] - 1, counts[earlier]), copies[observation])


@kernel(_plain_add_observations)
def add_observations(
    steps: Ints, counts: Ints, firsts: Ints, ends: Ints, copies: Ints, entries: Floats
) -> None:
    """Tally `copies` of observation i: the `counts` at `firsts[i]:ends[i]`, by their gap to `ends[i]`."""
    for observation in range(len(ends)):
        end = ends[observation]
        for earlier in range(firsts[observation], end):
            entries[steps[end] - steps[earlier] - 1, counts[earlier]] += copies[observation]


def _plain_look_up(entities: Ints, probabilities: Floats, rows: Ints, sought: Ints) -> Floats:
    return (probabilities[rows] * (entities[rows] == sought[:, None])).sum(axis=1, dtype=float)


@kernel(_plain_look_up)
def look_up(entities: Ints, probabilities: Floats, rows: Ints, sought: Ints) -> Floats:
    """The probability of each `sought` entity in its row of `entities`, or 0 if that row lacks it."""
    bonuses = np.zeros(len(rows))
    for walk in range(len(rows)):
        for slot in range(entities.shape[1]):
            if entities[rows[walk], slot] == sought[walk]:
                bonuses[walk] = probabilities[rows[walk], slot]
    return bonuses
