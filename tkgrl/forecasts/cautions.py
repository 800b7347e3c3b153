"""Reasons to distrust a forecast."""

import warnings

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import DataWarning, quoted, spelled
from tkgrl.data.columns import RELATION, STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.history import History
from tkgrl.outlooks.looking_back import thin_step

_USUAL_GAPS, _LEAST_STALE_STEPS = 0.95, 3
_LONG_SHARE = 0.1  # Of the history.


class Cautions:
    """Finds reasons to distrust forecasts from `data`. `history` is a view of all of its facts."""

    def __init__(self, data: Dataset, history: History) -> None:
        self._data, self._history = data, history

    def latest_step(self, before: int) -> int:
        """The step of the latest fact that is earlier than `before`, or -1."""
        return int(self._history.present(np.array([before]))[0]) - 1

    def warn(self, entities: Ints, step: int, stacklevel: int) -> tuple[str, ...]:
        """Warn of, and return, what `about` finds."""
        cautions = self.about(entities, step)
        for caution in cautions:
            warnings.warn(caution, DataWarning, stacklevel=stacklevel)
        return tuple(cautions)

    def thin_last_step(self, step: int) -> str | None:
        """In words, if the latest step before `step` has far fewer events than any step just before it."""
        latest = self.latest_step(step)
        if (counts := thin_step(self._history.facts()[:, STEP], latest + 1)) is None:
            return None
        return (
            f"The last step, {self._data.timeline.label(latest)}, has {counts[0]:,} event(s), where those "
            "before "
            f"it have at least {counts[1]:,}."
        )

    def about_last_step(self, step: int) -> list[str]:
        """A caution if the last step looks incomplete."""
        thin = self.thin_last_step(step)
        return [f"{thin} It may be incomplete, so it is not read as a fall."] if thin else []

    def about_habit(self, entity: int, relation: int | None, step: int) -> list[str]:
        """Whether `entity` has long been silent, or never or not lately had `relation`, before `step`."""
        data, history = self._data, self._history.until(step)
        edges, _ = history.edges_into(entity)
        name = quoted(data.entities[entity])
        label = data.timeline.label
        if not len(edges):
            return []
        cautions = []
        if self._has_stopped(edges[:, STEP], step):
            cautions.append(f"{name} has been silent since {label(edges[0, STEP])}.")
        if relation is None:
            return cautions
        inverse, stated = divmod(relation, data.num_relations)
        role = f"the {'object' if inverse else 'subject'} of {quoted(data.relations[stated])}"
        steps = history.past_answers(np.array([entity]), np.array([relation])).step
        if not len(steps):
            return [*cautions, f"{name} has never been {role}. These are the answers only if it were."]
        if not cautions and self._has_stopped(steps, step):
            cautions.append(f"{name} has not been {role} since {label(steps[0])}.")
        return cautions

    def about_relation(self, relation: int | None) -> list[str]:
        """Whether the model was never trained to answer `relation`."""
        data = self._data
        if relation is None:
            return []
        stated = relation % data.num_relations
        is_left_out = bool(data.asked_relations) and stated not in data.asked_relations
        if not is_left_out and stated in data.background[:, RELATION]:
            is_left_out = stated not in data.facts[:, RELATION]
        name = quoted(data.relations[stated])
        return [f"The model was not trained to forecast {name}, so this is a guess."] if is_left_out else []

    def _has_stopped(self, steps: Ints, before: int) -> bool:
        """Whether the silence after `steps`, latest first, is long both for them and for the data."""
        latest = self.latest_step(before)
        usual = max(2 * -np.diff(steps).min(initial=0), latest * _LONG_SHARE, _LEAST_STALE_STEPS)
        return bool(latest - steps[0] > usual)

    def _usual_gap(self, before: int) -> float:
        """A long gap between the steps that have facts, among those that are earlier than `before`."""
        gaps = np.diff(self._history.until(before).steps())
        return float(np.quantile(gaps, _USUAL_GAPS)) if len(gaps) else 0.0

    def about(self, entities: Ints, step: int) -> list[str]:
        """The cautions about a forecast for `entities` at `step`."""
        data = self._data
        latest = self.latest_step(step)
        time = self._data.timeline.label(step)
        where = "in training" if data.static else f"before {time}"
        cautions = [
            f"{quoted(data.entities[entity])} has no facts {where}, so this is a guess."
            for entity in entities[~self._history.has_facts(entities, step)]
        ]
        if latest >= 0 and step - latest > _LEAST_STALE_STEPS and step - latest > self._usual_gap(step):
            remedy = (
                f" Add newer ones with {spelled('--events', 'with_events')}."
                if step >= data.forecast_step
                else ""
            )
            cautions.append(
                f"The history is {data.timeline.duration(step - latest)} old by {time}: "
                f"its latest event is of {data.timeline.label(latest)}.{remedy}"
            )
        return cautions
