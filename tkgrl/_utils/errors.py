"""How the package tells users about their own mistakes."""

import difflib
import os
import re
import unicodedata
from collections.abc import Iterable
from contextvars import ContextVar
from importlib import import_module
from typing import Any

# Overrides of the writing direction, and the two codes that are no characters in XML.
_UNSAFE = frozenset("\ufffe\uffff\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")

# Joiners and marks of direction are part of the spelling in many scripts. The first form is a backslash.
_ESCAPED_JOINER = re.compile(r"\\\\|\\u(200[c-f])")

# What torch's allocators and CUDA's libraries say. Most of them raise a plain RuntimeError.
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "alloc_failed")

OUT_OF_MEMORY = "Out of memory. Lower the batch size, a width, the beam or the number of actions."
IN_COMMAND = ContextVar("in_command", default=False)


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class DataWarning(UserWarning):
    """Something in the input was skipped or guessed."""


def printable(text: str) -> str:
    """`text` with everything that a terminal would act on written out as an escape."""
    return "".join(
        ascii(char)[1:-1]
        if char in _UNSAFE or unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")
        else char
        for char in text
    )


def quoted(value: object) -> str:
    """A user's value, short enough for a one-line message."""
    text = str(value)
    shown = repr(text if len(text) <= 80 else text[:77] + "...")
    if shown.isascii():  # There, a character without width is a slip, and must be seen.
        return shown
    return _ESCAPED_JOINER.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], shown)


def counted(count: int, noun: str) -> str:
    """Such as "1 fact" or "1,200 facts"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def unknown(kind: str, word: object, known: Iterable[str]) -> UserError:
    """The error for a word outside a short list, with the nearest word or else the whole list."""
    words = list(known)
    near = difflib.get_close_matches(str(word).lower(), words, n=1)
    remedy = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(words)}."
    return UserError(f"Unknown {kind} {quoted(word)}. {remedy}")


def choose(kind: str, word: object, known: Iterable[str]) -> None:
    """Refuse `word` unless it is one of `known`."""
    words = list(known)
    if word not in words:
        raise unknown(kind, word, words)


def extra(module: str, name: str) -> Any:
    """Import the optional `module`. If it is missing, the error names the extra `name` that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs {error.name}. Install tkgrl with its extra: pip install '.[{name}]'"
        ) from None


def spelled(flag: str, in_python: str) -> str:
    """An option as the reader of a message would write it: as a flag in a command, else as in Python."""
    return flag if IN_COMMAND.get() else in_python


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` says that an allocation failed, in Python, NumPy or torch, on any device."""
    said = str(error).lower() if isinstance(error, RuntimeError) else ""
    return isinstance(error, MemoryError) or any(words in said for words in _NO_MEMORY)


def as_list(name: str, value: Any, *single: type) -> list[Any]:
    """The items of the argument `name`. A text, a path, a class or any of `single` is a list of one."""
    if isinstance(value, (str, os.PathLike, type, *single)):
        return [value]
    if not isinstance(value, Iterable):
        raise UserError(f"{name} must be a list, not {quoted(value)}.")
    return list(value)
