"""The layout of a run folder. docs/runs.md describes it for users."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import filelock
import torch

from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.files import PARTIAL_FILES, checked_path
from tkgrl.data.dataset import Dataset
from tkgrl.evaluation.report import metrics_table, verdict_text
from tkgrl.runs.manifest import Manifest, read_manifest, write_manifest
from tkgrl.runs.saved_data import read_dataset, write_dataset
from tkgrl.runs.storage import (
    NotWritten,
    damaged,
    file_checksum,
    json_checksum,
    read_json,
    read_tensors,
    replace_file,
    write_json,
    write_tensors,
)
from tkgrl.runs.upgrades import FORMAT, restore

RUNS = Path("runs")
_OF_A_POINT = ("epochs", "updates", "environment_steps", "seconds", "mrr")


def _numbered_runs() -> dict[int, Path]:
    numbers = ((path.name.partition("-")[0], path) for path in RUNS.glob("*"))
    return {int(number): path for number, path in numbers if number.isdecimal()}


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = checked_path(path, "A run folder")
        self.manifest_file, self.names_file = self.path / "run.json", self.path / "names.json"
        self.facts_file, self.weights_file = (
            self.path / "facts.safetensors",
            self.path / "weights.safetensors",
        )
        self.state_file, self.metrics_file = self.path / "state.safetensors", self.path / "metrics.json"
        self.critic_path, self.mix_file = self.path / "critic", self.path / "mix.json"
        self.refit_path, self.checksums_file = self.path / "refit", self.path / "checksums.json"
        self.trial_path, self.update_path = self.path / "with_critic", self.path / "update"
        self.epochs_path, self.curve_file = self.path / "epochs", self.path / "curve.json"
        self._stage = "training"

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
        """Where the second training keeps its weights, state and events. It exists once that is asked for."""
        return self._further_training(self.refit_path)

    def update(self) -> "RunFolder":
        """Where an updated run keeps its newer facts, and the weights that have learned from them."""
        return self._further_training(self.update_path)

    def copy_for_update(self, copy: "RunFolder") -> None:
        """All but any earlier update, in today's format, since no earlier one knows of updates."""
        copy.path.mkdir()
        for path in sorted(self.path.rglob("*")):
            name = path.relative_to(self.path)
            if name.parts[0] not in (self.update_path.name, ".lock"):
                (copy.path / name).mkdir() if path.is_dir() else shutil.copyfile(path, copy.path / name)
        write_manifest(copy.manifest_file, self.manifest())

    def with_critic(self) -> "RunFolder":
        """Where the agent trains with a critic that is on trial. In this folder it trains without."""
        return self._further_training(self.trial_path)

    def _further_training(self, path: Path) -> "RunFolder":
        folder = RunFolder(path)
        folder.manifest_file, folder._stage = self.manifest_file, path.name
        return folder

    def critic_trial(self) -> dict[str, Any] | None:
        """How the trial of a finished run's critic ended, if there was one."""
        return self.metrics().get("critic_trial") if self.finished else None

    def kept_training(self) -> "RunFolder":
        """The folder with the state and the events of the training that gave the run its weights."""
        trial = self.critic_trial()
        return self.with_critic() if trial and trial["kept"] else self

    @property
    def started(self) -> bool:
        return self.manifest_file.exists()

    @property
    def finished(self) -> bool:
        return self.metrics_file.exists()

    @property
    def refit_due(self) -> bool:
        return self.refit_path.exists() and not self.refit().weights_file.exists()

    @property
    def _settled_files(self) -> tuple[Path, ...]:
        """All that a finished run needs besides its critic, with `run.json` last."""
        return (
            self.names_file,
            self.facts_file,
            self.weights_file,
            self.mix_file,
            self.checksums_file,
            self.metrics_file,
            self.manifest_file,
        )

    @property
    def _starting_paths(self) -> tuple[Path, ...]:
        """What `start` makes before `run.json`, from last to first."""
        return self.refit_path, self.critic_path, self.facts_file, self.names_file

    @property
    def _start_was_cut(self) -> bool:
        """Whether `start` began here and was killed. The first thing that it writes is `names.json`."""
        if self.started or not self.names_file.is_file():
            return False
        try:
            return {"timeline", "entities", "relations"} <= read_json(self.names_file).keys()
        except UserError:
            return False

    def _undo_start(self) -> None:
        for path in filter(Path.exists, self._starting_paths):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def discard(self) -> None:
        """Remove the files of a run that has learnt nothing. Any others stay."""
        by_steps = self.path / "environment_steps"
        events = [
            file for place in (self.path, by_steps) for file in place.glob("events.out.tfevents.*.tkgrl")
        ]
        for file in (self.state_file, self.weights_file, self.mix_file, *events, self.manifest_file):
            file.unlink(missing_ok=True)
        self.curve_file.unlink(missing_ok=True)
        for folder in (self.trial_path, self.epochs_path):
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            by_steps.rmdir()
        self._undo_start()

    def remove_if_empty(self) -> None:
        """Remove a folder that holds nothing but its lock, which must not be held."""
        with suppress(OSError):
            if all(path.name == ".lock" for path in self.path.iterdir()):
                shutil.rmtree(self.path)

    def check_unused(self) -> None:
        """Refuse a folder in which a new run would replace anything."""
        if self.started:
            state, remedy = (
                ("a finished", "delete it") if self.finished else ("an unfinished", "add --resume")
            )
            raise UserError(f"{self.path} holds {state} run. Choose another folder with --out, or {remedy}.")
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out a folder.")
        ours = self._starting_paths if self._start_was_cut else ()
        for file in (
            *self._settled_files,
            self.state_file,
            self.critic_path,
            self.refit_path,
            self.trial_path,
            self.update_path,
            self.epochs_path,
            self.curve_file,
        ):
            if file.exists() and file not in ours:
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
            for place in (self.path, self.trial_path, self.refit_path, self.epochs_path):
                for leftover in list(place.glob(PARTIAL_FILES)):
                    leftover.unlink()
            yield

    def start(
        self,
        agent: str,
        config: Mapping[str, Any],
        dataset: Dataset,
        critic: "RunFolder | None" = None,
        task: str = "entity",
        refit: bool = False,
        baselines: bool | None = None,
        config_name: str | None = None,
    ) -> None:
        """Write what never changes, with `run.json` last. After a failure or a kill, call it again."""
        self.check_unused()
        of_critic = (critic.manifest().agent, critic.checksum()) if critic else (None, None)
        manifest = Manifest(
            agent,
            dict(config),
            dataset.name,
            dataset.fingerprint,
            of_critic[0],
            task,
            of_critic[1],
            FORMAT,
            baselines,
            config_name,
        )
        self._undo_start()
        try:
            write_dataset(dataset, self.names_file, self.facts_file)
            if critic is not None:
                critic._copy_to(self.critic_path)
            if refit:
                self.refit_path.mkdir()
            write_manifest(self.manifest_file, manifest)
        except UserError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            raise NotWritten(
                f"Could not start a run in {self.path}: {error.__cause__.strerror}. "
                "Make room or mend the folder's permissions, then start it again."
            ) from None
        finally:
            if not self.started:
                self._undo_start()

    def reopen(self, refit: bool, baselines: bool | None) -> None:
        """Record what is now asked of a started run. One that will get new files gets today's format."""
        manifest = self.manifest()
        if refit:
            self.refit_path.mkdir(exist_ok=True)
        if not self.finished or self.refit_due:
            chosen = (
                manifest if baselines is None or self.finished else replace(manifest, baselines=baselines)
            )
            if chosen != manifest or read_json(self.manifest_file)["format"] != FORMAT:
                write_manifest(self.manifest_file, chosen)

    def finish(self, metrics: Mapping[str, Any]) -> None:
        """Record the checksums of what the run forecasts with, then the `metrics` that mark it finished."""
        write_json(self.checksums_file, self._scoring_checksums())
        write_json(self.metrics_file, metrics)

    def checksum(self) -> str:
        """Of all that decides the scores of this finished run, as a critic."""
        inner = [RunFolder(self.critic_path).checksum()] if self.mix_file.exists() else []
        return json_checksum([self.manifest().checksum, self._scoring_checksums(), *inner])

    def critic(self) -> "RunFolder":
        """The run's copy of its critic, refused if that is not the one that it was started with."""
        folder = RunFolder(self.critic_path)
        if self.manifest().critic_checksum not in (None, folder.checksum()):
            raise damaged(self.critic_path, "is not the critic that the run was trained with")
        return folder

    def _scoring_checksums(self) -> dict[str, str]:
        files = [self.weights_file, *filter(Path.exists, [self.mix_file])]
        return {file.name: file_checksum(file) for file in files}

    def _check_unchanged(self, file: Path) -> None:
        """Refuse a `file` that is not as it was when the run finished. Format 1 kept no record of that."""
        recorded = self.finished and (self.manifest().started_as > 1 or self.checksums_file.exists())
        if recorded and read_json(self.checksums_file).get(file.name) != file_checksum(file):
            raise damaged(file, f"is not the file that training ended with, by {self.checksums_file.name}")

    def _copy_to(self, path: Path) -> None:
        """Copy what this run needs to forecast."""
        path.mkdir()
        if self.mix_file.exists():
            RunFolder(self.critic_path)._copy_to(RunFolder(path).critic_path)
        for file in filter(Path.exists, self._settled_files):
            replace_file(path / file.name, file.read_bytes())

    def manifest(self) -> Manifest:
        if self.started:
            return read_manifest(self.manifest_file)
        if not self.weights_file.exists() and (self._start_was_cut or (self.path / ".lock").exists()):
            raise UserError(
                f"There is no run in {self.path}: it was stopped before it had saved its run.json. "
                "Give the first command again, without --resume, and it starts afresh."
            )
        cause = "has no run.json" if self.path.is_dir() else "is not a folder"
        raise UserError(f"There is no run in {self.path}: it {cause}. Give a folder that train wrote.")

    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`, refused unless all that the commands print can be read from it."""
        try:
            metrics = read_json(self.metrics_file)
            json.dumps(
                [metrics, metrics["valid"]["mrr"], metrics["test"]["mrr"], metrics["train_seconds"] + 0],
                allow_nan=False,
            )
            metrics_table(metrics, in_parts=True)
            if "baselines" in metrics:
                verdict_text(metrics)
        except (ValueError, LookupError, TypeError, AttributeError):
            if not self.state_file.exists():
                raise damaged(self.metrics_file, "does not hold a run's metrics") from None
            raise UserError(
                f"{self.metrics_file} is damaged. Delete it, and measure the run again with: "
                f"train --resume --out {self.path}"
            ) from None
        return metrics

    def dataset(self) -> Dataset:
        return read_dataset(self.manifest(), self.names_file, self.facts_file)

    def save_critic_share(self, share: float) -> None:
        write_json(self.mix_file, {"critic_share": share})

    def critic_share(self) -> float:
        share = read_json(self.mix_file).get("critic_share")
        if not (isinstance(share, float) and 0 <= share < 1):
            raise damaged(self.mix_file, "lacks a valid 'critic_share'")
        self._check_unchanged(self.mix_file)
        return share

    def save_weights(self, model: torch.nn.Module) -> None:
        """Keep the model as it now is, as the run's best."""
        write_tensors(self.weights_file, model.state_dict(), self.stamp())

    @property
    def keeps_epochs(self) -> bool:
        """Whether the weights of every epoch were asked for. A refit keeps none."""
        return self._stage != "refit" and (self.manifest_file.parent / self.epochs_path.name).is_dir()

    def save_epoch(self, model: torch.nn.Module, epoch: int) -> None:
        self.epochs_path.mkdir(exist_ok=True)
        write_tensors(self.epochs_path / f"{epoch}.safetensors", model.state_dict(), self.stamp())

    def load_epoch(self, model: torch.nn.Module, epoch: int) -> None:
        kept = sorted(
            int(file.stem) for file in self.epochs_path.glob("*.safetensors") if file.stem.isdecimal()
        )
        if isinstance(epoch, bool) or epoch not in kept:
            remedy = f"It has {', '.join(map(str, kept))}" if kept else "Train with --keep-epochs"
            raise UserError(f"{self.path} has no weights of epoch {quoted(epoch)}. {remedy}.")
        weights, notes = read_tensors(file := self.epochs_path / f"{int(epoch)}.safetensors")
        restore(model, weights, file, self.check_stamp(file, notes))

    def save_curve(self, points: list[dict[str, Any]]) -> None:
        write_json(self.curve_file, {"validations": points})

    def curve(self) -> list[dict[str, Any]]:
        """Its validations so far. Formats 1 to 3 have them only in TensorBoard's files."""
        points = read_json(self.curve_file).get("validations") if self.curve_file.exists() else []
        if not isinstance(points, list) or not all(
            isinstance(point, dict) and all(isinstance(point.get(key), int | float) for key in _OF_A_POINT)
            for point in points
        ):
            raise damaged(self.curve_file, "does not hold a learning curve")
        return points

    def stamp(self) -> dict[str, Any]:
        """The notes that tie a file of tensors to this run, and to one of its trainings."""
        manifest = self.manifest()
        return {
            "format": FORMAT,
            "fingerprint": manifest.fingerprint,
            "run": manifest.checksum,
            "stage": self._stage,
        }

    def check_stamp(self, file: Path, notes: Mapping[str, Any]) -> int:
        """Refuse a `file` whose `notes` show it to be another run's. Returns its format version."""
        expected, version = self.stamp(), notes.get("format", 1)
        if notes.get("fingerprint", expected["fingerprint"]) != expected["fingerprint"]:
            raise damaged(file, "was trained on other data")
        stamped = version > 1 or self.manifest().started_as > 1
        if stamped and any(notes.get(key) != expected[key] for key in ("run", "stage")):
            raise damaged(file, f"was not trained under this {self.manifest_file.name}")
        return version

    def load_weights(self, model: torch.nn.Module) -> None:
        if not (self.weights_file.exists() or self.finished):
            raise UserError(
                f"{self.path} has no weights yet. Finish it with: train --resume --out {self.path}"
            )
        weights, notes = read_tensors(self.weights_file)
        version = self.check_stamp(self.weights_file, notes)
        self._check_unchanged(self.weights_file)
        restore(model, weights, self.weights_file, version)
