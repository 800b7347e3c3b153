"""Fitting TITer's Dirichlet distribution over how long ago a relation's answers were last active."""

import math
from itertools import pairwise

import numpy as np

from tkgrl.arrays import Floats, Ints, kernel, run_starts, sorting_order
from tkgrl.data.dataset import with_inverses

_SMALLEST_SHARE = 1e-9
_PRECISION_RANGE = (1e-2, 1e4)  # A handful of observations can push the likelihood's peak to infinity.


@kernel
def _maximise_likelihood(above: Floats, totals_above: Floats, alpha: Floats) -> None:
    """Write the maximum-likelihood `alpha` of a Dirichlet-multinomial.

    `above[k, n]` counts the observations whose entry k exceeds n, and `totals_above[n]` those whose sum does.
    Each round takes the fixed-point step for alpha's direction, then a Newton step for the log of its sum,
    along which the fixed point alone would crawl.
    """
    precision = float(len(alpha))
    for k in range(len(alpha)):
        alpha[k] = 1.0
    for _ in range(100):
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


def _fit_histograms(entries: Floats, totals: Floats) -> Floats:
    """Alpha, from how many observations have each value at each entry [K, values], and each sum [sums]."""
    alpha = np.ones(len(entries))
    if totals[1:].any():
        above, totals_above = (
            np.ascontiguousarray(counts[..., :0:-1].cumsum(axis=-1)[..., ::-1])
            for counts in (entries, totals)
        )
        _maximise_likelihood(above, totals_above, alpha)
    return alpha


@kernel
def _add_observations(
    steps: Ints, counts: Ints, firsts: Ints, ends: Ints, copies: Ints, entries: Floats
) -> None:
    """Tally `copies` of observation i: the `counts` at `firsts[i]:ends[i]`, by their gap to `ends[i]`."""
    for observation in range(len(ends)):
        end = ends[observation]
        for earlier in range(firsts[observation], end):
            entries[steps[end] - steps[earlier] - 1, counts[earlier]] += copies[observation]


def fit_gap_dirichlets(facts: Ints, num_relations: int, window: int) -> Floats:
    """Alpha [2 * num_relations, window] for each relation and inverse; entry k is for a gap of k + 1.

    Each fact is one observation: how often its answer occurred at each of the `window` steps before it.
    A relation without any such occurrence gets the flat distribution.
    """
    _, relation, answer, step = with_inverses(facts, num_relations).T
    span = int(step.max(initial=0)) + window + 1
    # One slot for each entity and step at which it occurs, sorted by entity and then time.
    codes = answer * span + step
    order = sorting_order(codes)
    starts = run_starts(codes := codes[order])
    slots, counts = codes[starts], np.diff(starts, append=len(codes))
    steps, firsts = slots % span, np.searchsorted(slots, slots - window)
    sums = starts - starts[firsts]

    # Facts of one relation and slot are the same observation.
    observed = relation[order] * len(slots) + np.repeat(np.arange(len(slots)), counts)
    observed, all_copies = np.unique(observed, return_counts=True)
    relation, all_ends = np.divmod(observed, len(slots))
    alphas = np.ones((2 * num_relations, window))
    for first, last in pairwise([*run_starts(relation), len(relation)]):
        ends, copies = all_ends[first:last], all_copies[first:last]
        entries = np.zeros((window, min(counts.max(), sums[ends].max()) + 1))
        _add_observations(steps, counts, firsts[ends], ends, copies, entries)
        alphas[relation[first]] = _fit_histograms(entries, np.bincount(sums[ends], copies).astype(float))
    return alphas
