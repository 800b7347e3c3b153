"""The JSON and tensor files of a run folder, which tell when they are damaged."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from tkgrl.core.errors import UserError
from tkgrl.core.files import write_atomically


def damaged(path: Path, cause: str) -> UserError:
    """The error for a file of a run folder that cannot be used."""
    return UserError(f"The run is damaged: {path} {cause}. Copy the folder again, or train anew.")


def not_written(path: Path, error: OSError) -> UserError:
    """The error for a file of a run folder that could not be saved."""
    return UserError(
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


def _checksum(tensors: Mapping[str, torch.Tensor], notes: str) -> str:
    checksum = hashlib.sha256(notes.encode())
    for name in sorted(tensors):
        checksum.update(f"{name} {tensors[name].dtype} {list(tensors[name].shape)}".encode())
        checksum.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], notes: Mapping[str, Any]) -> None:
    """Save `tensors` and the plain data `notes` as one safetensors file, with a checksum of both."""
    # Copied, since safetensors refuses tensors that share memory, as tied weights do.
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps(notes)
    replace_file(path, safetensors.torch.save(copies, {"notes": text, "checksum": _checksum(copies, text)}))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """The tensors and the notes that `write_tensors` saved."""
    if not path.is_file():
        raise damaged(path, "is missing")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError:
        raise damaged(path, "is cut short or is not a safetensors file") from None
    if metadata.get("checksum") != _checksum(tensors, metadata.get("notes", "")):
        raise damaged(path, "does not match its checksum")
    return tensors, json.loads(metadata["notes"])
