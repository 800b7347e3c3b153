"""The choices that make one evaluation differ from another."""

from dataclasses import dataclass
from typing import Literal, get_args

from tkgrl.errors import UserError, choose
from tkgrl.graph.history import HistoryMode
from tkgrl.tasks import TASKS, Task

Filter = Literal["time-aware", "raw", "static", "tgb"]
_VISIBLE = {
    "interpolation": "training facts of all dates",
    "one-shot": "earlier background facts and one example",
}


@dataclass(frozen=True)
class Protocol:
    """Which rivals of an answer are removed before ranking, and which facts a model may see.

    filter: other true answers at the query's time (`time-aware`), at any time (`static`), or none (`raw`).
        `tgb` keeps only the rivals in the negative sets of a TGB dataset.
    history: all facts before the query (`single-step`), or only those before the split (`multi-step`).
    task: what is asked. Interpolation and one-shot have histories of their own.
    """

    filter: Filter = "time-aware"
    history: HistoryMode = "single-step"
    task: Task = "entity"

    def __post_init__(self) -> None:
        choose("filter", self.filter, get_args(Filter))
        choose("history", self.history, get_args(HistoryMode))
        choose("task", self.task, TASKS)
        if self.history == "multi-step" and self.task not in ("entity", "relation"):
            raise UserError(f"The {self.task} task has no multi-step history. Leave out --history.")

    def describe(self) -> dict[str, str]:
        """These choices and the fixed ones, to stand beside any figure."""
        candidates = "all relations and their inverses" if self.task == "relation" else "all entities"
        candidates = "TGB's negative sets" if self.filter == "tgb" else candidates
        fixed = {"directions": "both", "candidates": candidates, "ties": "mean"}
        return {
            "task": self.task,
            "filter": self.filter,
            "history": _VISIBLE.get(self.task, self.history),
            **fixed,
        }
