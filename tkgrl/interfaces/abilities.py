"""The methods that a forecaster adds in order to take on a task besides the forecast of entities."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    import torch

    from tkgrl._utils.arrays import Floats, Ints
    from tkgrl._utils.tensors import Scores
    from tkgrl.data.graph.history import History, Surroundings
    from tkgrl.interfaces.training import Phase


# For each of Q events and a number of steps from its own, the hazard that builds up in them.
Hazard = Callable[["Ints"], "Floats"]


class GivesRelations(Protocol):
    """The extra interface of a forecaster that can say what one entity will do to another."""

    def score_relations(self, history: "History", pairs: "Ints") -> "Scores":
        """Logits [Q, 2 * relations] for `(subject, object, step)` of one step. Inverses come second."""


@runtime_checkable
class GivesTimes(Protocol):
    """The extra interface of a forecaster that can say when a fact will next happen.

    It also needs a buffer `hazard_calibration` of two ones, which validation sets to a scale and a power.
    """

    if TYPE_CHECKING:  # Not for `isinstance`, which from Python 3.12 does not see a module's buffers.
        hazard_calibration: "torch.Tensor"

    def hazard(self, history: "History", events: "Ints") -> Hazard:
        """The hazard of `events` [Q, 4], which share one step: the first at which each could happen."""


@runtime_checkable
class LearnsOn(Protocol):
    """The extra interface of a forecaster whose trained weights can go on to learn from newer facts."""

    def updating_phases(self, history: "History", facts: "Ints", rng: "np.random.Generator") -> "list[Phase]":
        """Phases of one epoch each over `facts` [F, 4], which are the latest of `history`."""


class Interpolates(Protocol):
    """The extra interface of a forecaster that can fill in a fact among known facts of all dates."""

    def score_between(self, known: "Surroundings", queries: "Ints") -> "Scores":
        """Scores [Q, entities] for queries of one step, from facts before, at and after it."""


class TakesSupport(Protocol):
    """The extra interface of a forecaster that can forecast a relation from one example of it."""

    def score_like(self, history: "History", queries: "Ints", supports: "Ints") -> "Scores":
        """Scores [Q, entities] for `(subject, step)` of one step. Each asks for the relation of which the
        `(subject, object, step)` beside it in `supports` is an example."""
