"""A run's own copy of its dataset: `names.json` and `facts.safetensors`."""

from dataclasses import asdict
from pathlib import Path

import torch

from tkgrl.data.dataset import SPLITS, Dataset
from tkgrl.data.record import TableRecord
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.runs.manifest import Manifest
from tkgrl.runs.storage import damaged, read_json, read_tensors, write_json, write_tensors


def write_dataset(dataset: Dataset, names_file: Path, facts_file: Path) -> None:
    about = {
        "timeline": asdict(dataset.timeline),
        "synthetic": dataset.synthetic,
        "notes": dataset.notes,
        "table": asdict(dataset.table) if dataset.table else None,
        "entities": dataset.entities.names,
        "relations": dataset.relations.names,
    }
    write_json(names_file, about)
    facts = {split: torch.tensor(dataset.split(split), dtype=torch.int32) for split in SPLITS}
    write_tensors(facts_file, facts, {})


def read_dataset(manifest: Manifest, names_file: Path, facts_file: Path) -> Dataset:
    """What `write_dataset` saved, refused unless it has the fingerprint in `manifest`."""
    names, (facts, _) = read_json(names_file), read_tensors(facts_file)
    try:
        dataset = Dataset(
            manifest.dataset,
            Vocabulary("entity", names["entities"]),
            Vocabulary("relation", names["relations"]),
            Timeline(**names["timeline"]),
            facts["train"].numpy(),
            facts["valid"].numpy(),
            facts["test"].numpy(),
            bool(names["synthetic"]),
            tuple(names["notes"]),
            TableRecord.of(names["table"]) if names.get("table") else None,
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        raise damaged(names_file, f"does not fit {facts_file.name}") from None
    if dataset.fingerprint != manifest.fingerprint:
        raise damaged(names_file, f"or {facts_file.name} does not match the run's fingerprint")
    return dataset
