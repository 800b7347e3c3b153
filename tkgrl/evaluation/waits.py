"""From a hazard to the number of steps until an event, given that it comes within a horizon.

A wait of 1 means the first step at which it could happen.
"""

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import UserError
from tkgrl.data.graph.history import History
from tkgrl.interfaces.abilities import GivesTimes, Hazard
from tkgrl.interfaces.forecaster import locked

INTERVAL = 0.8
SHARES = ((1 - INTERVAL) / 2, 0.5, (1 + INTERVAL) / 2)
_SCALES = np.exp(np.linspace(-12, 12, 97))
_TINY = 1e-300


@torch.no_grad()
def checked_hazard(model: GivesTimes, history: History, events: Ints) -> Hazard:
    """The model's hazard as validation calibrated it, refused if it is negative or NaN."""
    if not hasattr(model, "hazard_calibration"):
        raise UserError(
            f"{type(model).__name__} needs a buffer hazard_calibration of two ones. Register one."
        )
    with locked(model):
        hazard = model.hazard(history, events)
    if not (hazard(np.ones(len(events), dtype=np.int64)) >= 0).all():
        raise UserError(f"{type(model).__name__} gave a negative or NaN hazard. Lower the learning rate.")
    return calibrated(hazard, *model.hazard_calibration.tolist())


def calibrated(hazard: Hazard, scale: float, power: float) -> Hazard:
    """A `power` below 1 evens out the events, and brings each one's risk forward, as bursts do."""
    return lambda steps: scale * hazard(steps) ** power


def wait_quantiles(hazard: Hazard, horizons: Ints) -> Ints:
    """[events, 3]: the start of the interval, the median and the end of the interval."""
    chance, quantiles = -np.expm1(-hazard(horizons)), []
    for share in SHARES:
        too_few, enough = np.zeros_like(horizons), horizons
        while (enough - too_few > 1).any():
            middle = (too_few + enough + 1) // 2
            reached = -np.expm1(-hazard(middle)) >= share * chance
            too_few = np.where(reached, too_few, middle)
            enough = np.where(reached, middle, enough)
        quantiles.append(enough)
    return np.stack(quantiles, axis=1)


def likeliest_scale(before: Floats, after: Floats, at_horizon: Floats) -> float:
    """The factor on hazards that makes some events likeliest, given theirs around the step that each came."""

    def log_likelihood(scale: float) -> float:
        during, in_all = (np.log(_TINY - np.expm1(-scale * part)) for part in (after - before, at_horizon))
        return float((during - scale * before - in_all).sum())

    return float(max(_SCALES, key=log_likelihood))
