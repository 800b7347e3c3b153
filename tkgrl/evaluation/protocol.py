"""The choices that make one evaluation differ from another."""

from dataclasses import dataclass
from typing import Literal, get_args

from tkgrl.errors import choose
from tkgrl.graph.history import HistoryMode

Filter = Literal["time-aware", "raw", "static"]
Task = Literal["entity", "relation"]


@dataclass(frozen=True)
class Protocol:
    """Which rivals of an answer are removed before ranking, and which facts a model may see.

    filter: other true answers at the query's time (`time-aware`), at any time (`static`), or none (`raw`).
    history: all facts before the query (`single-step`), or only those before the split (`multi-step`).
    task: which part of a fact is hidden.
    """

    filter: Filter = "time-aware"
    history: HistoryMode = "single-step"
    task: Task = "entity"

    def __post_init__(self) -> None:
        choose("filter", self.filter, get_args(Filter))
        choose("history", self.history, get_args(HistoryMode))
        choose("task", self.task, get_args(Task))

    def describe(self) -> dict[str, str]:
        """These choices and the fixed ones, to stand beside any figure."""
        candidates = "all entities" if self.task == "entity" else "all relations and their inverses"
        fixed = {"directions": "both", "candidates": candidates, "ties": "mean"}
        return {"filter": self.filter, "history": self.history, **fixed}
