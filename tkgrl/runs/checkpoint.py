"""The resumable state of training, saved after each epoch."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

import torch

from tkgrl.runs.folder import RunFolder
from tkgrl.runs.storage import read_tensors, write_tensors
from tkgrl.runs.upgrades import restore


@dataclass
class TrainingState:
    """How far training has come. Random state is not part of it: each epoch is seeded from its number."""

    phase: int = 0
    epoch: int = 0  # Finished, in this phase.
    phase_updates: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    best: dict[str, Any] | None = None  # The validation metrics of the saved weights.
    stale: int = 0  # Validations since the best.
    kept_epochs: list[int] = field(default_factory=list)  # Of each phase so far, behind the saved weights.
    environment_steps: int = 0
    epochs: int = 0  # Finished, in all phases.
    stopped: bool = False  # By a callback.


def save_checkpoint(
    folder: RunFolder, position: TrainingState, model: torch.nn.Module, optimiser: dict[str, torch.Tensor]
) -> None:
    parts = {"model": model.state_dict(), "optimiser": optimiser}
    tensors = {f"{part}.{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
    write_tensors(folder.state_file, tensors, asdict(position) | folder.stamp())


def load_training_state(folder: RunFolder) -> TrainingState:
    """How far the run in `folder` had come at its latest checkpoint."""
    return _read(folder)[0]


def _read(folder: RunFolder) -> tuple[TrainingState, dict[str, torch.Tensor], int]:
    """The state, the tensors and the format version of the checkpoint."""
    tensors, notes = read_tensors(folder.state_file)
    version = folder.check_stamp(folder.state_file, notes)
    values = {field.name: notes[field.name] for field in fields(TrainingState) if field.name in notes}
    return TrainingState(**values), tensors, version


def load_checkpoint(
    folder: RunFolder, model: torch.nn.Module
) -> tuple[TrainingState, dict[str, torch.Tensor]]:
    """Put the saved live weights into `model`, and return how far it had come and the optimiser's tensors."""
    if not folder.state_file.exists():
        return TrainingState(), {}
    position, tensors, version = _read(folder)
    weights, optimiser = (
        {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        for prefix in ("model.", "optimiser.")
    )
    restore(model, weights, folder.state_file, version)
    return position, optimiser
