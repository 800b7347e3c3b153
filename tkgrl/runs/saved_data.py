"""A run's own copy of its dataset: `names.json` and `facts.safetensors`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from tkgrl._utils import limits
from tkgrl.data.dataset import SPLITS, Dataset, checked_rows
from tkgrl.data.entity_numbers import EntityNumbers
from tkgrl.data.kept import KeptCells
from tkgrl.data.record import TableRecord
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.runs.manifest import Manifest
from tkgrl.runs.storage import damaged, read_json, read_tensors, write_json, write_tensors

_SPAN = ("subject", "relation", "object", "first", "last")


def write_dataset(dataset: Dataset, names_file: Path, facts_file: Path) -> None:
    about: dict[str, Any] = {
        "timeline": asdict(dataset.timeline),
        "synthetic": dataset.synthetic,
        "notes": dataset.notes,
        "left_out": dataset.left_out,
        "latest_place": dataset.latest_place,
        "undirected": dataset.undirected,
        "asked_relations": dataset.asked_relations,
        "table": asdict(dataset.table) if dataset.table else None,
        "entities": dataset.entities.names,
        "relations": dataset.relations.names,
        "entity_details": dataset.entities.details,
    }
    arrays = {split: dataset.split(split) for split in SPLITS}
    if len(dataset.background):
        arrays["background"] = dataset.background
    if kept := dataset.kept:
        about["kept"] = {"columns": kept.columns, "texts": kept.texts}
        arrays |= {"kept_spans": kept.spans, "kept_cells": kept.cells}
    tensors = {name: torch.tensor(array, dtype=torch.int32).contiguous() for name, array in arrays.items()}
    if numbers := dataset.entities.numbers:
        about["entity_numbers"], tensors["entity_numbers"] = (
            numbers.columns,
            torch.tensor(numbers.values).contiguous(),
        )
    write_json(names_file, about)
    write_tensors(facts_file, tensors, {})


def read_dataset(manifest: Manifest, names_file: Path, facts_file: Path) -> Dataset:
    """What `write_dataset` saved, refused unless it has the fingerprint in `manifest`."""
    names = read_json(names_file)
    facts, _ = read_tensors(facts_file)
    try:
        dataset = Dataset(
            manifest.dataset,
            Vocabulary(
                "entity", names["entities"], **names.get("entity_details", {}), numbers=_numbers(names, facts)
            ),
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
            facts.get("background", torch.empty(0)).numpy(),
            tuple(map(int, names.get("asked_relations", ()))),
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


def _numbers(names: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> EntityNumbers | None:
    if "entity_numbers" not in tensors:
        return None
    return EntityNumbers(tuple(map(str, names["entity_numbers"])), tensors["entity_numbers"].numpy())


def _kept(about: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> KeptCells:
    columns = tuple(map(str, about["columns"]))
    texts = list(map(str, about["texts"]))
    spans = checked_rows(tensors["kept_spans"].numpy(), "spans", dict.fromkeys(_SPAN, limits.STEPS))
    cells = checked_rows(tensors["kept_cells"].numpy(), "cells", dict.fromkeys(columns, len(texts)))
    if len(spans) != len(cells):
        raise ValueError("Each row needs a span and its cells.")
    return KeptCells(columns, texts, spans, cells)
