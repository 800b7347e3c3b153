"""The chances of any events as seen from a forecast origin, and the dates that follow from them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.data.columns import (
    OBJECT,
    RELATION,
    STEP,
    SUBJECT,
    SUBJECT_RELATION,
    TRIPLE,
)
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.history import History
from tkgrl.evaluation.ranks import scored_batches
from tkgrl.interfaces.abilities import Hazard
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.outlooks.calibration import PARTNERS, REPEAT, STRANGERS, Calibration, Estimates
from tkgrl.outlooks.rates import Rates, at_window

# `expected` is the mean of the estimates from both ends, but no more than this times the smaller.
# So one end alone bounds it, which is what lets a search stop.
CAP = 2.0


class Chances(nn.Module):
    """All that is fitted to turn one forecaster's distributions on `data` into chances."""

    def __init__(self, data: Dataset) -> None:
        super().__init__()
        self.rates = Rates(data)
        self.edges = self.rates.edges
        self.calibration = Calibration(self.edges)


def reversed_triples(triples: Ints, relations: int) -> Ints:
    """Each read from its other end."""
    return np.column_stack(
        [triples[:, OBJECT], (triples[:, RELATION] + relations) % (2 * relations), triples[:, SUBJECT]]
    )


def combined(first: Floats, second: Floats) -> Floats:
    """`expected`, from the estimates of both ends."""
    return np.minimum((first + second) / 2, CAP * np.minimum(first, second))


@dataclass(frozen=True)
class ForecastOrigin:
    """Chances from the step `step` on, given only the facts before it. Triples may be inverses."""

    chances: Chances
    model: Forecaster
    traces: Traces
    step: int

    def answers(self, queries: Ints) -> Any:
        """Slices of `queries` [Q, 2], each with the forecaster's log-probabilities [rows, entities]."""
        timed = np.column_stack([queries, np.full(len(queries), self.step)])
        return scored_batches(self.model.log_probabilities, self.traces.history, timed)

    def probabilities(self, triples: Ints) -> Floats:
        """P(object | subject, relation) for each triple."""
        shares = np.zeros(len(triples))
        if len(triples):
            queries, rows = unique_rows(triples[:, SUBJECT_RELATION])
            for batch, scores in self.answers(queries):
                in_batch = np.flatnonzero((rows >= batch.start) & (rows < batch.stop))
                shares[in_batch] = np.exp(scores[rows[in_batch] - batch.start, triples[in_batch, OBJECT]])
        return shares

    def rates(self, triples: Ints) -> Floats:
        """[n, edges]: the number of answers that each triple's subject and relation should have."""
        if not len(triples):
            return np.zeros((0, len(self.chances.edges)))
        queries, rows = unique_rows(triples[:, SUBJECT_RELATION])
        return self.chances.rates.expected_answers(self.traces, queries, self.step)[rows]

    def reversed(self, triples: Ints) -> Ints:
        return reversed_triples(triples, self.model.num_relations)

    def own_past(self, triples: Ints) -> tuple[Floats, Ints]:
        """Each triple's hazard of returning [n, edges], and its kind."""
        traces, inverse = self.traces, triples[:, 1:2] >= self.model.num_relations
        stated = np.where(inverse, self.reversed(triples), triples)
        probes = traces.probes(
            stated[:, SUBJECT], stated[:, RELATION], stated[:, OBJECT], np.full(len(stated), self.step)
        )
        repeat, met = (traces.find(key, probes).entries > 0 for key in ("s q e", "s e"))
        returning = np.zeros((len(triples), len(self.chances.edges)))
        returning[repeat] = self.chances.rates.return_hazard(traces, stated[repeat], self.step)
        return returning, np.select([repeat, met], [REPEAT, PARTNERS], STRANGERS)

    def estimates(self, triples: Ints) -> Estimates:
        ends = (
            self.rates(direction) * self.probabilities(direction)[:, None]
            for direction in (triples, self.reversed(triples))
        )
        return Estimates(combined(*ends), *self.own_past(triples))

    def chance(self, estimates: Estimates, within: int) -> Floats:
        """That each event happens at least once in `within` steps."""
        return -np.expm1(-at_window(self.chances.calibration.hazard(estimates), self.chances.edges, within))


@dataclass(frozen=True)
class ChanceTimes:
    """Gives hazards for a forecaster that has none of its own."""

    chances: Chances
    model: Forecaster

    def hazard(self, history: History, events: Ints) -> Hazard:
        """That of `events` [Q, 4], which share one step: the first at which each could happen."""
        traces = self.chances.rates.traces(history, self.model.names)
        return timing(
            self.chances,
            ForecastOrigin(self.chances, self.model, traces, int(events[0, STEP])).estimates(
                events[:, TRIPLE]
            ),
        )


def timing(chances: Chances, estimates: Estimates) -> Hazard:
    """The hazard before calibration. That is fitted to likely events, and mistimes unlikely ones."""
    return partial(at_window, Calibration(chances.edges).hazard(estimates), chances.edges)
