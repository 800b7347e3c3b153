"""The layout of a run folder. docs/runs.md describes it for users."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

import filelock
import torch

import tkgrl
from tkgrl.data.dataset import SPLITS, Dataset
from tkgrl.data.record import TableRecord
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.errors import UserError
from tkgrl.runs.storage import damaged, read_json, read_tensors, replace_file, write_json, write_tensors
from tkgrl.tasks import TASKS, Task

FORMAT = 1
RUNS = Path("runs")


@dataclass(frozen=True)
class Manifest:
    """What `run.json` says was trained, and on what."""

    agent: str
    config: dict[str, Any]
    dataset: str
    fingerprint: str
    critic: str | None = None  # The name of its critic's agent.
    task: Task = "entity"


def _numbered_runs() -> dict[int, Path]:
    numbers = ((path.name.partition("-")[0], path) for path in RUNS.glob("*"))
    return {int(number): path for number, path in numbers if number.isdecimal()}


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.manifest_file, self.names_file = self.path / "run.json", self.path / "names.json"
        self.facts_file, self.weights_file = (
            self.path / "facts.safetensors",
            self.path / "weights.safetensors",
        )
        self.state_file, self.metrics_file = self.path / "state.safetensors", self.path / "metrics.json"
        self.critic_path, self.mix_file = self.path / "critic", self.path / "mix.json"
        self.refit_path = self.path / "refit"

    @classmethod
    def new(cls) -> Self:
        """Make the next numbered folder under `runs/`. Commands that start together get one each."""
        numbers = count(max(_numbered_runs(), default=0) + 1)
        RUNS.mkdir(exist_ok=True)
        while True:
            try:
                (path := RUNS / f"{next(numbers):03}").mkdir()
            except FileExistsError:
                continue
            return cls(path)

    @classmethod
    def latest(cls) -> Self:
        """The highest numbered folder under `runs/`."""
        if not (runs := _numbered_runs()):
            raise UserError(f"There is no numbered run under {RUNS} to resume. Name its folder with --out.")
        return cls(runs[max(runs)])

    def refit(self) -> "RunFolder":
        """Where the second training keeps its weights, state and events. That it exists asks for one."""
        folder = RunFolder(self.refit_path)
        folder.manifest_file = self.manifest_file
        return folder

    @property
    def started(self) -> bool:
        return self.manifest_file.exists()

    @property
    def finished(self) -> bool:
        return self.metrics_file.exists()

    @property
    def _settled_files(self) -> tuple[Path, ...]:
        """All that a finished run needs besides its critic, with `run.json` last."""
        return (
            self.names_file,
            self.facts_file,
            self.weights_file,
            self.mix_file,
            self.metrics_file,
            self.manifest_file,
        )

    def check_unused(self) -> None:
        """Refuse a folder in which a new run would replace anything."""
        if self.started:
            state, remedy = (
                ("a finished", "delete it") if self.finished else ("an unfinished", "add --resume")
            )
            raise UserError(f"{self.path} holds {state} run. Choose another folder with --out, or {remedy}.")
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out a folder.")
        for file in (*self._settled_files, self.state_file, self.critic_path, self.refit_path):
            if file.exists():
                raise UserError(f"A run would replace {file}. Choose another folder with --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out. The system releases the lock however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Wait, or choose another --out."
            ) from None
        with held:
            yield

    def start(
        self,
        agent: str,
        config: Mapping[str, Any],
        dataset: Dataset,
        critic: "RunFolder | None" = None,
        task: Task = "entity",
    ) -> None:
        """Write what never changes, with `run.json` last. A failure leaves the folder unused."""
        self.check_unused()
        names = {"entities": dataset.entities.names, "relations": dataset.relations.names}
        about: dict[str, Any] = {
            "timeline": asdict(dataset.timeline),
            "synthetic": dataset.synthetic,
            "notes": dataset.notes,
        }
        about["table"] = asdict(dataset.table) if dataset.table else None
        facts = {split: torch.tensor(dataset.split(split), dtype=torch.int32) for split in SPLITS}
        manifest = Manifest(
            agent,
            dict(config),
            dataset.name,
            dataset.fingerprint,
            critic.manifest().agent if critic else None,
            task,
        )
        try:
            if critic is not None:
                critic._copy_to(self.critic_path)
            write_json(self.names_file, about | names)
            write_tensors(self.facts_file, facts, {})
            write_json(self.manifest_file, {"format": FORMAT, "tkgrl": tkgrl.__version__} | asdict(manifest))
        finally:
            if not self.started:
                self.names_file.unlink(missing_ok=True)
                self.facts_file.unlink(missing_ok=True)
                shutil.rmtree(self.critic_path, ignore_errors=True)

    def _copy_to(self, path: Path) -> None:
        """Copy what this run needs to forecast."""
        path.mkdir()
        if self.mix_file.exists():
            RunFolder(self.critic_path)._copy_to(RunFolder(path).critic_path)
        for file in filter(Path.exists, self._settled_files):
            replace_file(path / file.name, file.read_bytes())

    def manifest(self) -> Manifest:
        if not self.started:
            cause = "has no run.json" if self.path.is_dir() else "is not a folder"
            raise UserError(f"There is no run in {self.path}: it {cause}. Give a folder that train wrote.")
        data = read_json(self.manifest_file)
        kinds = {"format": int, "agent": str, "config": dict, "dataset": str, "fingerprint": str}
        if isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise UserError(f"{self.path} is in run format {data['format']}, past {FORMAT}. Upgrade tkgrl.")
        for key, kind in kinds.items():
            if not isinstance(data.get(key), kind):
                raise damaged(self.manifest_file, f"lacks a valid {key!r}")
        if (task := data.get("task", "entity")) not in TASKS:
            raise damaged(self.manifest_file, "lacks a valid 'task'")
        return Manifest(
            data["agent"], data["config"], data["dataset"], data["fingerprint"], data.get("critic"), task
        )

    def dataset(self) -> Dataset:
        manifest, names, (facts, _) = (
            self.manifest(),
            read_json(self.names_file),
            read_tensors(self.facts_file),
        )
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
        except (KeyError, TypeError, UserError):
            raise damaged(self.names_file, f"does not fit {self.facts_file.name}") from None
        if dataset.fingerprint != manifest.fingerprint:
            raise damaged(self.names_file, f"or {self.facts_file.name} does not match the run's fingerprint")
        return dataset

    def save_critic_share(self, share: float) -> None:
        write_json(self.mix_file, {"critic_share": share})

    def critic_share(self) -> float:
        share = read_json(self.mix_file).get("critic_share")
        if not (isinstance(share, float) and 0 < share < 1):
            raise damaged(self.mix_file, "lacks a valid 'critic_share'")
        return share

    def save_weights(self, model: torch.nn.Module) -> None:
        """Keep the model as it now is, as the run's best."""
        write_tensors(self.weights_file, model.state_dict(), {"fingerprint": self.manifest().fingerprint})

    def load_weights(self, model: torch.nn.Module) -> None:
        if not (self.weights_file.exists() or self.finished):
            raise UserError(
                f"{self.path} has no weights yet. Finish it with: train --resume --out {self.path}"
            )
        weights, notes = read_tensors(self.weights_file)
        if notes.get("fingerprint") != self.manifest().fingerprint:
            raise damaged(self.weights_file, "was trained on other data")
        restore(model, weights, self.weights_file)


def restore(model: torch.nn.Module, weights: Mapping[str, torch.Tensor], source: Path) -> None:
    """Put `weights`, read from `source`, into `model`."""
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise damaged(source, "does not fit the model that run.json describes") from None
