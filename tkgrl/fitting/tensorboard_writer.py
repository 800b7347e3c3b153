"""TensorBoard events. docs/runs.md explains each tag."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tkgrl.core.errors import printable
from tkgrl.runs.storage import not_written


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

    def text(self, tag: str, text: str, step: int) -> None:
        """Show `text` as it is: as an indented block, so that no name is read as Markdown or HTML."""
        block = "\n".join(f"    {printable(line)}" for line in text.split("\n"))
        self._write(Event(step=step, summary=text_pb(tag, block)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            with self._path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise not_written(self._path, error) from error
