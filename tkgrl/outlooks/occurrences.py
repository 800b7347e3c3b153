"""The distinct facts of a history, grouped by triple or by any other key."""

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints, run_starts, sorting_order
from tkgrl.data.columns import STEP, TRIPLE
from tkgrl.data.graph.history import History

NEVER = 2 * limits.STEPS
BASE_WINDOWS = 52


class Entries:
    """One for each distinct code and step, sorted by both. Each stands for `counts` of those given.

    Attributes:
        source: For each entry, the place of one of those among the codes and steps that were given.
        codes: The distinct ones.
        number: For each entry, the place of its code among those.
    """

    def __init__(self, codes: Ints, steps: Ints, merge: bool = True) -> None:
        order = sorting_order(steps, codes)
        firsts = run_starts(codes[order], steps[order]) if merge else np.arange(len(order))
        self.source, self.counts = order[firsts], np.diff(firsts, append=len(order))
        self.steps = steps[self.source]
        starts = run_starts(codes[self.source])
        self.codes = codes[self.source[starts]]
        self.number = np.arange(len(starts)).repeat(np.diff(starts, append=len(firsts)))
        self._stamps = self.number * NEVER + self.steps
        self._padded_codes = np.append(self.codes, np.iinfo(np.int64).max)

    def places(self, codes: Ints, *steps: Ints | int) -> list[Ints]:
        """For each of `steps`, where the entries of each of `codes` from that step on begin."""
        number = np.searchsorted(self._padded_codes, codes)
        number[self._padded_codes[number] != codes] = len(self.codes)
        return [np.searchsorted(self._stamps, number * NEVER + np.clip(step, 0, NEVER)) for step in steps]


class Occurrences:
    """When each triple occurs in `history`, whose own cutoff is the only bound.

    Attributes:
        triples: The distinct ones.
        first_step: That of each.
        entries: One for each triple and step, which counts its rows.
        gaps: For each entry, the steps since its triple last occurred, or `NEVER`.
        facts: Those of the entries, in time order.
        numbers: For each of those, the place of its triple.
    """

    def __init__(self, history: History) -> None:
        self.sizes = history.num_entities, history.num_relations, history.num_entities
        rows = history.facts()
        self.entries = entries = Entries(self.codes(rows), rows[:, STEP])
        self.by_triple, starts = rows[entries.source], run_starts(entries.number)
        self.triples, self.first_step = self.by_triple[starts, TRIPLE], entries.steps[starts]
        self.gaps = np.diff(entries.steps, prepend=0)
        self.gaps[starts] = NEVER
        order = np.argsort(entries.steps, kind="stable")
        self.facts, self.numbers, self.steps = (
            each[order] for each in (self.by_triple, entries.number, entries.steps)
        )
        self._padded_steps = np.append(entries.steps, 0)

    def codes(self, triples: Ints) -> Ints:
        """One number for each of `triples` [n, 3]."""
        return np.ravel_multi_index(tuple(triples.T[:3]), self.sizes)

    def between(self, start: int, end: int) -> slice:
        """The rows of `facts` from the step `start` to before `end`."""
        return slice(*np.searchsorted(self.steps, [start, end]).tolist())

    def next_step(self, triples: Ints, start: Ints | int) -> Ints:
        """When each triple first occurs from `start` on, or `NEVER`."""
        first, end = self.entries.places(self.codes(triples), start, NEVER)
        return np.where(first < end, self._padded_steps[first], NEVER)

    def last_step(self, triples: Ints, before: Ints | int) -> Ints:
        """When each triple last occurred `before` a step, or -1."""
        first, end = self.entries.places(self.codes(triples), 0, before)
        return np.where(first < end, self._padded_steps[end - 1], -1)

    def happen(self, triples: Ints, start: int, within: int) -> Bools:
        """Whether each triple occurs in the window."""
        return self.next_step(triples, start) < start + within

    def base_rates(self, triples: Ints, start: int, within: int) -> np.ndarray:
        """In what share of the 52 windows before `start` each triple occurred. One may be cut short."""
        ends = range(start, max(start - BASE_WINDOWS * within, 0), -within)
        return sum(
            (self.last_step(triples, end) >= max(end - within, 0) for end in ends), np.zeros(len(triples))
        ) / max(len(ends), 1)
