"""Code from outside the package, which users name as `package.module:object`."""

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

from tkgrl._utils.errors import UserError, quoted


def code_name(code: Any) -> str:
    """The `module:name` of a function or class, or else that of an object's class."""
    while isinstance(code, partial):
        code = code.func
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def names_in(setting: str) -> list[str]:
    """Those that a `setting` lists with commas between them."""
    return list(filter(None, map(str.strip, setting.split(","))))


def imported(kind: str, name: str) -> Any:
    """The `kind` of code, such as "reward", that `name` stands for. Pass only what the user named."""
    module, _, attributes = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *attributes.split("."))):
        raise UserError(f"Write the {kind} {quoted(name)} as package.module:name.")
    try:
        return resolve_name(name)
    except ImportError as error:
        raise UserError(f"Could not import {quoted(name)}: {error}. Install it, or set PYTHONPATH.") from None
    except AttributeError as error:
        raise UserError(f"Could not find the {kind} {quoted(name)}: {error}. Check the name.") from None


def listed_code(name: str, value: Any) -> list[Any]:
    """The parts of the argument `name`: some code, a text of names, a list of either, or None."""
    parts = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    for part in parts:
        if not (isinstance(part, str) or callable(part)):
            raise UserError(f"{name} must be a name, a function or a class, not {quoted(part)}.")
    return [each for part in parts for each in (names_in(part) if isinstance(part, str) else [part])]


def with_imports(kind: str, parts: Sequence[Any]) -> list[Any]:
    """`parts`, with the code in place of each `module:name`. Pass only what the user named."""
    return [imported(kind, part) if isinstance(part, str) and ":" in part else part for part in parts]
