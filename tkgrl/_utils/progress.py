"""Progress on standard error: bars on a terminal, and plain lines that also suit a log file."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from tkgrl._utils.errors import printable


class Abandoned(Exception):
    """Nobody waits for this work any longer."""


class Watch:
    """How another thread follows some work, and calls it off. The open `bars` are outermost first."""

    def __init__(self) -> None:
        self.bars: list[Bar] = []
        self.is_abandoned = False


_SHOWN = ContextVar("progress", default=False)
_WATCH = ContextVar[Watch | None]("watch", default=None)


@contextmanager
def watched_by(watch: Watch) -> Iterator[None]:
    token = _WATCH.set(watch)
    try:
        yield
    finally:
        _WATCH.reset(token)


def stop_if_abandoned() -> None:
    """To be called between the parts of long work, where stopping leaves nothing half made."""
    if (watch := _WATCH.get()) and watch.is_abandoned:
        raise Abandoned


@contextmanager
def showing(shown: bool) -> Iterator[None]:
    """Show or hide the bars and reports of all that this thread does within the block."""
    token = _SHOWN.set(bool(shown))
    try:
        yield
    finally:
        _SHOWN.reset(token)


class Bar(tqdm):
    """It also keeps its `stage` and the share that is `done` when it is not drawn, for any `Watch`."""

    def __init__(self, stage: str, total: int, unit: str) -> None:
        self.stage, self.done, self._whole, self._watch = stage, 0.0, max(total, 1), _WATCH.get()
        super().__init__(
            desc=stage, total=total, unit=unit, leave=False, disable=None if _SHOWN.get() else True
        )
        if self._watch:
            self._watch.bars = [*self._watch.bars, self]

    def update(self, n: float = 1) -> bool | None:
        self.done += n / self._whole
        stop_if_abandoned()
        return super().update(n)

    def close(self) -> None:
        if self._watch:
            self._watch.bars = [other for other in self._watch.bars if other is not self]
        super().close()


def bar(description: str, total: int, unit: str) -> Bar:
    """A bar that clears itself. It is drawn only on a terminal, and only within `showing`."""
    return Bar(description, total, unit)


def report(message: str) -> None:
    """Print one line if progress is being shown."""
    if _SHOWN.get():
        say(message)


def say(message: str) -> None:
    """Print one line whether or not progress is being shown."""
    tqdm.write(printable(message), file=sys.stderr)


def say_notes(notes: Iterable[str]) -> None:
    """Print what was guessed in reading a table."""
    for note in notes:
        say(f"note: {note}")
