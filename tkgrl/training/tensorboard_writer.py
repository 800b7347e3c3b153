"""TensorBoard events. docs/runs.md explains each tag."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter, summary

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import printable
from tkgrl._utils.files import once_released
from tkgrl.runs.storage import not_written

_SINGLE_BINS = 16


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
