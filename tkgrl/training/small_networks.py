"""What the pretraining of the outlook's small networks shares: its checks, its loop and its file."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl._utils.files import checked_path, write_atomically
from tkgrl._utils.progress import bar, showing
from tkgrl._utils.seeding import seeded
from tkgrl._utils.tensor_files import packed_tensors
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.loading import DatasetSource, load_dataset

LEARNT_SHARE = 0.7  # Of each table's span. The rest is left for measuring.
_BATCH = 512

# From the tables, the number of synthetic worlds and that of updates, to what has been trained.
Pretraining = Callable[[Sequence[Dataset], int, int, np.random.Generator], nn.Module]


def write_pretrained(
    pretraining: Pretraining,
    tables: Sequence[DatasetSource],
    out: str | os.PathLike[str],
    worlds: int = 900,
    updates: int = 30_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Write the weights to `out`, which must be new. Returns what the file records of them."""
    file = checked_path(out, "The file of weights")
    if file.suffix != ".safetensors" or file.exists() or not file.parent.is_dir():
        raise UserError(f"{file} must end in .safetensors, be new, and be in a folder that exists.")
    limits.check_count("worlds", worlds, 0 if tables else 1, limits.TRIALS)
    limits.check_count("updates", updates, 10, limits.STEPS)
    datasets = [load_dataset(table) for table in tables]
    for data in datasets:
        check_dated(data, "Pretraining for outlooks")
    with showing(True), seeded(seed) as rng:
        network = pretraining(datasets, worlds, updates, rng)
    about = {
        "tables": {data.name: data.fingerprint for data in datasets},
        "worlds": worlds,
        "updates": updates,
        "seed": seed,
    }
    write_atomically(file, packed_tensors(network.state_dict(), about))
    return about


def train_network(
    network: nn.Module, loss_of: Callable[[torch.Tensor], torch.Tensor], examples: int, updates: int
) -> None:
    """`loss_of` takes the numbers of some of the `examples`."""
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=updates, pct_start=0.1)
    with bar("pretraining", updates, " batches") as shown:
        for _ in range(updates):
            loss = loss_of(torch.randint(examples, (_BATCH,)))
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimiser.step()
            schedule.step()
            shown.update()
