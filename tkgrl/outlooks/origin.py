"""The chances of any events as seen from a forecast origin, and the dates that follow from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl.data.columns import OBJECT, RELATION, SUBJECT, SUBJECT_RELATION
from tkgrl.interfaces.abilities import Hazard
from tkgrl.outlooks.calibration import REPEAT, Calibration, Estimates
from tkgrl.outlooks.edges import at_window
from tkgrl.outlooks.pasts import Pasts, Reading
from tkgrl.outlooks.rates import OwnPast, Rates, shipped_networks

# From queries [Q, 3] of one step to slices of them, each with its log-probabilities [rows, entities].
Answering = Callable[[Ints], Iterator[tuple[slice, Floats]]]

# `by_paths` is the mean of the estimates from both ends, but no more than this times the smaller.
# So one end alone bounds it, which is what lets a search stop.
CAP = 2.0
_LEAST_RISK = 1e-12  # A step.
SURE = 0.51  # The probability of an answer that is likelier than not, clear of a tie between two.


def combined(first: Floats, second: Floats) -> Floats:
    """`by_paths`, from the estimates of both ends."""
    return np.minimum((first + second) / 2, CAP * np.minimum(first, second))


@dataclass(frozen=True)
class ForecastOrigin:
    """Chances from the step `step` on, given only the facts before it, for windows up to the last of `edges`.

    Triples may be inverses.
    """

    pasts: Pasts
    answering: Answering
    step: int
    edges: Ints
    calibration: Calibration

    @cached_property
    def _rates(self) -> Rates:
        return Rates(shipped_networks(), Reading(self.pasts, self.step, self.edges))

    def answers(self, queries: Ints) -> Iterator[tuple[slice, Floats]]:
        """Slices of `queries` [Q, 2], each with the forecaster's log-probabilities [rows, entities]."""
        return self.answering(np.column_stack([queries, np.full(len(queries), self.step)]))

    def probabilities(self, triples: Ints) -> Floats:
        """P(object | subject, relation) for each triple."""
        return self.probabilities_and_sure_answers(triples)[0]

    def probabilities_and_sure_answers(self, triples: Ints) -> tuple[Floats, Ints]:
        """Also the triples of any answers to the same queries that are likelier than not."""
        shares, sure = np.zeros(len(triples)), [triples[:0]]
        if len(triples):
            queries, rows = unique_rows(triples[:, SUBJECT_RELATION])
            for batch, scores in self.answers(queries):
                in_batch = np.flatnonzero((rows >= batch.start) & (rows < batch.stop))
                shares[in_batch] = np.exp(scores[rows[in_batch] - batch.start, triples[in_batch, OBJECT]])
                best = scores.argmax(axis=1)
                is_sure = scores[np.arange(len(best)), best] > np.log(SURE)
                sure.append(np.column_stack([queries[batch], best])[is_sure])
        return shares, np.concatenate(sure)

    def rates(self, triples: Ints) -> Floats:
        """[n, edges]: the number of answers that each triple's subject and relation should have."""
        if not len(triples):
            return np.zeros((0, len(self.edges)))
        queries, rows = unique_rows(triples[:, SUBJECT_RELATION])
        return self._rates.answers(queries)[rows]

    def reversed(self, triples: Ints) -> Ints:
        """Each read from its other end."""
        relations = self.pasts.relations
        return np.column_stack(
            [triples[:, OBJECT], (triples[:, RELATION] + relations) % (2 * relations), triples[:, SUBJECT]]
        )

    def own_past(self, triples: Ints) -> OwnPast:
        is_inverse = triples[:, [RELATION]] >= self.pasts.relations
        return self._rates.own_past(np.where(is_inverse, self.reversed(triples), triples))

    def estimates(self, triples: Ints, probabilities: tuple[Floats, Floats] | None = None) -> Estimates:
        """The `probabilities` from both ends are asked for, unless they are given."""
        ends = triples, self.reversed(triples)
        shares = probabilities or tuple(map(self.probabilities, ends))
        by_ends = (self.rates(end) * share[:, None] for end, share in zip(ends, shares, strict=True))
        return Estimates.of(combined(*by_ends), np.minimum(*shares), self.own_past(triples))

    def timing(self, estimates: Estimates) -> Hazard:
        """When each event comes, if it does. A repeat follows its ends' rates, which rise after a burst.

        A first-time event has no clock of its own, so its risk is spread evenly. The calibrated hazard is not
        used: it is fitted to whether likely events happen, and mistimes the others.
        """
        of_repeats = np.maximum.accumulate(estimates.by_paths, axis=1) + _LEAST_RISK * self.edges
        hazard = np.where(estimates.kind[:, None] == REPEAT, of_repeats, _LEAST_RISK * self.edges)
        return partial(at_window, hazard, self.edges)

    def chance(self, estimates: Estimates, within: int) -> Floats:
        """That each event happens at least once in `within` steps."""
        return -np.expm1(-at_window(self.calibration.hazard(estimates), self.edges, within))

    def expected(self, estimates: Estimates, within: int) -> Floats:
        """The mean number of rows of each event in `within` steps."""
        return self.chance(estimates, within) * at_window(estimates.rows, self.edges, within)
