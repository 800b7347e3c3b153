"""Scorers that can take queries of several steps at once, which is far quicker where steps are thin.

Any other is handed one step at a time, with a view that ends before it. One that is marked here gets a view
that ends before its last query, and must itself keep each query to the facts before that query's step.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from tkgrl.interfaces.forecaster import Forecaster

_Scorer = TypeVar("_Scorer", bound=Callable[..., Any])
_AROUND_SCORE = ("checked_score", "log_probabilities", "log_probabilities_on_device")


def across_steps(scorer: _Scorer) -> _Scorer:
    """Mark a function or a method. An override does not inherit the mark, so it cannot leak by accident."""
    vars(scorer)["spans_steps"] = True
    return scorer


def spanning_like(inner: Callable[..., Any], wrapper: _Scorer) -> _Scorer:
    """`wrapper`, marked if the scorer that it calls is."""
    return across_steps(wrapper) if spans_steps(inner) else wrapper


def spans_steps(scorer: Callable[..., Any]) -> bool:
    """Whether `scorer` is marked, or is one of a forecaster's usual ways to call a `score` that is."""
    model = getattr(scorer, "__self__", None)
    if isinstance(model, Forecaster) and scorer.__name__ in _AROUND_SCORE:
        are_usual = all(getattr(type(model), name) is getattr(Forecaster, name) for name in _AROUND_SCORE)
        return are_usual and spans_steps(model.score)
    return getattr(scorer, "spans_steps", False)
