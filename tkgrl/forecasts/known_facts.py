"""The facts that a predictor answers from, and what is derived from them once."""

from collections.abc import Callable
from typing import Any

from tkgrl._utils.arrays import Ints
from tkgrl._utils.locks import Lock
from tkgrl.data.dataset import Dataset, facts_from
from tkgrl.data.graph.appended import continued
from tkgrl.data.graph.history import History
from tkgrl.data.graph.splits import background_of, view_of
from tkgrl.evaluation.tasks.base import Task
from tkgrl.forecasts.cautions import Cautions
from tkgrl.forecasts.track_records import TrackRecords
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.training import Scorer
from tkgrl.outlooks.occurrences import Occurrences


class KnownFacts:
    """All facts of `dataset`, or the training facts of a static graph. Each view is built on first use.

    `earlier` gives a history, and the step before which it has just these facts.
    """

    def __init__(self, dataset: Dataset, earlier: tuple[Callable[[], History], int] | None = None) -> None:
        self._dataset = dataset
        self._earlier = earlier
        self._lock = Lock()
        self._built: dict[str, Any] = {}
        self._locks: dict[str, Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return KnownFacts, (self._dataset,)  # Another process builds its own views.

    def changed(self, dataset: Dataset, since: int) -> "KnownFacts":
        """Those of a `dataset` that differs only from the step `since` on. What is built here serves it."""
        if (history := self._built.get("history")) is not None:
            return KnownFacts(dataset, (lambda: history, since))
        earlier = self._earlier
        return KnownFacts(dataset, earlier and (earlier[0], min(earlier[1], since)))

    def beside(self, dataset: Dataset, since: int) -> "KnownFacts":
        """`changed`, where these facts will be asked too, so that their history is built for both."""
        return KnownFacts(dataset, (lambda: self.history, since))

    @property
    def history(self) -> History:
        return self.once("history", self._history)

    @property
    def cautions(self) -> Cautions:
        return self.once("cautions", lambda: Cautions(self._dataset, self.history))

    @property
    def occurrences(self) -> Occurrences:
        return self.once("occurrences", lambda: Occurrences(self.history))

    @property
    def track_records(self) -> TrackRecords:
        return self.once("track records", lambda: TrackRecords(self.history, self._dataset.entities))

    def scorer(self, task: Task, model: Forecaster) -> Scorer | None:
        """The task's own way for `model` to answer from these facts, if it has one."""
        return self.once(f"scorer {id(model)}", lambda: task.scorer(model, self._facts))

    @property
    def _facts(self) -> Ints:
        """`Dataset.facts`, which is always a copy, unless one split has them all."""
        data = self._dataset
        return data.train if len(data.train) == data.num_facts else data.facts

    def _history(self) -> History:
        data, sizes = self._dataset, (self._dataset.num_entities, self._dataset.num_relations)
        if self._earlier is None:
            return view_of(data, data.train if data.static else self._facts, lasting=True)
        earlier, since = self._earlier
        history = continued(earlier(), since, facts_from(data, since), *sizes)
        self._earlier = None
        return history.with_background(background_of(data))

    def once(self, name: str, build: Callable[[], Any]) -> Any:
        """What `build` makes of these facts, kept under `name`."""
        with self._lock:
            building = self._locks.setdefault(name, Lock())
        with building:  # So that a slow view holds up nothing else.
            if name not in self._built:
                self._built[name] = build()
            return self._built[name]
