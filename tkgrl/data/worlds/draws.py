"""What the processes share: their events, and a few random draws."""

from typing import NamedTuple

import numpy as np

from tkgrl.core.arrays import Floats, Ints


class Happenings(NamedTuple):
    """Events in continuous time, in units that are typical of the process."""

    subject: Ints
    relation: Ints
    object: Ints
    time: Floats

    def take(self, rows: np.ndarray) -> "Happenings":
        return Happenings(self.subject[rows], self.relation[rows], self.object[rows], self.time[rows])


def together(*parts: Happenings) -> Happenings:
    subject, relation, object_, time = map(np.concatenate, zip(*parts, strict=True))
    return Happenings(subject, relation, object_, time)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def power_law(size: float, exponent: float) -> Floats:
    """The shares of `size` things, the first the largest."""
    weights = np.arange(1.0, int(size) + 1) ** -exponent
    return weights / weights.sum()


def leanings(rng: np.random.Generator, shares: Floats, concentration: float, count: int) -> Floats:
    """`count` variations on `shares`, which are the narrower the lower the `concentration`."""
    return rng.dirichlet(shares * concentration + 1e-3, count)


def draw(rng: np.random.Generator, table: Floats, rows: Ints) -> Ints:
    """A column of `table` for each of `rows`, by that row's shares."""
    ends = (table.cumsum(axis=1) / table.sum(axis=1, keepdims=True) + np.arange(len(table))[:, None]).ravel()
    return (np.searchsorted(ends, rows + rng.random(len(rows))) - rows * table.shape[1]).clip(
        0, table.shape[1] - 1
    )
