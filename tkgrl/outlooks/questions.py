"""Questions about a window of time, from names and dates to an `Outlook` or its backtest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Floats, Ints, unique_rows
from tkgrl._utils.errors import UserError, choose, spelled
from tkgrl.data.columns import ENDS, OBJECT, RELATION, STEP, SUBJECT, TRIPLE
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.graph.splits import check_forecastable, without_strays
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.evaluation.report import data_cautions
from tkgrl.evaluation.tasks.base import task_named
from tkgrl.forecasts.evidence import Answer, Fact
from tkgrl.forecasts.naming import terms_of
from tkgrl.outlooks.backtest import MOST_WINDOWS, backtest, window_starts
from tkgrl.outlooks.earlier import Chances
from tkgrl.outlooks.occurrences import BASE_WINDOWS, Occurrences
from tkgrl.outlooks.origin import ForecastOrigin
from tkgrl.outlooks.outlook import Changes, Event, Outlook
from tkgrl.outlooks.search import EventFilter, LikeliestEvents, likeliest_of_any
from tkgrl.outlooks.verdicts import scorecard_verdict, verdict
from tkgrl.outlooks.windows import WindowLength
from tkgrl.reports.text import chance_text

Named = str | Sequence[str] | None  # One name, any of several, or any at all.

_MOST_FILTERS = 200
EACH = ("subject", "relation", "object")
_UNLIKELY, _NEGLIGIBLE = 0.02, 1e-3
_USUAL = 0.25  # The base rate from which an event can go quiet.
_CHANGED_AMONG, _LEAST_CHANGE, _NEW_ROWS = 300, 0.02, 3
_RISING_AMONG = 2_000  # The likeliest events.
_WINDOWS_BEFORE = 3  # The least history of a window in a backtest over all of it.
SPLITS = ("valid", "test", "all")


@dataclass(frozen=True)
class Window:
    """The window of `within` steps from its `origin`, and how such windows did by their `scorecard`.

    `explain` takes a triple and a number of paths, and gives the object as an answer from the origin.
    """

    origin: ForecastOrigin
    data: Dataset
    explain: Callable[[Ints, int], Answer]
    within: int
    cautions: tuple[str, ...]
    scorecard: dict[str, Any] | None = None

    @property
    def start(self) -> int:
        return self.origin.step

    @property
    def known(self) -> Occurrences:
        return self.origin.pasts.known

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
        columns = (
            likely.chance[rows],
            origin.expected(likely.estimates.take(rows), self.within),
            self.known.base_rates(triples, origin.step, self.within),
            self.known.last_step(triples, origin.step),
        )
        events = []
        for triple, chance, expected, base, last in zip(
            triples, *(part.tolist() for part in columns), strict=True
        ):
            names = (
                data.entities[triple[SUBJECT]],
                data.relations[triple[RELATION]],
                data.entities[triple[OBJECT]],
            )
            event = Event(*names, chance, expected, base, last < 0, None if last < 0 else label(last))
            events.append(event if paths is None else _with_paths(event, self.explain(triple, paths)))
        latest = int(self.known.steps[self.known.between(0, origin.step)][-1])
        return Outlook(
            time=label(self.start),
            until=label(self.start + self.within - 1),
            within=self.within,
            length=data.timeline.duration(self.within),
            step=data.timeline.step_name,
            known_until=label(latest),
            cautions=(*self.cautions, *cautions),
            events=events,
            verdict=scorecard_verdict(self.scorecard),
            scorecard=self.scorecard,
            terms=terms_of(data),
        )


def _with_paths(event: Event, answer: Answer) -> Event:
    """`expected` is shared out among the paths from the subject, as the answer's probability is."""
    factor = event.expected / answer.probability if answer.probability else 0.0
    paths = [replace(path, probability=factor * path.probability) for path in answer.paths or ()]
    return replace(
        event, paths=paths, remainder=max(event.expected - sum(path.probability for path in paths), 0.0)
    )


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


def narrowed_to(data: Dataset, filters: list[EventFilter]) -> dict[str, list[str]]:
    """For each part that `filters` limit, its names."""
    vocabularies = data.entities, data.relations, data.entities
    return {
        part: [names[id_] for id_ in dict.fromkeys(ids) if id_ is not None]
        for part, names, ids in zip(EACH, vocabularies, zip(*filters, strict=True), strict=False)
        if ids[0] is not None
    }


def window_length(within: int | str | None, data: Dataset, task: str) -> tuple[WindowLength, list[str]]:
    """That, and any cautions. Refused if a run on `data` for `task` can give no outlook."""
    if task_named(task).has_own_splits:
        raise UserError(f"A run for the {task} task gives no chances. Train again with --task entity.")
    check_dated(data, "An outlook")
    check_forecastable(data)
    if within is None:
        within = max((int(np.ptp(data.valid[:, STEP])) + 1) // 4, 1)
    return WindowLength.of(within, data.timeline)


def backtest_windows(
    data: Dataset, length: WindowLength, split: str, latest: int | None
) -> list[tuple[int, int]]:
    """The first step and the length of each: spread over `split`, or its `latest`. None may fit."""
    choose("split", split, SPLITS)
    if split == "all":
        start, end = int(data.train[0, STEP]) + _WINDOWS_BEFORE * length.steps, data.forecast_step
    else:
        start, end = (without_strays(data, split)[[0, -1], STEP] + [0, 1]).tolist()
    if latest is None and not length.months:
        return [(step, length.steps) for step in window_starts(start, end, length.steps)]
    if latest is not None:
        limits.check_count(spelled("--latest", "latest"), latest, 1, MOST_WINDOWS)
    bounds = length.bounds(end, np.arange(-(latest or max((end - start) // length.steps, 0) + 1), 1))
    windows = [(first, after - first) for first, after in pairwise(bounds[bounds >= start].tolist())]
    return [windows[n] for n in window_starts(0, len(windows), 1)]


def backtest_result(
    agent: str, chances: Chances, data: Dataset, length: WindowLength, split: str, latest: int | None
) -> dict[str, Any]:
    """What `backtest_outlook` returns."""
    if not (windows := backtest_windows(data, length, split, latest)):
        steps = data.facts[:, STEP] if split == "all" else without_strays(data, split)[:, STEP]
        period = "history" if split == "all" else f"{split} period"
        raise UserError(
            f"The {period} of {data.name} is only {data.timeline.duration(int(np.ptp(steps)) + 1)}. "
            "Give a shorter window."
        )
    metrics, label = backtest(chances, windows), data.timeline.label
    protocol = {"task": "outlook", "within": length.steps, "length": data.timeline.duration(length.steps)}
    protocol |= {"from": label(windows[0][0]), "until": label(sum(windows[-1]) - 1)}
    protocol |= {"dataset": data.name, "fingerprint": data.fingerprint, "synthetic": data.synthetic}
    result = {split: metrics, "verdict": verdict(metrics), "agent": agent, "protocol": protocol}
    return result | data_cautions(data)
