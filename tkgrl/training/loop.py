"""The training loop that every forecaster shares, and its form for a refit on all facts."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tkgrl._utils import progress
from tkgrl._utils.distributed import process_group
from tkgrl._utils.errors import printable
from tkgrl._utils.seeding import seeded
from tkgrl._utils.settings import divergence
from tkgrl.data.columns import RELATION
from tkgrl.data.dataset import Dataset, asked_among
from tkgrl.data.graph.splits import view_of
from tkgrl.envs.critic import CriticPredictions
from tkgrl.evaluation.metrics import METRICS, breakdown_metrics
from tkgrl.evaluation.ranks import Ranks
from tkgrl.evaluation.tasks.base import task_named, tasks_of, validator_for
from tkgrl.interfaces.callbacks import Callback, Progress
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.interfaces.training import Context, Phase, Scorer, Update, Validation
from tkgrl.runs.calibration import calibrate
from tkgrl.runs.checkpoint import TrainingState, load_checkpoint, load_training_state, save_checkpoint
from tkgrl.runs.folder import RunFolder
from tkgrl.training.curves import Curves
from tkgrl.training.optimiser import Diverged, Optimiser
from tkgrl.training.optimiser_classes import optimiser_class
from tkgrl.training.samples import sample_evidence, sample_walks, top_rules
from tkgrl.training.stopwatch import Stopwatch

_RELATIONS_CHARTED = 24


class Trainer:
    """Takes a model through its phases, from wherever the folder's checkpoint left off."""

    def __init__(
        self,
        model: Forecaster,
        dataset: Dataset,
        folder: RunFolder,
        critic: CriticPredictions | None = None,
        outside: Mapping[str, Any] | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._callbacks, self._phase_name, self._figures = callbacks, "", dict[str, float]()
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
        self._trained_on = view["history"], view["facts"]
        # An interrupted epoch may have been validated and not saved.
        self._points = (
            [point for point in folder.curve() if point["epochs"] <= self._at.epochs]
            if self._at.epochs
            else []
        )

    def train(self) -> TrainingState:
        """Leave the best weights in the model and the folder, and return where training ended."""
        model, at = self._model, self._at
        try:
            if at.updates:
                progress.report(f"Resuming after {at.updates:,} updates")
            else:
                self._curves.events.settings(asdict(model.config))
            self._phase_name = self._phases[min(at.phase, len(self._phases) - 1)].name if self._phases else ""
            self._tell("on_training_start")
            while at.phase < len(self._phases):
                self._run_phase(self._phases[at.phase])
            model.eval()
            self._calibrate()
            process_group().broadcast_weights(model)
            self._folder.save_weights(model)
            self._tell("on_training_end", at.best)
        except Diverged:
            raise divergence("Training diverged: a gradient is not finite.", model.config) from None
        finally:
            self._curves.close()
        return at

    def _tell(self, event: str, valid: Mapping[str, Any] | None = None) -> None:
        """Call that method of each callback. Nothing that they draw at random changes the training."""
        listeners = [
            each for each in self._callbacks if getattr(type(each), event) is not getattr(Callback, event)
        ]
        if not listeners:
            return
        model, at, stops = self._model, self._at, False
        if process_group().is_main:
            modes = [(module, module.training) for module in model.modules()]
            told = Progress(
                model.eval(),
                self._folder.path,
                self._phase_name,
                at.epochs,
                at.updates,
                at.environment_steps,
                self._figures,
                valid,
                lambda tag, value: self._curves.scalars({tag: value}),
            )
            with self._stopwatch.paused(), seeded(model.config.seed, 5, at.updates):
                answers = [getattr(listener, event)(told) for listener in listeners]
            stops = any(isinstance(answer, bool | np.bool_) and not answer for answer in answers)
            for module, mode in modes:
                module.training = mode
        at.stopped |= process_group().broadcast(stops)

    def _run_phase(self, phase: Phase) -> None:
        model, config, at = self._model, self._model.config, self._at
        optimiser, self._phase_name = self._optimiser(phase), phase.name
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
        if optimiser and not at.updates and self._goes_on(phase):
            self._validate_untrained()
        while self._goes_on(phase):
            with seeded(config.seed, 2, at.phase, at.epoch) as rng:
                report = self._run_epoch(phase, optimiser, rng)
                at.epoch, at.epochs = at.epoch + 1, at.epochs + 1
                process_group().broadcast_weights(model)  # Unlike processors round in unlike ways.
                with optimiser.averaged() if optimiser else nullcontext():
                    report += self._end_epoch(phase)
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
        at = self._at
        return at.epoch < phase.epochs and not (at.stopped or 0 < self._model.config.patience <= at.stale)

    def _end_epoch(self, phase: Phase) -> str:
        """Validate, if that is due after this epoch, and return a few words about it."""
        at = self._at
        is_due = not at.epoch % self._model.config.validate_every or at.epoch == phase.epochs or at.stopped
        metrics = self._validate(phase) if is_due else None
        self._tell("on_epoch_end", metrics)
        if metrics is None and at.stopped:  # Or else what it has learned since the last would be lost.
            metrics = self._validate(phase)
        if self._folder.keeps_epochs:
            self._folder.save_epoch(self._model, at.epochs)
        return (
            ""
            if metrics is None
            else f", validation MRR {100 * metrics['mrr']:.2f}{'' if at.stale else ' (kept)'}"
        )

    def _end_phase(self, phase: Phase, optimiser: Optimiser | None) -> None:
        """Leave in the model the weights that the phase ends with."""
        if self._at.stopped and self._at.epoch:
            progress.report("Stopping early, as a callback asked")
        elif self._at.epoch < phase.epochs and not self._at.stopped:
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
                self._figures = of_optimiser | update.figures
                if optimiser:  # A phase without one tries settings, and must get to choose among them.
                    self._tell("on_update")
                    if at.stopped:
                        break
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

    def _measured(self) -> tuple[dict[str, Any], Ranks]:
        """Rank the validation split, and chart that."""
        model, at, validator = self._model.eval(), self._at, self._validator
        ranks = validator.ranks(validator.scorer(model))
        metrics = validator.metrics_of(ranks)
        ranked = {f"valid/{name}": metrics[name] for name in METRICS}
        self._curves.scalars(ranked | {"valid/train_seconds": at.train_seconds})
        commonest = breakdown_metrics("relation", ranks, validator.dataset)[:_RELATIONS_CHARTED]
        by_relation = {f"valid_mrr_by_relation/{_tag(part['part'])}": part["mrr"] for part in commonest}
        self._curves.events.scalars(by_relation, at.updates)
        effort = {"epochs": at.epochs, "updates": at.updates, "environment_steps": at.environment_steps}
        self._points.append(effort | {"seconds": at.train_seconds, "mrr": metrics["mrr"]})
        self._folder.save_curve(self._points)
        return metrics, ranks

    def _validate_untrained(self) -> None:
        """The first point of the curves. These weights are never kept."""
        if self._at.best is None:  # Otherwise a phase without updates has just measured them.
            with seeded(self._model.config.seed, 6):
                self._measured()
        if self._folder.keeps_epochs:
            self._folder.save_epoch(self._model, 0)

    def _show_samples(self, ranks: Ranks) -> None:
        model, validator, events, step = self._model, self._validator, self._curves.events, self._at.updates
        events.text("sample_paths", sample_evidence(model, validator.history, validator.asked), step)
        if not task_named(validator.protocol.task).has_own_splits:
            history, facts = self._trained_on
            with seeded(model.config.seed, 7, step) as rng:
                events.text("training_walks", sample_walks(model, history, facts, rng), step)
            events.text("top_rules", top_rules(model, validator.history, ranks), step)

    def _validate(self, phase: Phase) -> dict[str, Any]:
        """Measure the weights, and keep them if they are the phase's best."""
        model, at, (metrics, ranks) = self._model, self._at, self._measured()
        if isinstance(model, GivesPaths):
            self._show_samples(ranks)
        starts_afresh = at.epoch <= model.config.validate_every and not phase.optional
        if at.best is None or starts_afresh or self._gains(phase, metrics["mrr"] - at.best["mrr"]):
            self._folder.save_weights(model)
            at.best, at.stale, at.kept_epochs[at.phase] = metrics, 0, at.epoch
        else:
            at.stale += 1
        return metrics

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


def _tag(name: str) -> str:
    """A user's name as the last part of a tag. TensorBoard groups tags by what comes before a slash."""
    return printable(name).replace("/", "\N{DIVISION SLASH}")[:100]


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
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._validated = validated
        self._kept_epochs = load_training_state(folder.kept_training()).kept_epochs
        super().__init__(model, dataset, folder.refit(), critic, outside, callbacks)

    def _training_view(self, dataset: Dataset) -> dict[str, Any]:
        facts = dataset.facts
        return {"facts": asked_among(dataset, facts), "history": view_of(dataset, facts, lasting=True)}

    def _goes_on(self, phase: Phase) -> bool:
        return not (phase.chooses or self._at.stopped) and self._at.epoch < self._kept_epochs[self._at.phase]

    def _validate_untrained(self) -> None:
        pass

    def _end_epoch(self, phase: Phase) -> str:
        self._tell("on_epoch_end")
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
