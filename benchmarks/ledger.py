"""A CSV file of finished runs, so that a long benchmark can be stopped and continued."""

import csv
import platform
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import torch

# The walk of the runs in the ledgers that compare ways to train TITer. A new row must have the same.
WALK: dict[str, Any] = {"offer": "latest"}


class Ledger:
    def __init__(self, name: str) -> None:
        self._file = Path(__file__).with_name(f"{name}.csv")
        self._lock = filelock.FileLock(Path(tempfile.gettempdir(), f"tkgrl-{name}.lock"))

    def rows(self, **wanted: object) -> list[dict[str, str]]:
        """Those that have the `wanted` values."""
        with self._lock:
            lines = self._file.read_text(encoding="utf-8").splitlines() if self._file.exists() else []
        return [row for row in csv.DictReader(lines) if all(row[key] == str(wanted[key]) for key in wanted)]

    def add(self, case: Mapping[str, object], metrics: Mapping[str, Any], **more: object) -> None:
        """Record the `metrics` of a run of `case`, and the machine that it ran on."""
        figures = {f"{split}_mrr": f"{100 * metrics[split]['mrr']:.2f}" for split in ("valid", "test")}
        self.add_row({**case, **figures, "train_seconds": round(metrics["train_seconds"]), **more})

    def add_row(self, figures: Mapping[str, object]) -> None:
        """Record any `figures`, and the machine that they were measured on."""
        row = {**figures, "threads": torch.get_num_threads(), "processor": processor_name()}
        with self._lock, self._file.open("a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(row), lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            writer.writerow(row)
        print(row, flush=True)


def markdown_table(rows: list[list[str]]) -> str:
    """The first of `rows` is the head."""
    head, *lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *lines])


def device_name(device: torch.device) -> str:
    """A CUDA card's model, or else `cpu`."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def processor_name() -> str:
    about = Path("/proc/cpuinfo")
    lines = about.read_text(encoding="utf-8").splitlines() if about.exists() else []
    return next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
