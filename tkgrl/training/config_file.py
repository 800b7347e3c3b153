"""Config files: TOML, given by path or by the name of one that ships with the package."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tkgrl._utils.errors import UserError, unknown
from tkgrl._utils.files import checked_path, write_atomically
from tkgrl.data import tgb
from tkgrl.data.catalog import benchmarks

_SHIPPED = Path(__file__).parent.parent / "configs"
UNNAMED_DATA = ""  # As a config's dataset: data that was given as an object, and must be given again.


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
        value = values.get(key, "")
        texts = value if key == "dataset" and isinstance(value, list) and value else [value]
        if not all(isinstance(text, str) for text in texts):
            raise UserError(f"In {path}, {key} must be text in quotes.")
    return values


def write_config(path: Path, values: Mapping[str, Any]) -> None:
    """Paths and dates are written as text. TOML has no None, so such a key is left out."""
    lines = (
        f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}\n"
        for key, value in values.items()
        if value is not None
    )
    write_atomically(path, "".join(lines).encode())


def absolute(path: str | os.PathLike[str]) -> str:
    return str(Path(path).expanduser().absolute())


def data_keys(source: Any, reading: Mapping[str, Any]) -> dict[str, Any]:
    """The keys by which a config loads `source` with the options `reading`, from any working folder."""
    sources = source if isinstance(source, list | tuple) else [source]
    tables = {key: reading[key] for key in ("entities", "background") if reading.get(key) is not None}
    if not all(isinstance(part, str | os.PathLike) for part in [*sources, *tables.values()]):
        return {"dataset": UNNAMED_DATA}
    names = [part if _is_dataset_name(part) else absolute(part) for part in sources]
    keys = {"dataset": names[0] if len(names) == 1 else names, **reading}
    return keys | {key: absolute(path) for key, path in tables.items()}


def _is_dataset_name(source: str | os.PathLike[str]) -> bool:
    """Whether it is built in, or else a folder that is found only in `$TKGRL_DATA`."""
    if not isinstance(source, str):
        return False
    if source.lower() in ("demo", *benchmarks(), *tgb.NAMES):
        return True
    return not Path(source).exists() and Path(os.environ.get("TKGRL_DATA", ""), source).expanduser().is_dir()
