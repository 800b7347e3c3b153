"""Paths that users give, and files that are replaced whole or not at all."""

import errno
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tkgrl._utils.errors import UserError, quoted

PARTIAL_FILES = ".tkgrl-*.partial"  # What a kill during `write_atomically` leaves behind.
_WAITS_FOR_A_HELD_FILE = (0.01, 0.03, 0.1, 0.3, 1, 1, 2, 2, 4)  # In seconds.

_Result = TypeVar("_Result")


def checked_path(path: object, what: str) -> Path:
    """`path` with any ~ expanded. Anything that is no path is refused as `what`, such as "A run"."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise UserError(f"{what} must be given as a path, not {quoted(path)}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  Unlike Path's, it leaves an unknown ~user alone.


def once_released(action: Callable[[], _Result]) -> _Result:
    """Do `action` to a file. Windows refuses while a virus scanner or an indexer holds it, so wait."""
    for seconds in _WAITS_FOR_A_HELD_FILE if sys.platform == "win32" else ():
        try:
            return action()
        except PermissionError:
            time.sleep(seconds)
    return action()


def write_atomically(path: Path, content: bytes) -> None:
    """Put `content` at `path`. Whatever goes wrong, the path holds all of the old file or all of the new.

    As with an ordinary write, a link is followed, permissions are kept, and a pipe or device is written to.
    """
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    target = path.resolve()
    partial = target.with_name(PARTIAL_FILES.replace("*", secrets.token_hex(8)))
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        once_released(lambda: partial.replace(target))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if partial.exists():
            once_released(partial.unlink)
