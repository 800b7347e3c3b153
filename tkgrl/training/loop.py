"""The training loop that every forecaster shares, and its form for a refit on all facts."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tkgrl._kernels.compiling import around_compiling
from tkgrl._utils import progress
from tkgrl._utils.distributed import process_group
from tkgrl._utils.seeding import seeded
from tkgrl._utils.settings import divergence
from tkgrl.data.columns import RELATION
from tkgrl.data.dataset import Dataset, asked_among
from tkgrl.data.graph.splits import view_of
from tkgrl.envs.critic import CriticPredictions
from tkgrl.evaluation.metrics import METRICS
from tkgrl.evaluation.tasks.base import tasks_of, validator_for
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.interfaces.training import Context, Phase, Scorer, Update, Validation
from tkgrl.runs.calibration import calibrate
from tkgrl.runs.checkpoint import TrainingState, load_checkpoint, load_training_state, save_checkpoint
from tkgrl.runs.folder import RunFolder
from tkgrl.training.curves import Curves, sample_evidence
from tkgrl.training.optimiser import Diverged, Optimiser
from tkgrl.training.optimiser_classes import optimiser_class


class Trainer:
    """Takes a model through its phases, from wherever the folder's checkpoint left off."""

    def __init__(
        self,
        model: Forecaster,
        dataset: Dataset,
        folder: RunFolder,
        critic: CriticPredictions | None = None,
        outside: Mapping[str, Any] | None = None,
    ) -> None:
        self._model, self._folder, self._outside = model, folder, outside or {}
        self._validator = validator_for(dataset, folder.manifest().task, model.config)
        self._stopwatch, task, view = Stopwatch(), self._validator.protocol.task, self._training_view(dataset)
        with seeded(model.config.seed, 1) as rng:
            context = Context(
                rng=rng,
                validate=self._validate_scorer,
                beliefs=critic,
                task=task,
                outside=self._outside,
                **view,
            )
            self._phases = model.phases(context)
        self._at, self._saved = load_checkpoint(folder, model)
        self._at.kept_epochs = self._at.kept_epochs or [0] * len(self._phases)
        self._curves = Curves(folder.path, self._at)

    def train(self) -> TrainingState:
        """Leave the best weights in the model and the folder, and return where training ended."""
        model, at = self._model, self._at
        try:
            if at.updates:
                progress.report(f"Resuming after {at.updates:,} updates")
            else:
                self._curves.events.settings(asdict(model.config))
            while at.phase < len(self._phases):
                self._run_phase(self._phases[at.phase])
        except Diverged:
            raise divergence("Training diverged: a gradient is not finite.", model.config) from None
        finally:
            self._curves.close()
        model.eval()
        self._calibrate()
        self._folder.save_weights(model)
        return at

    def _run_phase(self, phase: Phase) -> None:
        model, config, at = self._model, self._model.config, self._at
        optimiser = self._optimiser(phase)
        state = phase.state or torch.nn.Module()
        if at.epoch:
            state.load_state_dict({name: self._saved[f"phase.{name}"] for name in state.state_dict()})
            if optimiser:
                optimiser.restore(self._saved)
        if phase.prepare and self._goes_on(phase):
            progress.report(f"Preparing the {phase.name}")
            model.eval()
            with seeded(config.seed, 3, at.phase), torch.no_grad():
                phase.prepare()
            process_group().broadcast_weights(model)
        while self._goes_on(phase):
            with seeded(config.seed, 2, at.phase, at.epoch) as rng:
                report = self._run_epoch(phase, optimiser, rng)
                at.epoch += 1
                report += self._validate_if_due(phase, optimiser)
            kept = state.state_dict(prefix="phase.") | (optimiser.state() if optimiser else {})
            save_checkpoint(self._folder, at, model, kept)
            progress.report(f"{phase.name} epoch {at.epoch}/{phase.epochs}: {report}")
        self._end_phase(phase, optimiser)
        # Saved at once, since the next phase will replace the weights that were just read.
        at.phase = at.phase + 1
        at.epoch = 0
        at.phase_updates = 0
        at.stale = 0
        save_checkpoint(self._folder, at, model, {})

    def _training_view(self, dataset: Dataset) -> dict[str, Any]:
        return self._validator.training_view()

    def _goes_on(self, phase: Phase) -> bool:
        return self._at.epoch < phase.epochs and not 0 < self._model.config.patience <= self._at.stale

    def _validate_if_due(self, phase: Phase, optimiser: Optimiser | None) -> str:
        """Validate, if that is due after this epoch, and return a few words about it."""
        if self._at.epoch % self._model.config.validate_every and self._at.epoch < phase.epochs:
            return ""
        with optimiser.averaged() if optimiser else nullcontext():
            return self._validate(phase)

    def _end_phase(self, phase: Phase, optimiser: Optimiser | None) -> None:
        """Leave in the model the weights that the phase ends with."""
        if self._at.epoch < phase.epochs:
            progress.report(f"Stopping early: no gain in {self._at.stale} validation(s)")
        if self._at.epoch:
            self._folder.load_weights(self._model)

    def _calibrate(self) -> None:
        calibrate(self._model, self._validator, self._folder.manifest())

    def _run_epoch(self, phase: Phase, optimiser: Optimiser | None, rng: np.random.Generator) -> str:
        """Take one epoch's steps, and return a few words about them."""
        at = self._at
        watch = self._stopwatch
        processes = process_group().size
        started, queries = watch.seconds, 0
        self._model.train()
        self._curves.start_epoch(phase)
        bar = progress.bar(f"{phase.name} epoch {at.epoch + 1}", phase.batches, " batches")
        with bar, watch.running(), torch.enable_grad():
            for update in phase.run_epoch(at.epoch, rng):
                of_optimiser = self._step(optimiser, update) if optimiser else {}
                at.phase_updates, at.updates = at.phase_updates + 1, at.updates + 1
                at.environment_steps += update.steps * processes
                queries += update.queries * processes
                bar.update()
                if self._curves.add(update, of_optimiser):
                    speed = {"queries_per_second": queries / (watch.seconds - started)} if optimiser else {}
                    self._curves.write_point(speed)
        at.train_seconds += watch.seconds - started
        return ", ".join([f"{watch.seconds - started:.1f} s", *self._curves.end_epoch()])

    def _step(self, optimiser: Optimiser, update: Update) -> dict[str, float]:
        """Step on the loss of `update`, and return the optimiser's figures."""
        number = self._at.phase_updates
        if update.loss is None:
            optimiser.step(None, number, 0)
            return {}
        norm = optimiser.step(update.loss, number, update.queries)
        return {
            "loss": update.loss.item() if optimiser.latest_loss is None else optimiser.latest_loss,
            "learning_rate": optimiser.learning_rate(number),
            "gradient_norm": norm,
        }

    def _optimiser(self, phase: Phase) -> Optimiser | None:
        if phase.optimisation is None:
            return None
        factory = optimiser_class(self._model.config, self._outside)
        return Optimiser(phase.optimisation, phase.epochs, phase.batches, factory)

    def _validate(self, phase: Phase) -> str:
        """Rank the validation split, and keep the weights if they are the phase's best."""
        model, at = self._model.eval(), self._at
        metrics: dict[str, Any] = self._validator.metrics(self._validator.scorer(model))
        ranked = {f"valid/{name}": metrics[name] for name in METRICS}
        self._curves.scalars(ranked | {"valid/train_seconds": at.train_seconds})
        if isinstance(model, GivesPaths):
            samples = sample_evidence(model, self._validator.history, self._validator.asked)
            self._curves.events.text("sample_paths", samples, at.updates)
        starts_afresh = at.epoch <= model.config.validate_every and not phase.optional
        if at.best is None or starts_afresh or self._gains(phase, metrics["mrr"] - at.best["mrr"]):
            self._folder.save_weights(model)
            at.best, at.stale, at.kept_epochs[at.phase] = metrics, 0, at.epoch
        else:
            at.stale += 1
        return f", validation MRR {100 * metrics['mrr']:.2f}{'' if at.stale else ' (kept)'}"

    def _gains(self, phase: Phase, gain: float) -> bool:
        """Ranks cannot judge probabilities, so trained weights win a tie with untrained ones."""
        at = self._at
        untrained = not at.kept_epochs[at.phase] and at.updates == at.phase_updates
        return gain > 0 or (gain == 0 and untrained and phase.optimisation is not None)

    def _validate_scorer(self, scorer: Scorer) -> Validation:
        training = self._model.training
        with self._stopwatch.paused(), torch.no_grad(), progress.showing(False):
            self._model.eval()
            ranks = self._validator.ranks(scorer)
            self._model.train(training)
        return Validation(ranks.asked[:, RELATION], ranks.mean)


class Stopwatch:
    """Counts the seconds within `running`, less those within `paused` and those spent compiling kernels."""

    def __init__(self) -> None:
        self._counted, self._since, self._pauses = 0.0, 0.0, 1

    @property
    def seconds(self) -> float:
        return self._counted + (0 if self._pauses else time.perf_counter() - self._since)

    @contextmanager
    def running(self) -> Iterator[None]:
        with around_compiling(self._pause, self._resume):
            self._resume()
            try:
                yield
            finally:
                self._pause()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pause()
        try:
            yield
        finally:
            self._resume()

    def _pause(self) -> None:
        """Begin a pause. Pauses nest."""
        self._counted = self.seconds
        self._pauses += 1

    def _resume(self) -> None:
        """End a pause."""
        self._pauses -= 1
        self._since = time.perf_counter()


class Refitter(Trainer):
    """Takes a fresh `model` as far through each phase as the `validated` one's kept weights had come.

    No fact is left to validate on, so whatever validation chose is copied.
    """

    def __init__(
        self,
        model: Forecaster,
        validated: Forecaster,
        dataset: Dataset,
        folder: RunFolder,
        critic: CriticPredictions | None,
        outside: Mapping[str, Any] | None = None,
    ) -> None:
        self._validated = validated
        self._kept_epochs = load_training_state(folder.kept_training()).kept_epochs
        super().__init__(model, dataset, folder.refit(), critic, outside)

    def _training_view(self, dataset: Dataset) -> dict[str, Any]:
        facts = dataset.facts
        return {"facts": asked_among(dataset, facts), "history": view_of(dataset, facts)}

    def _goes_on(self, phase: Phase) -> bool:
        return not phase.chooses and self._at.epoch < self._kept_epochs[self._at.phase]

    def _validate_if_due(self, phase: Phase, optimiser: Optimiser | None) -> str:
        return ""

    def _end_phase(self, phase: Phase, optimiser: Optimiser | None) -> None:
        if optimiser and self._at.epoch:
            optimiser.swap_average()
        self._copy(*phase.chooses)

    def _calibrate(self) -> None:
        buffers = (name for task in tasks_of(self._model) for name in task.calibration_buffers)
        fitted = ("temperature", "relation_temperatures", *buffers)
        self._copy(*(name for name in fitted if hasattr(self._model, name)))

    def _copy(self, *buffers: str) -> None:
        for name in buffers:
            self._model.get_buffer(name).copy_(self._validated.get_buffer(name))
