"""The choices that make one evaluation differ from another."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError, choose
from tkgrl.data.graph.history import HistoryMode
from tkgrl.registry import DEFAULT_TASK, TASK_CLASSES, registered

Filter = Literal["time-aware", "raw", "static", "tgb"]
Sides = Literal["object", "subject", "both"]

STATIC_HISTORY = "training facts"  # What a model sees of a static graph, as a protocol states it.


@dataclass(frozen=True)
class TaskDescription:
    """What protocols and reports need to know of a task. `tasks.base.Task` adds how it is carried out."""

    name: str

    # Whether a query is a pair of entities, and its candidates are relations.
    ranks_relations: ClassVar[bool] = False
    # Whether it can be measured with a history that stops where the split starts.
    has_multi_step: ClassVar[bool] = False
    # Whether TGB's negative sets are rivals of its answers.
    has_negative_sets: ClassVar[bool] = False
    # What the model sees, in a few words, if that is not simply the facts before the query.
    visible_facts: ClassVar[str] = ""
    # Further rows for the table of metrics: each one's key among a split's metrics, and its label.
    controls: ClassVar[dict[str, str]] = {}

    def report_lines(self, metrics: dict[str, Any]) -> list[str]:
        """Lines to print under the table of one split's `metrics`."""
        return []

    def protocol_phrases(self, protocol: dict[str, Any]) -> list[str]:
        """Words for whatever the task's evaluator adds to the `protocol`."""
        return []


def task_description(name: str) -> TaskDescription:
    """The registered task of that name."""
    return registered("task", name, TASK_CLASSES)(name)


@dataclass(frozen=True)
class Protocol:
    """Which rivals of an answer are removed before ranking, and which facts a model may see.

    filter: other true answers at the query's time (`time-aware`), at any time (`static`), or none (`raw`).
        `tgb` keeps only the rivals in the negative sets of a TGB dataset.
    history: all facts before the query (`single-step`), or only those before the split (`multi-step`).
    task: what is asked. Interpolation and one-shot have histories of their own.
    sides: which end of each fact is asked for.
    history_every: bring a single-step history up to date only after every so many of the split's facts.
    learn_every: let the model take gradient steps on the facts that it has seen, after every so many.
    """

    filter: Filter = "time-aware"
    history: HistoryMode = "single-step"
    task: str = "entity"
    sides: Sides = "both"
    history_every: int | None = None
    learn_every: int | None = None

    def __post_init__(self) -> None:
        choose("filter", self.filter, get_args(Filter))
        choose("history", self.history, get_args(HistoryMode))
        if not task_description(self.task).has_multi_step and self.history == "multi-step":
            raise UserError(f"The {self.task} task has no multi-step history. Leave out --history.")
        choose("sides", self.sides, get_args(Sides))
        periods = {"--history-every": self.history_every, "--learn-every": self.learn_every}
        given = [flag for flag, facts in periods.items() if facts is not None]
        for flag in given:
            limits.check_count(flag, periods[flag], 1, limits.ROWS)
        if len(clashing := [*given, *["--history multi-step"] * (self.history == "multi-step")]) > 1:
            raise UserError(f"{clashing[0]} and {clashing[1]} are protocols of their own. Give one of them.")
        for flag in [*given, *["--sides"] * (self.sides != "both")] if self.task != DEFAULT_TASK else ():
            raise UserError(f"{flag} is for the {DEFAULT_TASK} task. Leave it out.")

    @property
    def has_causes_of_misses(self) -> bool:
        """Those are found afterwards, by looking for paths with one model over one history."""
        return self.task == DEFAULT_TASK and self.history_every is None and self.learn_every is None

    def describe(self) -> dict[str, str]:
        """These choices and the fixed ones, to stand beside any figure."""
        task = task_description(self.task)
        candidates = "all relations and their inverses" if task.ranks_relations else "all entities"
        candidates = "TGB's negative sets" if self.filter == "tgb" else candidates
        fixed = {"directions": self.sides, "candidates": candidates, "ties": "mean"}
        history = task.visible_facts or self.history
        if self.history_every is not None:
            history = f"history updated every {self.history_every:,} event(s)"
        if self.learn_every is not None:
            history = f"online learning after every {self.learn_every:,} event(s)"
        return {
            "task": self.task,
            "filter": self.filter,
            "history": history,
            **fixed,
        }
