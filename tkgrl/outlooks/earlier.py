"""What the busiest events were given at a table's earlier origins, and what became of them.

Those origins are where the table's age has grown by a fixed factor. So no later row moves one, nor does the
length of the window that is asked for.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tkgrl._utils.arrays import Bools, Floats, Ints, unique_rows
from tkgrl._utils.locks import Lock
from tkgrl._utils.progress import bar
from tkgrl.data.columns import RELATION, STEP, SUBJECT, SUBJECT_RELATION
from tkgrl.data.graph.history import History
from tkgrl.outlooks.calibration import REPEAT, Calibration, Estimates, Outcomes
from tkgrl.outlooks.edges import edges_for
from tkgrl.outlooks.occurrences import Occurrences
from tkgrl.outlooks.origin import SURE, Answering, ForecastOrigin
from tkgrl.outlooks.pasts import Pasts

_GROWTH = 1.02
_CALIBRATING = 13  # Origins. Their weight falls on a line to nothing, so none leaves with a jolt.
_FIRST_ROWS = 10  # The age is counted from the step of this row, in case earlier ones are strays.
_LONGEST_PAUSES = 2  # A table that is silent for over so many times its longest pause has ended.
_QUERIES = 150  # From each end.
_EVENTS = 1500  # Repeats, and as many first-time events.
_HALF_LIVES = 0.02, 0.2  # Of the age, for what is busy.


class Sample(NamedTuple):
    """Some `triples` that the rows before an origin choose, with their probability from each end."""

    triples: Ints
    probabilities: tuple[Floats, Floats]


class Chances:
    """The chances that one forecaster gives from any origin in `history`, each from the rows before it."""

    def __init__(self, history: History, step_minutes: float | None, answering: Answering) -> None:
        self.pasts, self._answering = Pasts(history, step_minutes), answering
        self._lock = Lock()
        self._samples: dict[int, Sample] = {}
        # By origin and number of edges. Those for more edges round differently, so they cannot stand in.
        self._estimates: dict[tuple[int, int], Estimates] = {}

    def origin(self, step: int, within: int) -> ForecastOrigin:
        """For windows of up to `within` steps. Some row must be earlier than `step`."""
        origin = self.uncalibrated(step, within)
        return replace(origin, calibration=self.calibration(step, origin.edges))

    def uncalibrated(self, step: int, within: int) -> ForecastOrigin:
        edges = edges_for(within, self.pasts.step_minutes)
        return ForecastOrigin(self.pasts, self._answering, step, edges, Calibration.unfitted(len(edges)))

    def calibration(self, step: int, edges: Ints) -> Calibration:
        step = self._end_of_record(step)
        born, origins, earlier = self._born(step), self.earlier_origins(step), []
        growths = np.log(max(step - born, 1) / (origins - born)) / math.log(_GROWTH)
        recent = growths < _CALIBRATING
        with bar("calibrating", int(recent.sum()), " origins") as shown:
            for origin, growth in zip(origins[recent].tolist(), growths[recent], strict=True):
                triples, estimates = self.sampled(origin, edges)
                has_ended = origin + edges <= step
                happened = (self.pasts.known.next_step(triples, origin)[:, None] < origin + edges) & has_ended
                kinds = range(REPEAT + 1)
                earlier.append(
                    Outcomes(
                        [estimates.terms(kind) for kind in kinds],
                        [happened[estimates.kind == kind] for kind in kinds],
                        has_ended * (1 - growth / _CALIBRATING),
                    )
                )
                shown.update()
        return Calibration.fitted(earlier, len(edges))

    def earlier_origins(self, step: int) -> Ints:
        """All that are before `step`, oldest first."""
        born = self._born(step)
        ages = _GROWTH ** np.arange(math.log(max(step - born, 1), _GROWTH) + 1)
        origins = born + np.unique(ages.round()).astype(np.int64)
        return origins[origins < step]

    def sampled(self, step: int, edges: Ints) -> tuple[Ints, Estimates]:
        """The events that stand for one of the earlier origins."""
        with self._lock:
            if (step, len(edges)) not in self._estimates:
                origin = self.uncalibrated(step, int(edges[-1]))
                if step not in self._samples:
                    self._samples[step] = _busiest_events(origin, step - self._born(step))
                self._estimates[step, len(edges)] = origin.estimates(*self._samples[step])
            return self._samples[step].triples, self._estimates[step, len(edges)]

    def _end_of_record(self, step: int) -> int:
        """`step`, if the table has paused for about as long before, as it does between seasons.

        Otherwise it is the step after the last row, since a table that has ended is not a world gone quiet.
        """
        steps = self.pasts.known.steps
        earlier = steps[: np.searchsorted(steps, step)]
        is_usual = step - earlier[-1] <= _LONGEST_PAUSES * np.diff(earlier).max(initial=0)
        return step if is_usual else int(earlier[-1]) + 1

    def _born(self, step: int) -> int:
        """The step from which the table's age is counted, or `step` if that has yet to come."""
        steps = self.pasts.row_steps
        return step if len(steps) < _FIRST_ROWS else min(int(steps[_FIRST_ROWS - 1]), step)


def _busiest_events(origin: ForecastOrigin, age: int) -> Sample:
    """The ends of the busiest triples are asked. That also gives every other event between those.

    Any first-time event that one of those ends is sure of is added, since its other end is seldom busy too.
    """
    known = origin.pasts.known
    busy = _activity(known, origin.step, age)
    triples, busy = known.triples[busy > 0], busy[busy > 0]
    ends = []
    for directed in (triples, origin.reversed(triples)):
        queries, rows = unique_rows(directed[:, SUBJECT_RELATION])
        busiest, in_all = np.zeros(len(queries)), np.bincount(rows, busy).astype(float)
        np.maximum.at(busiest, rows, busy)
        is_asked = _among_largest(busiest + 0.01 * in_all, _QUERIES)
        ends.append((queries[is_asked], in_all[is_asked]))
    (forward, of_forward), (backward, of_backward) = ends
    rows, columns = np.nonzero(forward[:, [RELATION]] == backward[:, RELATION] - origin.pasts.relations)
    events = np.column_stack([forward[rows], backward[columns, SUBJECT]])
    first, sure_objects = origin.probabilities_and_sure_answers(events)
    second, sure_subjects = origin.probabilities_and_sure_answers(origin.reversed(events))
    promise = first * of_forward[rows] * second * of_backward[columns]
    is_repeat, is_kept = known.last_step(events, origin.step) >= 0, np.zeros(len(events), dtype=bool)
    for group in (is_repeat, ~is_repeat & (promise > 0)):
        is_kept[group] = _among_largest(promise[group], _EVENTS)
    sure = np.vstack([sure_objects, origin.reversed(sure_subjects)])
    return _with_first_times(Sample(events[is_kept], (first[is_kept], second[is_kept])), sure, origin)


def _with_first_times(sample: Sample, triples: Ints, origin: ForecastOrigin) -> Sample:
    """`sample`, and any further `triples` that have never happened and that both ends are sure of."""
    triples = triples[origin.pasts.known.last_step(triples, origin.step) < 0]
    new = set(map(tuple, triples.tolist())) - set(map(tuple, sample.triples.tolist()))
    added = np.array(sorted(new), dtype=np.int64).reshape(-1, 3)
    shares = origin.probabilities(added), origin.probabilities(origin.reversed(added))
    is_sure = np.minimum(*shares) > SURE
    first, second = (
        np.append(old, own[is_sure]) for old, own in zip(sample.probabilities, shares, strict=True)
    )
    return Sample(np.vstack([sample.triples, added[is_sure]]), (first, second))


def _activity(known: Occurrences, step: int, age: int) -> Floats:
    """Of each triple: its decayed count under a short half-life and a long one."""
    past = known.between(0, step)
    ages = (known.facts[past.stop - 1, STEP] - known.facts[past, STEP]) / age
    weights = sum(0.5 ** np.minimum(ages / life, 200) / math.sqrt(life) for life in _HALF_LIVES)
    return np.bincount(known.numbers[past], weights, len(known.triples)).astype(float)


def _among_largest(sizes: Floats, count: int) -> Bools:
    """At most `count`. Those that tie at the limit are all left out, since no id may choose among them."""
    if len(sizes) <= count:
        return np.ones(len(sizes), dtype=bool)
    return sizes > np.partition(sizes, -count - 1)[-count - 1] * (1 + 1e-9)
