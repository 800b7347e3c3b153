"""Questions about a window of time, from names and dates to an `Outlook` or its backtest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.progress import report
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.graph.splits import check_forecastable, without_strays
from tkgrl.evaluation.report import data_cautions
from tkgrl.evaluation.tasks.base import task_named
from tkgrl.forecasts.evidence import Answer
from tkgrl.forecasts.explaining import Naming, evidence_of
from tkgrl.forecasts.track_records import TrackRecords
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.outlooks.backtest import backtest, verdict, window_starts
from tkgrl.outlooks.fitting import cached
from tkgrl.outlooks.occurrences import Occurrences
from tkgrl.outlooks.origin import Chances, ForecastOrigin
from tkgrl.outlooks.outlook import Event, Outlook
from tkgrl.outlooks.rates import at_window
from tkgrl.outlooks.search import EventFilter, LikeliestEvents, likeliest
from tkgrl.outlooks.windows import window_steps
from tkgrl.reports.text import chance_text

_UNLIKELY = 0.02
_RISING_AMONG = 2_000  # The likeliest events.


@dataclass(frozen=True)
class Window:
    """The window of `within` steps from `start`. That is after the `origin` only past the data's end."""

    origin: ForecastOrigin
    data: Dataset
    known: Occurrences
    records: TrackRecords
    start: int
    within: int
    cautions: tuple[str, ...]

    def likeliest(self, wanted: EventFilter, top: int, paths: int | None) -> Outlook:
        likely = likeliest(self.origin, self.within, top, wanted)
        cautions = []
        if likely.missed and (not len(likely.chance) or likely.missed > max(likely.chance[-1], 1e-3)):
            cautions.append(
                f"The search was cut short, so events of up to {chance_text(likely.missed)} may be missing. "
                "Ask for fewer, or name a subject, relation or object."
            )
        if wanted == EventFilter() and likely.chance.max(initial=0) < _UNLIKELY:
            cautions.append(
                "No event is at all likely. The window may be too short, or most events may be of names that "
                "had never appeared. The backtest tells which."
            )
        return self._named(likely, np.arange(len(likely.chance)), paths, cautions)

    def rising(self, wanted: EventFilter, top: int, paths: int | None) -> Outlook:
        """The events that have happened before, and whose chance is furthest above their base rate."""
        likely = likeliest(self.origin, self.within, max(top, _RISING_AMONG), wanted)
        rise = likely.chance - self.known.base_rates(likely.triples, self.origin.step, self.within)
        rise[self.known.last_step(likely.triples, self.origin.step) < 0] = 0
        return self._named(likely, np.argsort(-rise, kind="stable")[: min(top, (rise > 0).sum())], paths, [])

    def _named(self, likely: LikeliestEvents, rows: Ints, paths: int | None, cautions: list[str]) -> Outlook:
        data, origin, triples = self.data, self.origin, likely.triples[rows]
        label = data.timeline.label
        estimates = likely.estimates.take(rows)
        columns = (
            triples,
            likely.chance[rows],
            at_window(estimates.expected, origin.chances.edges, self.within),
            self.known.base_rates(triples, origin.step, self.within),
            self.known.last_step(triples, origin.step),
        )
        events = []
        for (s, r, o), chance, expected, base, last in zip(*(part.tolist() for part in columns), strict=True):
            names = data.entities[s], data.relations[r], data.entities[o]
            event = Event(*names, chance, expected, base, last < 0, None if last < 0 else label(last))
            events.append(event if paths is None else self._explained(event, s, r, o, paths))
        latest = int(origin.traces.history.present(np.array([origin.step]))[0]) - 1
        window = label(self.start), label(self.start + self.within - 1), self.within
        words = data.timeline.duration(self.within), data.timeline.step_name
        return Outlook(*window, *words, label(latest), (*self.cautions, *cautions), events)

    @torch.no_grad()
    def _explained(self, event: Event, subject: int, relation: int, object_: int, paths: int) -> Event:
        """`event` with the paths from its subject, among which `expected` is shared out."""
        model, step = self.origin.model, self.origin.step
        scores = np.zeros(model.num_entities)
        query = np.array([subject, relation, step])
        scores[object_] = np.log(event.expected) if event.expected else -np.inf
        history = self.origin.traces.history.until(step)
        [evidence] = evidence_of(model, history, query, np.array([object_]), scores, paths)
        record = partial(self.records.of, relation=relation, now=step)
        naming = Naming(model.names, history, self.data.kept, track_record=record)
        answer = naming.explained(Answer(event.object, event.expected), *evidence)
        return replace(event, paths=answer.paths, remainder=answer.remainder)


def event_filter(
    data: Dataset, subject: str | None, relation: str | None, object_: str | None, new_only: bool
) -> EventFilter:
    """The filter, in ids, for events that have these names."""
    return EventFilter(
        None if subject is None else data.entities.find(str(subject), "subject"),
        None if relation is None else data.relations.find(str(relation)),
        None if object_ is None else data.entities.find(str(object_), "object"),
        bool(new_only),
    )


def window_length(within: int | str | None, data: Dataset, task: str) -> tuple[int, list[str]]:
    """Its steps, and any cautions. Refused if a run on `data` for `task` can give no outlook."""
    if task_named(task).has_own_splits:
        raise UserError(f"A run for the {task} task gives no chances. Train again with --task entity.")
    check_dated(data, "An outlook")
    check_forecastable(data)
    if within is None:
        return max((int(np.ptp(data.valid[:, STEP])) + 1) // 4, 1), []
    return window_steps(within, data.timeline)


def chances_fitted_on(step: int, data: Dataset) -> list[str]:
    """A caution if chances that were fitted on `data` have seen the events of `step`."""
    if step >= data.test[0, STEP]:
        return []
    return [
        f"The chances were fitted on the events before {data.timeline.label(data.test[0, STEP])}, "
        "which include this window's. They may look better than a real forecast would."
    ]


def backtest_result(
    agent: str, model: Forecaster, fit_chances: Callable[[], Chances], data: Dataset, split: str, within: int
) -> dict[str, Any]:
    """What `backtest_outlook` returns. The chances are fitted only if the user's cache lacks the result."""
    facts = without_strays(data, split)
    length = data.timeline.duration(within)
    if not window_starts(facts, within):
        period = data.timeline.duration(int(np.ptp(facts[:, STEP])) + 1)
        raise UserError(f"The {split} period of {data.name} is only {period}. Give a shorter window.")

    def measure() -> tuple[dict[str, Any], dict[str, Any]]:
        chances = fit_chances()
        report(f"Backtesting windows of {length}. This is done once for each length.")
        return {}, backtest(chances, model, data, split, within)

    metrics = dict(cached(model, data, f"{split}-{within}", measure)[1])
    protocol = {"task": "outlook", "within": within, "length": length}
    protocol |= {"dataset": data.name, "fingerprint": data.fingerprint, "synthetic": data.synthetic}
    result = {split: metrics, "verdict": verdict(metrics), "agent": agent, "protocol": protocol}
    return result | data_cautions(data)
