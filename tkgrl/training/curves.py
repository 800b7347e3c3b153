"""What TensorBoard shows of a run: its curves and texts. docs/runs.md explains each tag."""

import json
import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter, summary

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import DataWarning, printable
from tkgrl._utils.files import once_released
from tkgrl.interfaces.training import Phase, Update
from tkgrl.runs.checkpoint import TrainingState
from tkgrl.runs.storage import not_written

_POINTS_AN_EPOCH = 25
_SINGLE_BINS = 16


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


def _wait_for_a_later_name(folder: Path) -> None:
    """TensorBoard reads files in the order of their names, and those tell the time only to the second."""
    while any(folder.glob(f"events.out.tfevents.{int(time.time())}*")):
        time.sleep(0.05)


class TensorBoardWriter:
    """A `SummaryWriter` that waits for each event to be written, so that a full disk is an ordinary error.

    TensorBoard drops whatever an interrupted run had logged from `first_step` on.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder = folder
        self._purge_step: int | None = first_step
        self._writer: SummaryWriter | None = None

    def scalars(self, figures: Mapping[str, float], step: int) -> None:
        def add(writer: SummaryWriter) -> None:
            for tag, value in figures.items():
                writer.add_scalar(tag, value, step)

        self._write(add)

    def histogram(self, tag: str, values: Ints, weights: Floats, step: int) -> None:
        """Whole `values` from 0 up, in bins of one at first and then ever wider ones."""
        if not weights.sum():
            return
        top = int(values.max())
        weights = weights / weights.sum(dtype=float)
        starts = np.union1d(np.arange(min(top, _SINGLE_BINS) + 1), np.geomspace(1, top + 1, 30).round())
        edges = np.append(starts[starts <= top], top + 1) - 0.5
        bins = {
            "min": edges[0],
            "max": edges[-1],
            "num": 1,
            "sum": weights @ values,
            "sum_squares": weights @ values.astype(float) ** 2,
            "bucket_limits": edges[1:].tolist(),
            "bucket_counts": np.histogram(values, edges, weights=weights)[0].tolist(),
        }
        self._write(lambda writer: writer.add_histogram_raw(tag, **bins, global_step=step))

    def settings(self, settings: Mapping[str, Any]) -> None:
        """Show `settings` as text, and in the HParams tab."""
        self.text("settings", json.dumps(settings, indent=1), 0)
        plain = {
            key: value if isinstance(value, int | float | str) else str(value)
            for key, value in settings.items()
        }
        # `add_hparams` would start a run of its own, without this one's curves.
        _, session_start, _ = summary.hparams(plain, {})
        self._add_summary(session_start, 0)

    def text(self, tag: str, text: str, step: int) -> None:
        """Show `text` as it is: as an indented block, so that no name is read as Markdown or HTML."""
        block = "\n".join(f"    {printable(line)}" for line in text.split("\n"))
        shown = summary.text(tag, block)
        shown.value[0].tag = tag  # Without the suffix that torch gives it.
        self._add_summary(shown, step)

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with suppress(OSError):  # `_write` has reported it.
                writer.close()

    def _add_summary(self, content: Any, step: int) -> None:
        self._write(lambda writer: writer.file_writer.add_summary(content, step))

    def _write(self, add: Callable[[Any], None]) -> None:
        def attempt() -> None:
            try:
                if self._writer is None:
                    _wait_for_a_later_name(self._folder)
                    self._writer = SummaryWriter(
                        str(self._folder), purge_step=self._purge_step, filename_suffix=".tkgrl"
                    )
                add(self._writer)
                self._writer.flush()
            except OSError:
                self.close()  # Its thread has ended, so another try needs a new one.
                raise
            self._purge_step = None

        try:
            once_released(attempt)
        except OSError as error:
            raise not_written(self._folder / "events.out.tfevents.*", error) from error
