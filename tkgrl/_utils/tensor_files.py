"""Tensors and plain notes as one safetensors file, with a checksum of both."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch


class DamagedTensors(ValueError):
    """The message goes on from the file's name."""


def checksum(tensors: Mapping[str, torch.Tensor], notes: str) -> str:
    digest = hashlib.sha256(notes.encode())
    for name in sorted(tensors):
        digest.update(f"{name} {tensors[name].dtype} {list(tensors[name].shape)}".encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def packed_tensors(tensors: Mapping[str, torch.Tensor], notes: Mapping[str, Any]) -> bytes:
    # Copied, since safetensors refuses tensors that share memory, as tied weights do.
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps(notes)
    return _in_fixed_order(
        safetensors.torch.save(copies, {"notes": text, "checksum": checksum(copies, text)})
    )


def _in_fixed_order(packed: bytes) -> bytes:
    """Safetensors writes the metadata in a random order, yet two machines' copies of a run must be equal.

    By its format, 8 bytes give the length of a JSON header, which may end in spaces.
    """
    length = int.from_bytes(packed[:8], "little")
    header = json.loads(packed[8 : 8 + length])
    ordered = json.dumps(header, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
    return b"".join([packed[:8], ordered.ljust(length), memoryview(packed)[8 + length :]])


def unpacked_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    if not path.is_file():
        raise DamagedTensors("is missing")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError:
        raise DamagedTensors("is cut short or is not a safetensors file") from None
    if metadata.get("checksum") != checksum(tensors, metadata.get("notes", "")):
        raise DamagedTensors("does not match its checksum")
    return tensors, json.loads(metadata["notes"])
