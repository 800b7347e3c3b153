"""Timing the training steps alone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tkgrl._kernels.compiling import around_compiling


class Stopwatch:
    """Counts the seconds within `running`, less those within `paused` and those spent compiling kernels."""

    def __init__(self) -> None:
        self._counted, self._since, self._pauses = 0.0, 0.0, 1

    @property
    def seconds(self) -> float:
        return self._counted + (0 if self._pauses else time.perf_counter() - self._since)

    @contextmanager
    def running(self) -> Iterator[None]:
        with around_compiling(self.on_start, self.on_end):
            self.on_end()
            try:
                yield
            finally:
                self.on_start()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.on_start()
        try:
            yield
        finally:
            self.on_end()

    def on_start(self, _event: object = None) -> None:
        """Begin a pause. Pauses nest."""
        self._counted = self.seconds
        self._pauses += 1

    def on_end(self, _event: object = None) -> None:
        """End a pause."""
        self._pauses -= 1
        self._since = time.perf_counter()
