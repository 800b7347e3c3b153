"""The resumable state of training, saved after each epoch."""

from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from tkgrl.runs.folder import RunFolder, restore
from tkgrl.runs.storage import read_tensors, write_tensors


@dataclass
class Position:
    """How far training has come. Random state is not part of it: each epoch is seeded from its number."""

    phase: int = 0
    epoch: int = 0  # Finished, in this phase.
    phase_updates: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    best: dict[str, Any] | None = None  # The validation metrics of the saved weights.
    stale: int = 0  # Validations since the best.
    kept_epochs: list[int] = field(default_factory=list)  # Of each phase so far, behind the saved weights.


def save_checkpoint(
    folder: RunFolder, position: Position, model: torch.nn.Module, optimiser: dict[str, torch.Tensor]
) -> None:
    parts = {"model": model.state_dict(), "optimiser": optimiser}
    tensors = {f"{part}.{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
    write_tensors(folder.state_file, tensors, asdict(position))


def load_position(folder: RunFolder) -> Position:
    return Position(**read_tensors(folder.state_file)[1])


def load_checkpoint(folder: RunFolder, model: torch.nn.Module) -> tuple[Position, dict[str, torch.Tensor]]:
    """Put the saved live weights into `model`, and return the position and the optimiser's tensors."""
    if not folder.state_file.exists():
        return Position(), {}
    tensors, position = read_tensors(folder.state_file)
    weights, optimiser = (
        {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        for prefix in ("model.", "optimiser.")
    )
    restore(model, weights, folder.state_file)
    return Position(**position), optimiser
