"""The questions that a forecaster can be put, and the extra interface that each needs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, Protocol, get_args, runtime_checkable

from tkgrl.errors import UserError, choose
from tkgrl.registry import FORECASTERS, forecaster_class, forecaster_name

if TYPE_CHECKING:
    import torch

    from tkgrl.arrays import Floats, Ints
    from tkgrl.graph.history import History
    from tkgrl.graph.surroundings import Surroundings

Task = Literal["entity", "relation", "time", "interpolation", "one-shot"]
TASKS: tuple[Task, ...] = get_args(Task)

# For each of Q events and a number of steps from its own, the hazard that builds up in them.
Hazard = Callable[["Ints"], "Floats"]


class GivesRelations(Protocol):
    def score_relations(self, history: "History", pairs: "Ints") -> "Floats":
        """Logits [Q, 2 * relations] for `(subject, object, step)` of one step. Inverses come second."""


@runtime_checkable
class GivesTimes(Protocol):
    hazard_scale: "torch.Tensor"  # A buffer. Validation sets it, and it multiplies every hazard.

    def hazard(self, history: "History", events: "Ints") -> Hazard:
        """For `(subject, relation, object, step)` of one step, the first at which each could happen."""


class Interpolates(Protocol):
    def score_between(self, known: "Surroundings", queries: "Ints") -> "Floats":
        """Scores [Q, entities] for queries of one step, from facts before, at and after it."""


class TakesSupport(Protocol):
    def score_like(self, history: "History", queries: "Ints", supports: "Ints") -> "Floats":
        """Scores [Q, entities] for `(subject, step)` of one step. Each asks for the relation of which the
        `(subject, object, step)` beside it in `supports` is an example."""


_NEEDS = {
    "relation": ("score_relations", "forecast relations"),
    "time": ("hazard", "forecast times"),
    "interpolation": ("score_between", "interpolate"),
    "one-shot": ("score_like", "forecast a relation from one example"),
}


def check_task(kind: type, task: str) -> None:
    """Refuse a task that the forecaster class `kind` lacks, and name the models that have it."""
    choose("task", task, TASKS)
    if task in _NEEDS and not hasattr(kind, _NEEDS[task][0]):
        method, ability = _NEEDS[task]
        able = " or ".join(name for name in FORECASTERS if hasattr(forecaster_class(name), method))
        name = forecaster_name(kind) if forecaster_name(kind) in FORECASTERS else kind.__name__
        raise UserError(f"{name} does not {ability}. For that, train --agent {able}.")


def trained_as(task: Task) -> Task:
    """The task whose facts and validation a run for `task` is trained on."""
    return task if task in ("interpolation", "one-shot") else "entity"
