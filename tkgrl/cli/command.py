"""Running a command so that a user's mistake ends in a line or two, and saving what it writes."""

import argparse
import difflib
import functools
import gc
import io
import json
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from tkgrl._utils.errors import IN_COMMAND, OUT_OF_MEMORY, UserError, is_out_of_memory, printable, quoted
from tkgrl._utils.files import write_atomically
from tkgrl._utils.progress import say

Command = Callable[[Sequence[str] | None], int]
# At Python's own 700, collecting while torch is imported and kernels compile takes a sixth of the time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Parser(argparse.ArgumentParser):
    """Raises `UserError` instead of printing its usage, and never expands an abbreviated flag."""

    def __init__(self, verb: str, description: str | None, add_help: bool = True) -> None:
        super().__init__(f"tkgrl {verb}", description=description, allow_abbrev=False, add_help=add_help)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[:1].upper()}{message[1:]}. See: {self.prog} --help")

    def read(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The value of each option. An unknown flag is refused, with the nearest known one."""
        known = ["--help", *re.findall(r"--[\w-]+", self.format_usage())]
        for argument in arguments:
            flag = argument.partition("=")[0]
            if argument == "--":
                break
            if flag.startswith("--") and " " not in flag and flag not in known:
                near = difflib.get_close_matches(flag, known, n=1, cutoff=0.75)
                remedy = f"Did you mean {near[0]}?" if near else f"See: {self.prog} --help"
                raise UserError(f"Unknown flag {quoted(flag)}. {remedy}")
        options, extra = self.parse_known_args(arguments)
        if extra:
            raise UserError(f"Unexpected {quoted(extra[0])}. Put quotes around a value that has spaces.")
        return vars(options)


def print_json(data: Any) -> None:
    """One line of JSON, in ASCII so that no name can act on a terminal."""
    print(json.dumps(data, allow_nan=False))


def print_as_utf8() -> None:
    """Make standard output UTF-8 whatever the console's encoding, for a format that programs read."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def load_torch() -> None:
    """Import it and leave its objects uncollected, since that would take half a second as a command ends.

    A program that has torch already is a caller's own, and its collector is left alone.
    """
    if "torch" not in sys.modules:
        import_module("torch")
        gc.freeze()


def _complain(kind: str, message: object) -> None:
    print(printable(f"{kind}: {message}"), file=sys.stderr)


def _leave_disk_errors_to_the_command(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's thread hands such an error to its caller, and then raises it as well."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


def command(action: Callable[[Sequence[str]], None]) -> Command:
    """Turn `action` into a `main` that returns the exit status."""

    @functools.wraps(action)
    def main(arguments: Sequence[str] | None = None) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if "" not in sys.path:
            sys.path.append("")  # So that `tkgrl` finds a plug-in in this folder, as `python -m` does.
        token, thresholds = IN_COMMAND.set(True), gc.get_threshold()
        thread_hook, threading.excepthook = threading.excepthook, _leave_disk_errors_to_the_command
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
                action(sys.argv[1:] if arguments is None else arguments)
            sys.stdout.flush()
        except BrokenPipeError:  # The reader, such as `head`, has had enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except KeyboardInterrupt as interrupt:
            _complain("interrupted", " ".join(getattr(interrupt, "__notes__", ["nothing was changed"])))
            return 130
        except UserError as error:
            _complain("error", error)
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            _complain(
                "error", f"{where}{error.strerror or error}. Check the path, its permissions and the disk."
            )
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            _complain("error", OUT_OF_MEMORY)
        else:
            return 0
        finally:
            IN_COMMAND.reset(token)
            threading.excepthook = thread_hook
            gc.set_threshold(*thresholds)
        return 2

    return main


def target(name: str | None, *suffixes: str) -> Path | None:
    """The file to write. A slip of the hand must not replace the user's data."""
    if name is None:
        return None
    path = Path(name).expanduser()
    if path.is_dir() or (path.is_file() and path.suffix.lower() not in suffixes):
        raise UserError(
            f"{path} exists and is no {suffixes[0]} file, so it is not replaced. Choose another name."
        )
    return path


def save_text(text: str, path: Path) -> None:
    """A failure leaves any old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode())
    say(f"Wrote {path}")
