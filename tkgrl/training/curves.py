"""What TensorBoard shows of a run: its curves against updates and environment steps, and sample paths."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import DataWarning, printable
from tkgrl.data.columns import OBJECT, queries_of
from tkgrl.data.graph.history import History
from tkgrl.forecasts.answerer import ask
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.training import Phase, Update
from tkgrl.reports.text import answers_text
from tkgrl.runs.checkpoint import TrainingState
from tkgrl.training.tensorboard_writer import TensorBoardWriter

_POINTS_AN_EPOCH = 25

_SAMPLES = 4


class Curves:
    """Gathers the figures of each update, and writes their means a few times an epoch."""

    def __init__(self, folder: Path, at: TrainingState) -> None:
        self._at = at
        self.events = TensorBoardWriter(folder, at.updates + 1 if at.updates else 0)
        # A series with another x axis needs a folder of its own, or resuming would cut it at the wrong step.
        first_step = at.environment_steps + 1 if at.environment_steps else 0
        self._by_steps = TensorBoardWriter(folder / "environment_steps", first_step)
        self._figures: dict[str, list[float]] = defaultdict(list)  # Of each update of this epoch.
        self._written: dict[str, int] = {}
        self._histograms: dict[str, tuple[Ints, Floats]] = {}

    def close(self) -> None:
        self.events.close()
        self._by_steps.close()

    def start_epoch(self, phase: Phase) -> None:
        self._phase = phase.name
        self._period = max(phase.batches // _POINTS_AN_EPOCH, 1)
        self._updates = 0
        self._figures = defaultdict(list)
        self._written = {}
        self._histograms = {}

    def add(self, update: Update, of_optimiser: Mapping[str, float]) -> bool:
        """Take in one update. Returns whether a point is now due."""
        for name, value in {**of_optimiser, **update.figures}.items():
            if math.isfinite(value):
                self._figures[name].append(value)
            else:
                warnings.warn(
                    f"The figure {self._phase}/{name} is {value}, and is not charted.", DataWarning, 1
                )
        self._histograms |= update.histograms
        self._updates += 1
        return not self._updates % self._period

    def write_point(self, timings: Mapping[str, float]) -> None:
        """The mean of each figure since the last point."""
        fresh = {name: series[self._written.get(name, 0) :] for name, series in self._figures.items()}
        self._written = {name: len(series) for name, series in self._figures.items()}
        point = {name: fmean(series) for name, series in fresh.items() if series} | dict(timings)
        self.scalars({f"{self._phase}/{name}": value for name, value in point.items()})

    def end_epoch(self) -> list[str]:
        """Write the epoch's latest histograms, and return a few words on its reward, or else its loss."""
        for name, (values, weights) in self._histograms.items():
            self.events.histogram(f"{self._phase}/{name}", values, weights, self._at.updates)
        return [
            f"{name} {fmean(self._figures[name]):.3f}" for name in ("reward", "loss") if name in self._figures
        ][:1]

    def scalars(self, figures: Mapping[str, float]) -> None:
        self.events.scalars(figures, self._at.updates)
        if self._at.environment_steps:
            self._by_steps.scalars(figures, self._at.environment_steps)


def sample_evidence(model: Forecaster, history: History, facts: Ints) -> str:
    """The top answers and paths for the same few of the facts `facts` [Q, 4], beside the true answers."""
    blocks = []
    for fact in facts[:: max(len(facts) // _SAMPLES, 1)][:_SAMPLES]:
        forecast = ask(model, history, queries_of(fact), top=2, paths=2)
        blocks.append(
            f"{answers_text(forecast)}\n\nTrue answer: {printable(model.names.entities[fact[OBJECT]])}"
        )
    return f"\n\n{'=' * 80}\n\n".join(blocks)
