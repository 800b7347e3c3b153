"""Forecasting by names and dates, from a run's facts and any newer ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tkgrl import limits
from tkgrl.arrays import Floats, Ints
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.newer import with_newer_events
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.watchlist import read_watchlist
from tkgrl.data.timeline import Time
from tkgrl.errors import UserError
from tkgrl.evaluation.interpolation import interpolating
from tkgrl.evaluation.waits import INTERVAL, checked_hazard, wait_quantiles
from tkgrl.evidence.asking import ask, ask_relation
from tkgrl.evidence.cautions import Cautions
from tkgrl.evidence.forecast import Forecast, Query
from tkgrl.evidence.when import TimeForecast
from tkgrl.forecaster import Forecaster, Names
from tkgrl.graph.history import History
from tkgrl.graph.surroundings import Surroundings
from tkgrl.growth import with_names
from tkgrl.registry import check_task
from tkgrl.runs.queries import Asked
from tkgrl.tasks import GivesTimes, Task
from tkgrl.training import Scorer


class Predictor:
    """`models` holds, for each first step, the model that answers from then on: one that never saw it."""

    def __init__(self, dataset: Dataset, models: dict[int, Forecaster], task: Task = "entity") -> None:
        self.dataset, self._models, self.task = dataset, models, task

    def predict(
        self,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        time: Time | None = None,
        top: int = 10,
        support: Sequence[Any] | None = None,
    ) -> Forecast:
        """The likeliest objects of `subject`, or subjects of `object`, from the facts before `time`.

        Given both and no `relation`, the likeliest relations.
        `time` defaults to the step after the last fact.
        A `support`, an earlier `(subject, object, time)`, is an example that takes the relation's place.
        """
        asked = Asked(subject, relation, object, time)
        if support is not None:
            return self._like(support, asked, top)
        return self._forecast(asked.ids(self.dataset, pairs=True), asked.for_relation, top, None)

    def explain(
        self,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        time: Time | None = None,
        top: int = 5,
        paths: int = 3,
    ) -> Forecast:
        """`predict`, with the likeliest `paths` to each answer."""
        query = Asked(subject, relation, object, time).ids(self.dataset, pairs=False)
        return self._forecast(query, False, top, paths)

    def when(
        self, subject: str, relation: str, object: str, time: Time | None = None, within: int | None = None
    ) -> TimeForecast:
        """When a fact will next happen, given that it does in the `within` steps from `time` on.

        `within` defaults to the length of the validation split, on which such forecasts were calibrated.
        """
        data = self.dataset
        check_task(type(self._model_at(0)), "time")
        if None in (subject, relation, object):
            raise UserError("To forecast a time, give the subject, the relation and the object.")
        start, relation_id, step = Asked(subject, relation, None, time).ids(data, pairs=False)
        within = int(np.ptp(data.valid[:, 3])) + 1 if within is None else within
        limits.check_count("within", within, 1, limits.STEPS)
        model = self._model_at(step)
        event = np.array([[start, relation_id, data.entities.find(object), step]])
        assert isinstance(model, GivesTimes)
        [waits] = wait_quantiles(checked_hazard(model, self._history.until(step), event), np.array([within]))
        earliest, median, latest, horizon, first = (
            data.timeline.label(step + wait - 1) for wait in (*waits, within, 1)
        )
        query = Query(data.entities[start], data.relations[relation_id], data.entities[event[0, 2]], first)
        cautions = self._cautions.warn(event[0, [0, 2]], step, 3)
        return TimeForecast(query, median, earliest, latest, INTERVAL, horizon, cautions)

    def watch(
        self,
        queries: Any,
        relation: str | None = None,
        time: Time | None = None,
        top: int = 10,
        paths: int | None = None,
        **options: Any,
    ) -> Iterator[Forecast]:
        """`predict`, or with `paths` `explain`, for each row of a table. All rows are checked first.

        `relation` and `time` fill in what a row leaves open. `options` are those of `load_dataset`.
        """
        data, checked = self.dataset, []
        for row in read_watchlist(queries, TableOptions.of(options), data):
            asked = Asked(
                row.subject, row.relation or relation, row.object, time if row.time is None else row.time
            )
            try:
                checked.append((asked.ids(data, pairs=not paths), asked.for_relation))
            except UserError as error:
                raise UserError(f"{row.place}: {error}") from None
        return (self._forecast(query, for_relation, top, paths) for query, for_relation in checked)

    def with_events(self, events: Any, **options: Any) -> "Predictor":
        """A predictor that also knows `events`, a table as `load_dataset` takes one. Nothing is trained."""
        data = with_newer_events(self.dataset, events, TableOptions.of(options))
        names = Names(data.entities, data.relations, data.timeline)
        return Predictor(
            data, {first: with_names(model, names) for first, model in self._models.items()}, self.task
        )

    def _model_at(self, step: int) -> Forecaster:
        return self._models[max(first for first in self._models if first <= step)]

    @cached_property
    def _history(self) -> History:
        return self._view(self.dataset.facts)

    def _view(self, facts: Ints) -> History:
        return History.of(facts, self.dataset.num_entities, self.dataset.num_relations)

    @cached_property
    def _cautions(self) -> Cautions:
        return Cautions(self.dataset, self._history)

    def _interpolator(self, facts: Ints) -> Scorer:
        model, data = self._model_at(0), self.dataset
        scorer = interpolating(model, Surroundings.of(facts, data.num_entities, data.num_relations))
        return lambda history, queries: model.calibrated(scorer(history, queries))

    @cached_property
    def _own_scorer(self) -> Scorer | None:
        return self._interpolator(self.dataset.facts) if self.task == "interpolation" else None

    def _forecast(
        self, query: Ints, for_relation: bool, top: int, paths: int | None, scorer: Scorer | None = None
    ) -> Forecast:
        history, model = self._history, self._model_at(query[2])
        check_task(type(model), "relation" if for_relation else "entity")
        forecast = (
            ask_relation(model, history, query, top)
            if for_relation
            else ask(model, history, query, top, paths, scorer or self._own_scorer)
        )
        step = max(int(query[2]), self.dataset.num_steps * (self.task == "interpolation"))
        latest = self._cautions.latest_step(step)
        known_until = self.dataset.timeline.label(latest) if latest >= 0 else None
        cautions = self._cautions.warn(query[: 1 + for_relation], step, 4)
        return replace(forecast, known_until=known_until, cautions=cautions)

    def _like(self, support: Sequence[Any], asked: Asked, top: int) -> Forecast:
        """The forecast of a relation that is known only by its `support`. Any name for it is just a label."""
        check_task(type(self._model_at(0)), "one-shot")
        query, (first, second, seen) = asked.with_support(self.dataset, support)
        example = np.array([[second, first, seen] if asked.subject is None else [first, second, seen]])
        model, names = self._model_at(query[2]), self.dataset.entities

        def scorer(history: History, queries: Ints) -> Floats:
            return model.calibrated(model.checked_extra("score_like", history, queries[:, [0, 2]], example))

        forecast = self._forecast(query, False, top, None, scorer)
        label = f"as {names[first]} to {names[second]}" if asked.relation is None else asked.relation
        return replace(forecast, query=replace(forecast.query, relation=label))
