"""The training loop that every forecaster shares."""

import json
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tkgrl.core import progress
from tkgrl.core.distributed import process_group
from tkgrl.core.seeding import seeded
from tkgrl.core.settings import divergence
from tkgrl.data.dataset import Dataset
from tkgrl.envs.critic import CriticPredictions
from tkgrl.evaluation.metrics import METRICS
from tkgrl.evaluation.temperature import fit_temperature
from tkgrl.fitting.optimiser import Diverged, Optimiser
from tkgrl.fitting.samples import sample_evidence
from tkgrl.fitting.stopwatch import Stopwatch
from tkgrl.fitting.tensorboard_writer import TensorBoardWriter
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.interfaces.training import Context, Phase, Scorer, Validation
from tkgrl.runs.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from tkgrl.runs.folder import RunFolder
from tkgrl.tasks.base import tasks_of, validator_for

_POINTS_AN_EPOCH = 25


class Trainer:
    """Takes a model through its phases, from wherever the folder's checkpoint left off."""

    def __init__(
        self,
        model: Forecaster,
        dataset: Dataset,
        folder: RunFolder,
        critic: CriticPredictions | None = None,
    ) -> None:
        self._model, self._folder = model, folder
        self._validator = validator_for(dataset, folder.manifest().task, model.config)
        self._stopwatch, task, view = Stopwatch(), self._validator.protocol.task, self._training_view(dataset)
        with seeded(model.config.seed, 1) as rng:
            context = Context(rng=rng, validate=self._validate_scorer, beliefs=critic, task=task, **view)
            self._phases = model.phases(context)
        self._at, self._saved_optimiser = load_checkpoint(folder, model)
        self._at.kept_epochs = self._at.kept_epochs or [0] * len(self._phases)
        self._events = TensorBoardWriter(folder.path, self._at.updates + 1 if self._at.updates else 0)

    def train(self) -> TrainingState:
        """Leave the best weights in the model and the folder, and return where training ended."""
        model, at = self._model, self._at
        if at.updates:
            progress.report(f"Resuming after {at.updates:,} updates")
        else:
            self._events.text("settings", json.dumps(asdict(model.config), indent=1), 0)
        try:
            while at.phase < len(self._phases):
                self._run_phase(self._phases[at.phase])
        except Diverged:
            raise divergence("Training diverged: a gradient is not finite.", model.config) from None
        model.eval()
        self._calibrate()
        self._folder.save_weights(model)
        return at

    def _run_phase(self, phase: Phase) -> None:
        model, config, at = self._model, self._model.config, self._at
        optimiser = Optimiser(phase.optimisation, phase.epochs, phase.batches) if phase.optimisation else None
        if optimiser and at.epoch:
            for name, tensor in optimiser.state().items():
                tensor.copy_(self._saved_optimiser[name])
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
            save_checkpoint(self._folder, at, model, optimiser.state() if optimiser else {})
            progress.report(f"{phase.name} epoch {at.epoch}/{phase.epochs}: {report}")
        self._end_phase(phase, optimiser)
        # Saved at once, since the next phase will replace the weights that were just read.
        at.phase, at.epoch, at.phase_updates, at.stale = at.phase + 1, 0, 0, 0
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
        model, validator = self._model, self._validator
        if not model.normalised:
            model.temperature.fill_(
                fit_temperature(validator.scorer(model), validator.history, validator.asked)
            )
        for task in tasks_of(model):
            task.calibrate(model, validator)

    def _run_epoch(self, phase: Phase, optimiser: Optimiser | None, rng: np.random.Generator) -> str:
        """Take one epoch's steps, and return a few words about them."""
        at, watch = self._at, self._stopwatch
        figures: dict[str, list[float]] = defaultdict(list)  # Of each update so far.
        started, queries, period = watch.seconds, 0, max(phase.batches // _POINTS_AN_EPOCH, 1)
        self._model.train()
        bar = progress.bar(f"{phase.name} epoch {at.epoch + 1}", phase.batches, " batches")
        with bar, watch.running(), torch.enable_grad():
            for number, update in enumerate(phase.run_epoch(at.epoch, rng), 1):
                if optimiser and update.loss is not None:
                    figures["loss"].append(update.loss.item())
                    figures["learning_rate"].append(optimiser.learning_rate(at.phase_updates))
                    figures["gradient_norm"].append(
                        optimiser.step(update.loss, at.phase_updates, update.queries)
                    )
                elif optimiser:
                    optimiser.step(None, at.phase_updates, 0)
                for name, value in update.figures.items():
                    figures[name].append(value)
                at.phase_updates, at.updates = at.phase_updates + 1, at.updates + 1
                queries += update.queries * process_group().size
                bar.update()
                if number % period == 0:
                    point = {name: fmean(series[-period:]) for name, series in figures.items()}
                    if optimiser:
                        point["queries_per_second"] = queries / (watch.seconds - started)
                    self._events.scalars({f"{phase.name}/{name}": point[name] for name in point}, at.updates)
        at.train_seconds += watch.seconds - started
        shown = [f"{name} {fmean(figures[name]):.3f}" for name in ("reward", "loss") if name in figures]
        return ", ".join([f"{watch.seconds - started:.1f} s", *shown[:1]])

    def _validate(self, phase: Phase) -> str:
        """Rank the validation split, and keep the weights if they are the phase's best."""
        model, at = self._model.eval(), self._at
        metrics: dict[str, Any] = self._validator.metrics(self._validator.scorer(model))
        self._events.scalars({f"valid/{name}": metrics[name] for name in METRICS}, at.updates)
        if isinstance(model, GivesPaths):
            samples = sample_evidence(model, self._validator.history, self._validator.asked)
            self._events.text("sample_paths", samples, at.updates)
        starts_afresh = at.epoch <= model.config.validate_every and not phase.optional
        if at.best is None or starts_afresh or metrics["mrr"] > at.best["mrr"]:
            self._folder.save_weights(model)
            at.best, at.stale, at.kept_epochs[at.phase] = metrics, 0, at.epoch
        else:
            at.stale += 1
        return f", validation MRR {100 * metrics['mrr']:.2f}{'' if at.stale else ' (kept)'}"

    def _validate_scorer(self, scorer: Scorer) -> Validation:
        training = self._model.training
        with self._stopwatch.paused(), torch.no_grad(), progress.showing(False):
            self._model.eval()
            ranks = self._validator.ranks(scorer)
            self._model.train(training)
        return Validation(ranks.asked[:, 1], ranks.mean)
