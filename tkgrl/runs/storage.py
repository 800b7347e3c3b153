"""The JSON and tensor files of a run folder, which tell when they are damaged, and its copy of the data."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl._utils.files import write_atomically
from tkgrl._utils.tensor_files import DamagedTensors, packed_tensors, unpacked_tensors
from tkgrl.data.dataset import SPLITS, Dataset, checked_rows
from tkgrl.data.kept import KeptCells
from tkgrl.data.record import TableRecord
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.runs.manifest import Manifest

_SPAN = ("subject", "relation", "object", "first", "last")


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


def write_dataset(dataset: Dataset, names_file: Path, facts_file: Path) -> None:
    about: dict[str, Any] = {
        "timeline": asdict(dataset.timeline),
        "synthetic": dataset.synthetic,
        "notes": dataset.notes,
        "left_out": dataset.left_out,
        "latest_place": dataset.latest_place,
        "undirected": dataset.undirected,
        "table": asdict(dataset.table) if dataset.table else None,
        "entities": dataset.entities.names,
        "relations": dataset.relations.names,
        "entity_details": dataset.entities.details,
    }
    arrays = {split: dataset.split(split) for split in SPLITS}
    if kept := dataset.kept:
        about["kept"] = {"columns": kept.columns, "texts": kept.texts}
        arrays |= {"kept_spans": kept.spans, "kept_cells": kept.cells}
    write_json(names_file, about)
    tensors = {name: torch.tensor(array, dtype=torch.int32).contiguous() for name, array in arrays.items()}
    write_tensors(facts_file, tensors, {})


def read_dataset(manifest: Manifest, names_file: Path, facts_file: Path) -> Dataset:
    """What `write_dataset` saved, refused unless it has the fingerprint in `manifest`."""
    names, (facts, _) = read_json(names_file), read_tensors(facts_file)
    try:
        dataset = Dataset(
            manifest.dataset,
            Vocabulary("entity", names["entities"], **names.get("entity_details", {})),
            Vocabulary("relation", names["relations"]),
            Timeline(**{"utc": _in_utc_by_notes(names)} | names["timeline"]),
            facts["train"].numpy(),
            facts["valid"].numpy(),
            facts["test"].numpy(),
            bool(names["synthetic"]),
            tuple(names["notes"]),
            TableRecord.of(names["table"]) if names.get("table") else None,
            _kept(names["kept"], facts) if "kept" in names else None,
            tuple(names.get("left_out", _left_out_by_notes(names["notes"]))),
            names.get("latest_place"),
            bool(names.get("undirected")),
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        raise damaged(names_file, f"does not fit {facts_file.name}") from None
    if dataset.fingerprint != manifest.fingerprint:
        raise damaged(names_file, f"or {facts_file.name} does not match the run's fingerprint")
    return dataset


def _in_utc_by_notes(names: Mapping[str, Any]) -> bool:
    """Formats 1 and 2 tell only among their notes that times with a zone were moved."""
    return any("moved to UTC" in note for note in names["notes"])


def _left_out_by_notes(notes: list[str]) -> list[str]:
    """Formats 1 and 2 tell of such rows only among their notes."""
    return [f"{note[0].upper()}{note[1:]}." for note in notes if note.startswith("skipped ")]


def _kept(about: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> KeptCells:
    columns, texts = tuple(map(str, about["columns"])), list(map(str, about["texts"]))
    spans = checked_rows(tensors["kept_spans"].numpy(), "spans", dict.fromkeys(_SPAN, limits.STEPS))
    cells = checked_rows(tensors["kept_cells"].numpy(), "cells", dict.fromkeys(columns, len(texts)))
    if len(spans) != len(cells):
        raise ValueError("Each row needs a span and its cells.")
    return KeptCells(columns, texts, spans, cells)
