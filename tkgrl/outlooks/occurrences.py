"""The distinct facts of a history, grouped by triple."""

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints, run_starts, unique_rows
from tkgrl.data.columns import STEP, TRIPLE
from tkgrl.data.graph.history import History

NEVER = 2 * limits.STEPS
BASE_WINDOWS = 52


class Occurrences:
    """When each triple occurs in `history`, whose own cutoff is the only bound."""

    def __init__(self, history: History) -> None:
        self._sizes = history.num_entities, history.num_relations, history.num_entities
        by_triple = unique_rows(history.facts())[0] if len(history.facts()) else history.facts()
        starts = run_starts(*by_triple.T[:3])
        self.triples, self.first_step = by_triple[starts, TRIPLE], by_triple[starts, STEP]
        self._codes = np.append(self.codes(self.triples), np.iinfo(np.int64).max)
        number = np.arange(len(starts)).repeat(np.diff(starts, append=len(by_triple)))
        self._stamps = np.concatenate(
            [[-1], number * NEVER + by_triple[:, STEP], [(len(starts) + 1) * NEVER]]
        )
        order = np.argsort(by_triple[:, STEP], kind="stable")
        # In time order, and for each the row of its triple.
        self.facts, self.numbers = by_triple[order], number[order]
        self._steps = np.ascontiguousarray(self.facts[:, STEP])

    def codes(self, triples: Ints) -> Ints:
        """One number for each of `triples` [n, 3]."""
        return np.ravel_multi_index(tuple(triples.T[:3]), self._sizes)

    def between(self, start: int, end: int) -> slice:
        """The rows of `facts` from the step `start` to before `end`."""
        return slice(*np.searchsorted(self._steps, [start, end]).tolist())

    def next_step(self, triples: Ints, start: Ints | int) -> Ints:
        """When each triple first occurs from `start` on, or `NEVER`."""
        first_stamps = self._numbers(triples) * NEVER
        return np.minimum(
            self._stamps[np.searchsorted(self._stamps[:-1], first_stamps + start)] - first_stamps, NEVER
        )

    def last_step(self, triples: Ints, before: Ints | int) -> Ints:
        """When each triple last occurred `before` a step, or -1."""
        first_stamps = self._numbers(triples) * NEVER
        return np.maximum(
            self._stamps[np.searchsorted(self._stamps, first_stamps + before) - 1] - first_stamps, -1
        )

    def happen(self, triples: Ints, start: int, within: int) -> Bools:
        """Whether each triple occurs in the window."""
        return self.next_step(triples, start) < start + within

    def base_rates(self, triples: Ints, start: int, within: int) -> np.ndarray:
        """In what share of the 52 windows before `start` each triple occurred. One may be cut short."""
        ends = range(start, max(start - BASE_WINDOWS * within, 0), -within)
        return sum(
            (self.last_step(triples, end) >= max(end - within, 0) for end in ends), np.zeros(len(triples))
        ) / max(len(ends), 1)

    def _numbers(self, triples: Ints) -> Ints:
        """The row of each in `triples`, or one past the last."""
        codes = self.codes(triples)
        rows = np.searchsorted(self._codes, codes)
        return np.where(self._codes[rows] == codes, rows, len(self.triples))
