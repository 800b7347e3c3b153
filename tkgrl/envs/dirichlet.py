"""Fitting TITer's Dirichlet distribution over how long ago a relation's answers were last active."""

from itertools import pairwise

import numpy as np

from tkgrl._kernels.rewards import add_observations, maximise_likelihood
from tkgrl.core.arrays import Floats, Ints, run_starts, sorting_order
from tkgrl.data.dataset import with_inverses


def _fit_histograms(entries: Floats, totals: Floats) -> Floats:
    """Alpha, from how many observations have each value at each entry [K, values], and each sum [sums]."""
    alpha = np.ones(len(entries))
    if totals[1:].any():
        above, totals_above = (
            np.ascontiguousarray(counts[..., :0:-1].cumsum(axis=-1)[..., ::-1])
            for counts in (entries, totals)
        )
        maximise_likelihood(above, totals_above, alpha)
    return alpha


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
        add_observations(steps, counts, firsts[ends], ends, copies, entries)
        alphas[relation[first]] = _fit_histograms(entries, np.bincount(sums[ends], copies).astype(float))
    return alphas
