"""The time task: when will a fact next happen? A model gives a hazard, from which the wait follows.

A wait of 1 means the first step at which it could happen.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl._utils.errors import UserError
from tkgrl.data.columns import STEP, TRIPLE, by_step
from tkgrl.data.graph.history import History
from tkgrl.data.graph.splits import without_strays
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import rank_metrics, split_metrics
from tkgrl.evaluation.ranks import Ranks
from tkgrl.evaluation.tasks.base import Task
from tkgrl.interfaces.abilities import GivesTimes, Hazard
from tkgrl.interfaces.forecaster import Forecaster, locked
from tkgrl.models.simple import hawkes_hazard
from tkgrl.outlooks.earlier import Chances

INTERVAL = 0.8
SHARES = ((1 - INTERVAL) / 2, 0.5, (1 + INTERVAL) / 2)
_SCALES = np.exp(np.linspace(-12, 12, 97))
_TINY = 1e-300

_SLICES = 12
_TIMERS = {"model": "the model", "median_gap": "the median gap", "hawkes": "a Hawkes process"}
_POWERS = (1.0, 0.85, 0.7, 0.55)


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


class Waits(NamedTuple):
    """Each distinct fact of a stretch, asked from the step after its previous occurrence in the stretch, or
    else from the stretch's start. So where a question is put says nothing about its answer."""

    events: Ints  # [Q, 4] in time order, each with the step that it is asked from
    waits: Ints
    horizons: Ints  # The wait that would end on the stretch's last step.

    @classmethod
    def of(cls, facts: Ints) -> Self:
        events = unique_rows(facts)[0]
        steps = events[:, STEP].copy()
        again = np.append(False, (events[1:, TRIPLE] == events[:-1, TRIPLE]).all(axis=1))
        events[:, STEP] = np.where(again, np.roll(steps, 1) + 1, steps.min())
        order = np.argsort(events[:, STEP], kind="stable")
        events = events[order]
        return cls(events, steps[order] + 1 - events[:, STEP], steps.max() + 1 - events[:, STEP])

    def hazard(self, source: Callable[[History, Ints], Hazard], history: History) -> Hazard:
        """The hazard that `source` gives all events, each from the facts before its own step."""
        groups = by_step(self.events)
        hazards = [source(history.until(events[0, STEP]), events) for events in groups]
        cuts = np.cumsum([len(events) for events in groups[:-1]], dtype=int)
        return lambda steps: np.concatenate(
            [f(part) for f, part in zip(hazards, np.split(steps, cuts), strict=True)]
        )

    def errors(self, guesses: Ints | Floats) -> dict[str, float]:
        return {"mae": float(np.abs(guesses - self.waits).mean())}

    def measure(self, hazard: Hazard) -> dict[str, float]:
        first, median, last = wait_quantiles(hazard, self.horizons).T
        covered = (first <= self.waits) & (self.waits <= last)
        return self.errors(median) | {
            "coverage": float(covered.mean()),
            "interval": float((last - first + 1).mean()),
        }


def fit_calibration(hazard: Hazard, waits: Waits) -> tuple[float, float]:
    """A scale and a power. Each power gets its likeliest scale, and the pair with the least error wins."""
    ends = [hazard(steps) for steps in (waits.waits - 1, waits.waits, waits.horizons)]
    pairs = [(likeliest_scale(*(end**power for end in ends)), power) for power in _POWERS]
    return min(pairs, key=lambda pair: waits.measure(calibrated(hazard, *pair))["mae"])


@torch.no_grad()
def calibrate_hazard(model: GivesTimes, history: History, facts: Ints) -> None:
    """Suit the model's hazards to the dates of `facts`."""
    waits = Waits.of(facts)
    pair = fit_calibration(waits.hazard(model.hazard, history), waits)
    model.hazard_calibration.copy_(torch.tensor(pair))


class TimeEvaluator(Evaluator):
    """Ranks entities as usual, adds those ranks by slice of time, and then measures forecasts of dates."""

    def measure(self, model: Forecaster) -> dict[str, Any]:
        waits = Waits.of(without_strays(self.dataset, self.split))
        if isinstance(model, GivesTimes):
            hazard: Callable[[History, Ints], Hazard] = partial(checked_hazard, model)
        else:
            hazard = self._hazard_by_outlook(model, int(waits.horizons.max()))
        ranks = self.ranks(model.log_probabilities)
        times = {
            "model": waits.measure(waits.hazard(hazard, self.history)),
            "hawkes": waits.measure(waits.hazard(hawkes_hazard, self.history)),
            "median_gap": waits.errors(np.minimum(self._median_wait(waits.horizons.max()), waits.horizons)),
        }
        about = {"events": len(waits.waits), "step": self.dataset.timeline.step_name}
        by_time = {
            "mean_rank": float(ranks.mean.mean()),
            "slices": self._slices(ranks),
            "time": times | about,
        }
        return split_metrics(ranks, self.dataset) | by_time

    def _hazard_by_outlook(self, model: Forecaster, longest: int) -> Callable[[History, Ints], Hazard]:
        answering = partial(scored_batches, model.log_probabilities, self.history)
        chances = Chances(self.history, self.dataset.timeline.step_minutes, answering)

        def hazard(_: History, events: Ints) -> Hazard:
            origin = chances.uncalibrated(int(events[0, STEP]), longest)
            return origin.timing(origin.estimates(events[:, TRIPLE]))

        return hazard

    def _median_wait(self, length: int) -> float:
        """The median wait of the facts in the last `length` steps of training."""
        train = self.dataset.train
        return float(np.median(Waits.of(train[train[:, STEP] > train[-1, STEP] - length]).waits))

    def _slices(self, ranks: Ranks) -> list[dict[str, Any]]:
        steps, label, slices = ranks.asked[:, STEP], self.dataset.timeline.label, []
        length = np.ptp(without_strays(self.dataset, self.split)[:, STEP]) + 1
        numbers = ((steps - steps.min()) * _SLICES // length).clip(max=_SLICES - 1)
        for number in np.unique(numbers):
            dates, slice_ranks = steps[numbers == number], ranks.mean[numbers == number]
            spread = {"mean_rank": float(slice_ranks.mean()), "rank_deviation": float(slice_ranks.std())}
            slices.append(
                {"from": label(dates.min()), "to": label(dates.max()), **spread, **rank_metrics(slice_ranks)}
            )
        return slices


class TimeTask(Task):
    """A forecaster without a `hazard` of its own has the outlook's."""

    evaluator_class = TimeEvaluator
    calibration_buffers = ("hazard_calibration",)

    def calibrate(self, model: Forecaster, validator: Evaluator) -> None:
        if hasattr(model, "hazard") and hasattr(model, "hazard_calibration"):
            calibrate_hazard(cast(GivesTimes, model), validator.history, validator.dataset.valid)

    def report_lines(self, metrics: dict[str, Any]) -> list[str]:
        lines = ["", f"{'Slice':<37}{'mean rank':>9}{'spread':>9}{'Hits@10':>9}{'queries':>11}"]
        for part in metrics["slices"]:
            figures = f"{part['mean_rank']:>9.1f}{part['rank_deviation']:>9.1f}{100 * part['hits@10']:>9.2f}"
            lines.append(f"{'{from} to {to}'.format_map(part):<37}{figures}{part['queries']:>11,}")
        times = metrics["time"]
        lines += ["", f"{'Next occurrence':<37}{'MAE':>9}{'in the 80% interval':>22}{'width':>7}"]
        for name, label in _TIMERS.items():
            errors = times[name]
            interval = (
                f"{errors['coverage']:>22.0%}{errors['interval']:>7.1f}" if "coverage" in errors else ""
            )
            lines.append(f"  {label:<35}{errors['mae']:>9.2f}{interval}")
        condition = (
            "from the fact's previous occurrence in the split, or its start; given that it comes within it"
        )
        return [
            *lines,
            f"In steps of {times['step']}, over {times['events']:,} distinct facts. "
            f"Each is asked {condition}",
            "",
        ]
