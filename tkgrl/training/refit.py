"""Training once more on every fact, for forecasts past the end of the data."""

from collections.abc import Mapping
from typing import Any

from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.history import History
from tkgrl.envs.critic import CriticPredictions
from tkgrl.evaluation.tasks.base import tasks_of
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.training import Phase
from tkgrl.runs.checkpoint import load_training_state
from tkgrl.runs.folder import RunFolder
from tkgrl.training.loop import Trainer
from tkgrl.training.optimiser import Optimiser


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
        return {"facts": facts, "history": History.of(facts, dataset.num_entities, dataset.num_relations)}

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
