"""How far a mean over queries could be off by chance."""

import numpy as np

from tkgrl.core.arrays import Floats, Ints

RESAMPLES = 5000
FEW_STEPS = 10  # Fewer make an error rough.
_DRAWS_AT_ONCE = 500_000


def resampled_means(samples: Floats, steps: Ints) -> Floats:
    """[RESAMPLES, rows]: the mean of each row of `samples`, over the same `steps` drawn with replacement.

    Whole steps are drawn because the queries of one step are not independent.
    """
    places, rng = np.unique(steps, return_inverse=True)[1], np.random.default_rng(0)
    totals = np.stack([np.bincount(places), *(np.bincount(places, row) for row in samples)])
    count, parts = totals.shape[1], []
    at_once = max(_DRAWS_AT_ONCE // count, 1)
    for done in range(0, RESAMPLES, at_once):
        drawn = rng.integers(count, size=(min(at_once, RESAMPLES - done), count))
        parts.append(totals.take(drawn, axis=1).sum(axis=2))
    sums = np.hstack(parts).T
    return sums[:, 1:] / sums[:, :1]


def errors_by_step(samples: Floats, steps: Ints) -> list[float | None]:
    """The standard error of the mean of each row of `samples`. None if they are all of one step."""
    if steps.min() == steps.max():
        return [None] * len(samples)
    return resampled_means(samples, steps).std(axis=0).tolist()
