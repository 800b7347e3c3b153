"""Code from outside the package, which users name as `package.module:object`."""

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
