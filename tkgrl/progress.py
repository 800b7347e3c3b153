"""Progress on standard error: bars on a terminal, and plain lines that also suit a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from tkgrl.errors import printable


def bar(description: str, total: int, unit: str, shown: bool) -> "tqdm[Any]":
    """A bar that clears itself, and that stays away from anything but a terminal."""
    return tqdm(desc=description, total=total, unit=unit, leave=False, disable=None if shown else True)


def say(message: str) -> None:
    """One line of progress."""
    tqdm.write(printable(message), file=sys.stderr)


def say_notes(notes: Iterable[str]) -> None:
    """What was guessed in reading a table."""
    for note in notes:
        say(f"note: {note}")
