"""Watching a training run from outside, and stopping it, as with the callbacks of Stable-Baselines3."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tkgrl._utils.errors import UserError, as_list, quoted
from tkgrl.interfaces.forecaster import Forecaster


@dataclass(frozen=True)
class Progress:
    """How far training has come, as a callback is told.

    Attributes:
        model: The forecaster, with its present weights. It is in evaluation mode during the call.
        folder: Where this training keeps its files.
        phase: The name of the stage that it is in.
        epochs: The epochs that have been finished, in all phases.
        updates: The updates so far.
        environment_steps: Those of all walks so far.
        figures: What the latest update gave to chart, such as `loss` and `reward`.
        valid: The validation metrics at the end of an epoch that was validated, and else None.
        record: Call it with a tag and a number, to chart that in TensorBoard.
    """

    model: Forecaster
    folder: Path
    phase: str
    epochs: int
    updates: int
    environment_steps: int
    figures: Mapping[str, float]
    valid: Mapping[str, Any] | None
    record: Callable[[str, float], None]


class Callback:
    """Override any of these methods. If one returns False, training stops, and the run is finished."""

    def on_training_start(self, progress: Progress) -> bool | None:
        """Before the first update, and again on resuming, with its `progress`."""

    def on_update(self, progress: Progress) -> bool | None:
        """After each step of the optimiser, with the `progress` so far."""

    def on_epoch_end(self, progress: Progress) -> bool | None:
        """After each epoch and any validation of it, with the `progress` so far."""

    def on_training_end(self, progress: Progress) -> None:
        """Once the model in `progress` has its best weights back."""


class _AfterEpochs(Callback):
    def __init__(self, function: Callable[[Progress], bool | None]) -> None:
        self._function = function

    def on_epoch_end(self, progress: Progress) -> bool | None:
        return self._function(progress)


def checked_callbacks(given: Any) -> list[Callback]:
    """One or a list of them. A plain function is called after each epoch."""
    callbacks = []
    for each in (
        [] if given is None else [given] if callable(given) else as_list("callbacks", given, Callback)
    ):
        if isinstance(each, type) or not (isinstance(each, Callback) or callable(each)):
            raise UserError(
                f"A callback must be a function or an instance of tkgrl.extend.Callback, not {quoted(each)}."
            )
        callbacks.append(each if isinstance(each, Callback) else _AfterEpochs(each))
    return callbacks
