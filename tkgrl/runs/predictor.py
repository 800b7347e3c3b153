"""Forecasting by names and dates, from a run's facts and any newer ones."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tkgrl.arrays import Ints
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.newer import with_newer_events
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.watchlist import read_watchlist
from tkgrl.data.timeline import Time
from tkgrl.errors import DataWarning, UserError, quoted
from tkgrl.evidence.asking import ask, ask_relation
from tkgrl.evidence.forecast import Forecast
from tkgrl.forecaster import Forecaster, Names
from tkgrl.graph.history import History
from tkgrl.growth import with_names

_USUAL_GAPS, _LEAST_STALE_STEPS = 0.95, 3


class Predictor:
    """`models` holds, for each first step, the model that answers from then on: one that never saw it."""

    def __init__(self, dataset: Dataset, models: dict[int, Forecaster]) -> None:
        self.dataset, self._models = dataset, models

    def predict(
        self,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        time: Time | None = None,
        top: int = 10,
    ) -> Forecast:
        """The likeliest objects of `subject`, or subjects of `object`, from the facts before `time`.

        Given both and no `relation`, the likeliest relations.
        `time` defaults to the step after the last fact.
        """
        return self._forecast(*self._query(subject, relation, object, time, True), top, None)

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
        return self._forecast(*self._query(subject, relation, object, time, False), top, paths)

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
        data, asked = self.dataset, []
        for row in read_watchlist(queries, TableOptions.of(options), data):
            when = time if row.time is None else row.time
            try:
                asked.append(self._query(row.subject, row.relation or relation, row.object, when, not paths))
            except UserError as error:
                raise UserError(f"{row.place}: {error}") from None
        return (self._forecast(*query, top, paths) for query in asked)

    def with_events(self, events: Any, **options: Any) -> "Predictor":
        """A predictor that also knows `events`, a table as `load_dataset` takes one. Nothing is trained."""
        data = with_newer_events(self.dataset, events, TableOptions.of(options))
        names = Names(data.entities, data.relations, data.timeline)
        return Predictor(data, {first: with_names(model, names) for first, model in self._models.items()})

    def _model_at(self, step: int) -> Forecaster:
        return self._models[max(first for first in self._models if first <= step)]

    @cached_property
    def _history(self) -> History:
        return self._view(self.dataset.facts)

    def _view(self, facts: Ints) -> History:
        return History.of(facts, self.dataset.num_entities, self.dataset.num_relations)

    @cached_property
    def _usual_gap(self) -> float:
        gaps = np.diff(np.unique(self.dataset.facts[:, 3])).astype(float)
        return max(float(np.quantile(gaps, _USUAL_GAPS)), _LEAST_STALE_STEPS)

    def _forecast(self, query: Ints, for_relation: bool, top: int, paths: int | None) -> Forecast:
        data, history, step = self.dataset, self._history, int(query[2])
        model = self._model_at(step)
        forecast = (
            ask_relation(model, history, query, top)
            if for_relation
            else ask(model, history, query, top, paths)
        )
        cautions = [
            f"{quoted(data.entities[entity])} has no facts before {forecast.query.time}, so this is a guess."
            for entity in query[: 1 + for_relation]
            if not history.degree(np.array([entity]), step)[0]
        ]
        latest = int(history.present(query[2:])[0]) - 1
        if latest >= 0 and step - latest > self._usual_gap:
            cautions.append(
                f"The history is {data.timeline.duration(step - latest)} old by {forecast.query.time}: "
                f"its latest event is of {data.timeline.label(latest)}."
                + " Add newer ones with --events."
                * (step >= data.num_steps)
            )
        for caution in cautions:
            warnings.warn(caution, DataWarning, stacklevel=3)
        known_until = data.timeline.label(latest) if latest >= 0 else None
        return replace(forecast, known_until=known_until, cautions=tuple(cautions))

    def _query(
        self, subject: str | None, relation: str | None, object: str | None, time: Time | None, pairs: bool
    ) -> tuple[Ints, bool]:
        """The query as ids, and whether it asks for the relation, which `pairs` allows."""
        data = self.dataset
        step = data.num_steps if time is None else data.timeline.step(time)
        if pairs and relation is None and subject is not None and object is not None:
            return np.array([data.entities.find(subject), data.entities.find(object), step]), True
        if (subject is None) == (object is None) or relation is None:
            raise UserError(
                "Give a relation, and either a subject or an object: the other side is forecast. "
                "To forecast the relation, give predict a subject and an object alone."
            )
        relation_id = data.relations.find(relation) + (subject is None) * data.num_relations
        return np.array(
            [data.entities.find(str(object if subject is None else subject)), relation_id, step]
        ), False
