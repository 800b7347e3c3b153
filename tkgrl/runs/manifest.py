"""`run.json`: what was trained, and on what."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import tkgrl
from tkgrl._utils.errors import UserError
from tkgrl.registry import DEFAULT_TASK, TASK_CLASSES
from tkgrl.runs.storage import damaged, json_checksum, read_json, write_json
from tkgrl.runs.upgrades import FORMAT

_KINDS: dict[str, Any] = {
    "agent": str,
    "config": dict,
    "dataset": str,
    "fingerprint": str,
    "critic": str | None,
    "task": str,
    "critic_checksum": str | None,
    "started_as": int,
    "baselines": bool | None,
    "config_name": str | None,
}


@dataclass(frozen=True)
class Manifest:
    agent: str
    config: dict[str, Any]
    dataset: str
    fingerprint: str
    critic: str | None = None  # The name of its critic's agent.
    task: str = "entity"
    critic_checksum: str | None = None
    started_as: int = FORMAT  # The format version of the release that started the run.
    baselines: bool | None = None  # Whether the user asked for them, or declined them.
    config_name: str | None = None  # That of the config file that it was started from.

    @property
    def checksum(self) -> str:
        """Of all that decides the run's scores. Its weights carry it too, so they fit no other run."""
        keys = (
            "agent",
            "config",
            "dataset",
            "fingerprint",
            "critic",
            "task",
            "critic_checksum",
            "started_as",
        )
        return json_checksum({key: getattr(self, key) for key in keys})


def write_manifest(path: Path, manifest: Manifest) -> None:
    versions = {"format": FORMAT, "tkgrl": tkgrl.__version__}
    write_json(path, versions | asdict(manifest) | {"checksum": manifest.checksum})


def read_manifest(path: Path) -> Manifest:
    """Refused if the file is of a later format, is damaged, or has been edited."""
    data = read_json(path)
    if type(version := data.get("format")) is not int or version < 1:
        raise damaged(path, "lacks a valid 'format'")
    if version > FORMAT:
        raise UserError(f"{path.parent} is in run format {version}, past {FORMAT}. Upgrade tkgrl.")
    if version == 1:
        data = {"task": DEFAULT_TASK} | data | {"started_as": 1}
    for key, kind in _KINDS.items():
        if not isinstance(data.get(key), kind):
            raise damaged(path, f"lacks a valid {key!r}")
    manifest = Manifest(**{field.name: data.get(field.name) for field in fields(Manifest)})  # type: ignore[arg-type]
    if version > 1 and data.get("checksum") != manifest.checksum:
        raise UserError(
            f"{path} was changed after training began, so the run's figures would not be its own. "
            "Undo the change, or train a new run with those settings."
        )
    if manifest.task not in TASK_CLASSES:
        raise damaged(path, "lacks a valid 'task'")
    return manifest
