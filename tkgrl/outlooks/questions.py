"""Questions about a window of time, from names and dates to an `Outlook` or its backtest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Floats, Ints, unique_rows
from tkgrl._utils.errors import UserError, choose
from tkgrl._utils.progress import report
from tkgrl.data.columns import ENDS, OBJECT, RELATION, STEP, SUBJECT, TRIPLE
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.graph.splits import check_forecastable, without_strays
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.evaluation.report import data_cautions
from tkgrl.evaluation.tasks.base import task_named
from tkgrl.forecasts.evidence import Answer, Fact
from tkgrl.forecasts.explaining import Naming, evidence_of
from tkgrl.forecasts.track_records import TrackRecords
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.outlooks.backtest import backtest, verdict, window_starts
from tkgrl.outlooks.fitting import cached
from tkgrl.outlooks.occurrences import BASE_WINDOWS, Occurrences
from tkgrl.outlooks.origin import Chances, ForecastOrigin
from tkgrl.outlooks.outlook import Changes, Event, Outlook
from tkgrl.outlooks.rates import at_window
from tkgrl.outlooks.search import EventFilter, LikeliestEvents, likeliest_of_any
from tkgrl.outlooks.windows import WindowLength
from tkgrl.reports.text import chance_text

Named = str | Sequence[str] | None  # One name, any of several, or any at all.

_MOST_FILTERS = 200
EACH = ("subject", "relation", "object")
_UNLIKELY, _NEGLIGIBLE = 0.02, 1e-3
_USUAL = 0.25  # The base rate from which an event can go quiet.
_CHANGED_AMONG, _LEAST_CHANGE, _NEW_ROWS = 300, 0.02, 3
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

    def likeliest(self, wanted: list[EventFilter], top: int, paths: int | None) -> Outlook:
        likely = likeliest_of_any(self.origin, self.within, top, wanted)
        rows, cautions, each = np.arange(len(likely.chance)), [], wanted[0].each
        if likely.missed > _NEGLIGIBLE or (likely.missed and not len(rows)):
            cautions.append(
                f"The search was cut short, so events of up to {chance_text(likely.missed)} may be missing. "
                "Ask for fewer, or name a subject, relation or object."
            )
        if each is not None:  # The list with the likeliest event comes first.
            _, firsts, lists = np.unique(likely.triples[:, each], return_index=True, return_inverse=True)
            rows = np.argsort(firsts[lists], kind="stable")
        if wanted == [EventFilter()] and likely.chance.max(initial=0) < _UNLIKELY:
            cautions.append(
                "No event is at all likely. The window may be too short, or most events may be of names that "
                "had never appeared. The backtest tells which."
            )
        outlook = self._named(likely, rows, paths, cautions)
        return outlook if each is None else replace(outlook, each=EACH[each])

    def falling(self, wanted: list[EventFilter], top: int, paths: int | None) -> Outlook:
        """The events whose chance is furthest below their base rate, and at most half of it."""
        step = self.origin.step
        lately = self.known.between(step - BASE_WINDOWS * self.within, step)
        counts = np.bincount(self.known.numbers[lately], minlength=len(self.known.triples))
        counts *= _let_through(self.known.triples, wanted)
        usual = self._exactly(
            self.known.triples[
                np.argsort(-counts, kind="stable")[: min(_RISING_AMONG, np.count_nonzero(counts))]
            ]
        )
        base = self.known.base_rates(usual.triples, step, self.within)
        fall = (base - usual.chance) * (2 * usual.chance <= base) * (base >= _USUAL)
        return self._named(usual, np.argsort(-fall, kind="stable")[: min(top, (fall > 0).sum())], paths, [])

    def changes(self, then: "Window", wanted: list[EventFilter], top: int) -> Changes:
        """Against the window `then`, among the likeliest events of either."""
        ours, theirs = (
            likeliest_of_any(each.origin, each.within, max(top, _CHANGED_AMONG), wanted)
            for each in (self, then)
        )
        triples = unique_rows(np.vstack([ours.triples, theirs.triples]))[0]
        now, before = self._exactly(triples), then._exactly(triples).chance
        change, codes = now.chance - before, self.known.codes
        is_new = np.isin(codes(triples), codes(ours.triples[:top])) & ~np.isin(
            codes(triples), codes(theirs.triples[:top])
        )

        def listed(size: Floats) -> list[Event]:
            rows = np.argsort(-size, kind="stable")[: min(top, (size > 0).sum())]
            events = self._named(now, rows, None, []).events
            return [
                replace(event, before=float(before[row]), new_rows=self._rows_since(triples[row], then.start))
                for event, row in zip(events, rows, strict=True)
            ]

        moved = np.abs(change) >= _LEAST_CHANGE
        return Changes(
            self.data.timeline.label(then.start),
            listed(change * moved),
            listed(-change * moved),
            listed(now.chance * is_new),
        )

    def _exactly(self, triples: Ints) -> LikeliestEvents:
        estimates = self.origin.estimates(triples)
        return LikeliestEvents(triples, self.origin.chance(estimates, self.within), estimates, 0.0)

    def _rows_since(self, triple: Ints, since: int) -> list[Fact]:
        """The latest few facts between the two ends of `triple` from the step `since` on: its own first."""
        data, facts = self.data, self.known.facts[self.known.between(since, self.origin.step)][::-1]
        facts = facts[(np.sort(facts[:, ENDS], axis=1) == np.sort(triple[ENDS])).all(axis=1)]
        facts = facts[np.argsort((facts[:, TRIPLE] != triple).any(axis=1), kind="stable")[:_NEW_ROWS]]
        return [
            Fact(data.entities[s], data.relations[r], data.entities[o], data.timeline.label(t))
            for s, r, o, t in facts.tolist()
        ]

    def rising(self, wanted: list[EventFilter], top: int, paths: int | None) -> Outlook:
        """The events that have happened before, and whose chance is furthest above their base rate."""
        likely = likeliest_of_any(self.origin, self.within, max(top, _RISING_AMONG), wanted)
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


def _let_through(triples: Ints, filters: list[EventFilter]) -> Bools:
    """Of `triples` that have happened, those that one of `filters` wants."""
    is_wanted = np.full(len(triples), not filters[0].new_only)
    for column in (SUBJECT, RELATION, OBJECT):
        if filters[0][column] is not None:
            is_wanted &= np.isin(triples[:, column], np.array([each[column] for each in filters]))
    return is_wanted


def event_filters(
    data: Dataset, subjects: Named, relations: Named, objects: Named, new_only: bool, each: str | None
) -> list[EventFilter]:
    """The filters, in ids, that together let through the events with any of these names in each part."""

    def ids(names: Named, vocabulary: Vocabulary, side: str | None) -> list[int] | list[None]:
        if names is None:
            return [None]
        if not (several := names if isinstance(names, list | tuple) else [names]):
            raise UserError("A list of names is empty. Give at least one, or None for any.")
        return list(dict.fromkeys(vocabulary.find(str(name), side) for name in several))

    parts = (
        ids(subjects, data.entities, "subject"),
        ids(relations, data.relations, None),
        ids(objects, data.entities, "object"),
    )
    if each is not None:
        choose("part", each, EACH)
    column = None if each is None else EACH.index(each)
    if (count := math.prod(map(len, parts))) > _MOST_FILTERS:
        raise UserError(f"Those names make {count:,} combinations; the limit is {_MOST_FILTERS}. Give fewer.")
    return [
        EventFilter(subject, relation, object_, bool(new_only), column)
        for subject, relation, object_ in product(*parts)
    ]


def window_length(within: int | str | None, data: Dataset, task: str) -> tuple[WindowLength, list[str]]:
    """That, and any cautions. Refused if a run on `data` for `task` can give no outlook."""
    if task_named(task).has_own_splits:
        raise UserError(f"A run for the {task} task gives no chances. Train again with --task entity.")
    check_dated(data, "An outlook")
    check_forecastable(data)
    if within is None:
        within = max((int(np.ptp(data.valid[:, STEP])) + 1) // 4, 1)
    return WindowLength.of(within, data.timeline)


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
