"""The error of a forecast distribution, and the simple rules that totals are held against."""

import numpy as np
import torch

from tkgrl._utils.arrays import Floats

WINDOWS = 12
RULES = {"poisson": "a Poisson law on a decayed mean", "recent": f"the last {WINDOWS} windows"}


def crps(draws: Floats, happened: Floats) -> Floats:
    """The continuous ranked probability score of each row of `draws`, which is sorted."""
    count = draws.shape[1]
    spread = draws @ (2 * np.arange(count) - count + 1) / count**2
    return np.abs(draws - happened[:, None]).mean(axis=1) - spread


def poisson_crps(mean: Floats, happened: Floats) -> Floats:
    """The same for a Poisson law, in closed form (Wei and Held, 2014)."""
    rate, value = (
        torch.from_numpy(np.array(part, dtype=float))
        for part in np.broadcast_arrays(mean.clip(1e-12), happened)
    )
    whole = value.floor()
    at_most, exactly = (
        torch.special.gammaincc(whole + 1, rate),
        (whole * rate.log() - rate - (whole + 1).lgamma()).exp(),
    )
    within = rate * (torch.special.i0e(2 * rate) + torch.special.i1e(2 * rate))
    return ((value - rate) * (2 * at_most - 1) + 2 * rate * exactly - within).numpy()
