"""The seconds that training itself takes."""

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
        with around_compiling(self._pause, self._resume):
            self._resume()
            try:
                yield
            finally:
                self._pause()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pause()
        try:
            yield
        finally:
            self._resume()

    def _pause(self) -> None:
        """Begin a pause. Pauses nest."""
        self._counted = self.seconds
        self._pauses += 1

    def _resume(self) -> None:
        """End a pause."""
        self._pauses -= 1
        self._since = time.perf_counter()
