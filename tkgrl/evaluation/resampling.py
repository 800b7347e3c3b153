"""How far a mean over queries could be off by chance."""

import math

import numpy as np

from tkgrl._utils.arrays import Floats, Ints

RESAMPLES, LEVEL = 5000, 0.95
_DRAWS_AT_ONCE = 500_000
_MANY_STEPS, _ANGLES = 1000, 100_000  # With more steps, Student's t hardly changes.


def resampled_means(samples: Floats, steps: Ints) -> Floats:
    """[RESAMPLES, rows]: the mean of each row of `samples`, over the same `steps` drawn with replacement.

    Whole steps are drawn because the queries of one step are not independent.
    """
    places = np.unique(steps, return_inverse=True)[1]
    rng = np.random.default_rng(0)
    totals = np.stack([np.bincount(places), *(np.bincount(places, row) for row in samples)])
    count, parts = totals.shape[1], []
    at_once = max(_DRAWS_AT_ONCE // count, 1)
    for done in range(0, RESAMPLES, at_once):
        drawn = rng.integers(count, size=(min(at_once, RESAMPLES - done), count))
        parts.append(totals.take(drawn, axis=1).sum(axis=2))
    sums = np.hstack(parts).T
    return sums[:, 1:] / sums[:, :1]


def resampled_error(means: Floats, steps: int) -> float:
    """The standard error that `means` [RESAMPLES] show. As in any sample's variance, one step is lost."""
    return float(means.std()) * math.sqrt(steps / (steps - 1))


def errors_by_step(samples: Floats, steps: Ints) -> list[float | None]:
    """The standard error of the mean of each row of `samples`. None if they are all of one step."""
    if (count := len(np.unique(steps))) == 1:
        return [None] * len(samples)
    return [resampled_error(means, count) for means in resampled_means(samples, steps).T]


def margin(error: float, steps: int) -> float:
    """Half the width of the `LEVEL` interval, for a standard `error` that was measured on so many `steps`.

    That is about two errors for many steps, and by Student's t more for few.
    """
    freedom = min(steps, _MANY_STEPS) - 1
    # With t = sqrt(freedom) * tan(angle), the angle's density is cos(angle) ** (freedom - 1).
    angles = np.linspace(0, math.pi / 2, _ANGLES)
    mass = np.cumsum(np.cos(angles) ** (freedom - 1))
    return error * math.sqrt(freedom) * math.tan(angles[np.searchsorted(mass, LEVEL * mass[-1])])
