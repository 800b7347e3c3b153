"""The questions that a forecaster can be put, and the extra interface that each needs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, Protocol, get_args, runtime_checkable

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
    hazard_calibration: "torch.Tensor"  # A buffer that validation sets: every hazard's scale and power.

    def hazard(self, history: "History", events: "Ints") -> Hazard:
        """For `(subject, relation, object, step)` of one step, the first at which each could happen."""


class Interpolates(Protocol):
    def score_between(self, known: "Surroundings", queries: "Ints") -> "Floats":
        """Scores [Q, entities] for queries of one step, from facts before, at and after it."""


class TakesSupport(Protocol):
    def score_like(self, history: "History", queries: "Ints", supports: "Ints") -> "Floats":
        """Scores [Q, entities] for `(subject, step)` of one step. Each asks for the relation of which the
        `(subject, object, step)` beside it in `supports` is an example."""


def trained_as(task: Task) -> Task:
    """The task whose facts and validation a run for `task` is trained on."""
    return task if task in ("interpolation", "one-shot") else "entity"
