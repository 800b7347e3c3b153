"""Progress on standard error: bars on a terminal, and plain lines that also suit a log file."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from tkgrl._utils.errors import printable

_SHOWN = ContextVar("progress", default=False)


@contextmanager
def showing(shown: bool) -> Iterator[None]:
    """Show or hide the bars and reports of all that this thread does within the block."""
    token = _SHOWN.set(bool(shown))
    try:
        yield
    finally:
        _SHOWN.reset(token)


def bar(description: str, total: int, unit: str) -> "tqdm[Any]":
    """A bar that clears itself. It is drawn only on a terminal, and only within `showing`."""
    return tqdm(desc=description, total=total, unit=unit, leave=False, disable=None if _SHOWN.get() else True)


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
