"""Training once more on every fact, for forecasts past the end of the data."""

from typing import Any

from tkgrl.data.dataset import Dataset
from tkgrl.envs.beliefs import Beliefs
from tkgrl.forecaster import Forecaster
from tkgrl.graph.history import History
from tkgrl.runs.checkpoint import load_position
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.loop import Trainer
from tkgrl.runs.optimiser import Optimiser
from tkgrl.tasks import GivesTimes
from tkgrl.training import Phase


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
        show_progress: bool,
        beliefs: Beliefs | None,
    ) -> None:
        self._validated, self._kept_epochs = validated, load_position(folder).kept_epochs
        super().__init__(model, dataset, folder.refit(), show_progress, beliefs)

    def _lessons(self, dataset: Dataset) -> dict[str, Any]:
        facts = dataset.facts
        return {"facts": facts, "history": History.of(facts, dataset.num_entities, dataset.num_relations)}

    def _goes_on(self, phase: Phase) -> bool:
        return not phase.chooses and self._at.epoch < self._kept_epochs[self._at.phase]

    def _judge(self, phase: Phase, optimiser: Optimiser | None) -> str:
        return ""

    def _settle(self, phase: Phase, optimiser: Optimiser | None) -> None:
        if optimiser and self._at.epoch:
            optimiser.swap_average()
        self._copy(*phase.chooses)

    def _calibrate(self) -> None:
        self._copy("temperature", *["hazard_calibration"] * isinstance(self._model, GivesTimes))

    def _copy(self, *buffers: str) -> None:
        for name in buffers:
            self._model.get_buffer(name).copy_(self._validated.get_buffer(name))
