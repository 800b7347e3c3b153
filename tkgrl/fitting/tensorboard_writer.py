"""TensorBoard events. docs/runs.md explains each tag."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tkgrl.core.arrays import Floats, Ints
from tkgrl.core.errors import printable
from tkgrl.core.files import once_released
from tkgrl.runs.storage import not_written

_SINGLE_BINS = 16


class TensorBoardWriter:
    """Appends events as they happen, on the caller's thread, so that a full disk is an ordinary error."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.tkgrl"
        self._write(Event(file_version="brain.Event:2"))
        # Makes TensorBoard drop what an interrupted run logged after its last checkpoint.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def scalars(self, figures: Mapping[str, float], step: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in figures.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def histogram(self, tag: str, values: Ints, weights: Floats, step: int) -> None:
        """Whole `values` from 0 up, in bins of one at first and then ever wider ones."""
        if not (total := float(weights.sum())):
            return
        top = int(values.max())
        edges = (
            np.unique(np.append(np.arange(min(top, _SINGLE_BINS) + 1), np.geomspace(1, top + 1, 30).round()))
            - 0.5
        )
        edges = np.append(edges[edges < top], top + 0.5)
        shares = np.histogram(values, edges, weights=weights.astype(float))[0] / total
        mean, square = (float(weights @ values.astype(float) ** power) / total for power in (1, 2))
        bins = HistogramProto(
            min=edges[0],
            max=edges[-1],
            num=1,
            sum=mean,
            sum_squares=square,
            bucket_limit=edges[1:],
            bucket=shares,
        )
        self._write(Event(step=step, summary=Summary(value=[Summary.Value(tag=tag, histo=bins)])))

    def settings(self, settings: Mapping[str, Any]) -> None:
        """Show `settings` as text, and in the HParams tab."""
        self.text("settings", json.dumps(settings, indent=1), 0)
        plain = {
            key: value if isinstance(value, int | float | str) else str(value)
            for key, value in settings.items()
        }
        self._write(Event(step=0, summary=hparams_pb(plain, trial_id=str(self._path.parent))))

    def text(self, tag: str, text: str, step: int) -> None:
        """Show `text` as it is: as an indented block, so that no name is read as Markdown or HTML."""
        block = "\n".join(f"    {printable(line)}" for line in text.split("\n"))
        self._write(Event(step=step, summary=text_pb(tag, block)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            with once_released(lambda: self._path.open("ab")) as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise not_written(self._path, error) from error
