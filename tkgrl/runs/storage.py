"""The JSON and tensor files of a run folder, which tell when they are damaged."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from tkgrl._utils.errors import UserError
from tkgrl._utils.files import write_atomically
from tkgrl._utils.tensor_files import DamagedTensors, packed_tensors, unpacked_tensors


class NotWritten(UserError):
    """A file could not be saved, which says nothing of the data or the settings."""


def damaged(path: Path, cause: str) -> UserError:
    """The error for a file of a run folder that cannot be used."""
    return UserError(f"The run is damaged: {path} {cause}. Copy the folder again, or train anew.")


def not_written(path: Path, error: OSError) -> NotWritten:
    """The error for a file of a run folder that could not be saved."""
    return NotWritten(
        f"Could not write {path}: {error.strerror}. What was saved before is whole; "
        "make room or mend the folder's permissions, then go on with --resume."
    )


def replace_file(path: Path, content: bytes) -> None:
    """Write a file of a run folder atomically. A failure tells the user how to go on."""
    try:
        write_atomically(path, content)
    except OSError as error:
        raise not_written(path, error) from error


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    replace_file(path, (json.dumps(data, indent=1, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise damaged(path, "is missing") from None
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise damaged(path, "is not a JSON object")
    return data


def json_checksum(data: Any) -> str:
    """A checksum of plain data that is the same after it has been saved and read."""
    return hashlib.sha256(json.dumps(json.loads(json.dumps(data)), sort_keys=True).encode()).hexdigest()


def file_checksum(path: Path) -> str:
    if not path.is_file():
        raise damaged(path, "is missing")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], notes: Mapping[str, Any]) -> None:
    """Save `tensors` and the plain data `notes` as one safetensors file, with a checksum of both."""
    replace_file(path, packed_tensors(tensors, notes))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """The tensors and the notes that `write_tensors` saved."""
    try:
        return unpacked_tensors(path)
    except DamagedTensors as error:
        raise damaged(path, str(error)) from None
