"""A plain function as a forecaster, so that it can be a critic."""

from collections.abc import Callable
from typing import Any

from tkgrl._utils.arrays import Ints
from tkgrl._utils.plugins import code_name
from tkgrl._utils.tensors import Scores
from tkgrl.data.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster


def forecaster_from(function: Callable[[History, Ints], Any]) -> type[Forecaster]:
    """A class under the name of `function`, whose `score` that is. It learns nothing but its temperatures."""

    class OfFunction(Forecaster):
        reads_background = shares_batches = True

        def score(self, history: History, queries: Ints) -> Scores:
            return function(history, queries)

    OfFunction.__module__, _, OfFunction.__qualname__ = code_name(function).partition(":")
    OfFunction.__name__ = OfFunction.__qualname__.rpartition(".")[2]
    return OfFunction
