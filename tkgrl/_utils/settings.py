"""Typed, documented and range-checked fields for config dataclasses."""

import dataclasses
import json
import typing
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from tkgrl._utils.errors import UserError, choose, quoted, spelled, unknown

_Value = TypeVar("_Value")
_Config = TypeVar("_Config")

_TYPES_IN_WORDS = {bool: "true or false", str: "text", int: "a whole number", float: "a number"}


def setting(default: _Value, help: str, low: float | None = None, high: float | None = None) -> _Value:
    """A config field with its `default`, its `help` text, and the bounds `low` and `high`."""
    return dataclasses.field(default=default, kw_only=True, metadata={"help": help, "low": low, "high": high})


def redefault(config_class: type, name: str, default: _Value) -> _Value:
    """The field `name` of `config_class` with another default, for a subclass."""
    [inherited] = (field for field in dataclasses.fields(config_class) if field.name == name)
    return dataclasses.field(default=default, kw_only=True, metadata=inherited.metadata)


def field_types(config_class: type) -> dict[str, Any]:
    """The type of each field of a config dataclass."""
    hints = typing.get_type_hints(config_class)
    return {field.name: hints[field.name] for field in dataclasses.fields(config_class)}


@cache
def _validator(kind: Any, low: float | None, high: float | None) -> TypeAdapter[Any]:
    finite = Field(allow_inf_nan=False) if kind is float else Field()
    return TypeAdapter(Annotated[kind, Field(strict=True, ge=low, le=high), finite])


def _allowed_values(kind: type, low: float | None, high: float | None) -> str:
    words = _TYPES_IN_WORDS[kind]
    if low is not None:
        words += f" from {low:,}"
    if high is not None:
        words += f" up to {high:,}"
    return words


def _checked(field: dataclasses.Field[Any], kind: Any, value: Any) -> Any:
    """`value` as the plain type `kind`. A plug-in's lists and tables are its own to check."""
    if isinstance(value, np.generic):
        value = value.item()
    if typing.get_origin(kind) is Literal:
        choose(field.name, value, typing.get_args(kind))
    if kind not in _TYPES_IN_WORDS:
        return value
    bounds = field.metadata.get("low"), field.metadata.get("high")
    try:
        return _validator(kind, *bounds).validate_python(value)
    except ValidationError:
        raise UserError(
            f"{field.name} must be {_allowed_values(kind, *bounds)}, not {quoted(value)}."
        ) from None


def check_fields(config: Any) -> None:
    """Refuse a config with a field of the wrong type or out of range. NumPy numbers become plain ones."""
    kinds = field_types(type(config))
    for field in dataclasses.fields(config):
        value = _checked(field, kinds[field.name], getattr(config, field.name))
        object.__setattr__(config, field.name, value)  # The dataclass is frozen.


def build_config(config_class: type[_Config], values: Mapping[str, Any]) -> _Config:
    """A config from `values`, in which an unknown key is an error."""
    known = field_types(config_class)
    for key in values:
        if key not in known:
            raise unknown("setting", key, known)
    return config_class(**values)


def flag(setting: str) -> str:
    """A setting's name as the reader of a message would write it."""
    return spelled(f"--{setting.replace('_', '-')}", setting)


def name_taken(name: str) -> UserError:
    return UserError(f"The setting {name} has the name of one of tkgrl's own flags or keywords. Rename it.")


def changed_settings(config: Any) -> str:
    """The fields of `config` that differ from their defaults, as "name=value, ...". They may be none."""
    pairs = ((field, getattr(config, field.name)) for field in dataclasses.fields(config))
    return ", ".join(
        f"{field.name}={value}"
        for field, value in pairs
        if isinstance(value, int | float | str)
        and value != field.default
        and field.name not in ("seed", "epochs")
    )


def divergence(cause: str, config: Any) -> UserError:
    """The error for numbers that are no longer finite. Any setting that the user changed may be to blame."""
    changed = changed_settings(config)
    suspects = f", or check the settings that are not at their defaults: {changed}" if changed else ""
    return UserError(f"{cause} Lower the learning rate{suspects}.")


def check_savable(config: Any) -> None:
    """Refuse a config that a run folder could not hold, since that keeps settings as JSON."""
    for name, value in dataclasses.asdict(config).items():
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise UserError(
                f"The setting {name} cannot be saved as {quoted(value)}. "
                "Give it finite numbers, text, lists or dicts."
            ) from None
