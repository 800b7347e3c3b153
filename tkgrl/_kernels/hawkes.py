"""Fitting a Hawkes process to each of many short series."""

from itertools import pairwise

import numpy as np

from tkgrl._kernels.compiling import kernel
from tkgrl._utils.arrays import Floats, Ints

_ROUNDS = 30
_MOST_BRANCHING = 0.99
_UNSEEN = 0.5  # Occurrences credited to a fact that has had none.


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
