"""Config files: TOML, given by path or by the name of one that ships with the package."""

import os
import tomllib
from pathlib import Path
from typing import Any

from tkgrl.core.errors import UserError, unknown
from tkgrl.core.files import checked_path

_SHIPPED = Path(__file__).parent.parent / "configs"


def shipped_configs() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def read_shipped(name: str) -> dict[str, Any]:
    """The shipped config `name`, even if a file here is called that too."""
    return read_config(_SHIPPED / f"{name}.toml")


def read_config(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The keys of a config: settings, and perhaps `agent`, `dataset` and `task`. A hyphen reads as _."""
    path = checked_path(source, "A config")
    if not path.is_file():
        name = str(source).removesuffix(".toml")
        if name not in shipped_configs():
            if str(source) != path.stem:
                raise UserError(f"There is no config file {path}. Check the path.")
            raise unknown("config", name, shipped_configs())
        path = _SHIPPED / f"{name}.toml"
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f'{path} is not TOML: {error}. Write lines such as agent = "titer".') from None
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UserError(f"{path} has one key twice, with a hyphen and with an underscore. Keep one.")
    for key in ("agent", "dataset", "task", "critic"):
        if not isinstance(values.get(key, ""), str):
            raise UserError(f"In {path}, {key} must be text in quotes.")
    return values
