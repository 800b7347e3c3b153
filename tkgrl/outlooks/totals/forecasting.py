"""The distribution of each group's total in a window, such that the groups' means add up to the table's."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl.outlooks.totals.amounts import Amounts
from tkgrl.outlooks.totals.leaning import Leaned, leaned
from tkgrl.outlooks.totals.network import CountNetwork, Counts
from tkgrl.outlooks.totals.scoring import WINDOWS
from tkgrl.outlooks.totals.series import Series, readings


class Spread(NamedTuple):
    """A distribution for each of some groups: its `mean`, and `draws` [groups, n] that stand for it."""

    mean: Floats
    draws: Floats


@dataclass(frozen=True)
class WindowForecast:
    """For the window from the step `start` to before `end`, and the groups that are `known` before it.

    The means of all other groups together are `new_rows` and `new_sum`.
    """

    start: int
    end: int
    known: Ints
    counts: Counts
    leans_on: str | None  # The name of a simple rule.
    new_rows: float
    amounts: Amounts | None = None
    amount_factor: float = 1.0
    new_sum: float = 0.0

    def rows(self, which: Ints | slice = slice(None)) -> Spread:
        """For some of the known groups."""
        counts = self.counts.take(which)
        return Spread(counts.mean, counts.draws())

    def mean_sums(self) -> Floats:
        assert self.amounts is not None
        return self.amount_factor * self.amounts.mean[self.known] * self.counts.mean

    def sums(self, which: Ints | slice = slice(None)) -> Spread:
        assert self.amounts is not None
        draws = self.amount_factor * self.amounts.draws(self.known[which], self.counts.take(which).draws())
        return Spread(self.mean_sums()[which], np.sort(draws, axis=1))


def forecasts(
    network: CountNetwork,
    series: Series,
    amounts: Floats | None,
    bounds: Ints,
    step_minutes: float | None,
    last: int,
) -> Iterator[WindowForecast]:
    """For each of the `last` windows between `bounds`, from the rows before it. Each must have some."""
    whole = Series(series.step, np.zeros_like(series.group), 1, series.start)
    judged = min(last + WINDOWS, len(bounds) - 2)  # The earlier ones tell whether to lean on a rule.

    def of(part: Series) -> Iterator[Leaned]:
        made = (
            (read.known, Counts.of(network, read)) for read in readings(part, bounds, step_minutes, judged)
        )
        return islice(leaned(part, bounds, made, judged), judged - last, None)

    windows = zip(bounds[-last - 1 : -1].tolist(), bounds[-last:].tolist(), strict=True)
    parts = of(whole), of(series), of(newcomers(series, bounds))
    for (start, end), of_table, (known, counts, rule), of_new in zip(windows, *parts, strict=True):
        total = float(of_table.counts.mean[0])
        counts = Counts(*map(np.concatenate, zip(counts, of_new.counts, strict=True))).adding_up_to(total)
        counts, new_rows = counts.take(slice(len(known))), float(counts.mean[len(known) :].sum())
        if amounts is None:
            yield WindowForecast(start, end, known, counts, rule, new_rows)
            continue
        by_group, in_all = (Amounts(part, amounts, start, end - start) for part in (series, whole))
        usual = float(in_all.mean[0])
        expected = float(by_group.mean[known] @ counts.mean) + usual * new_rows
        factor = usual * total / expected if expected else 1.0
        yield WindowForecast(
            start, end, known, counts, rule, new_rows, by_group, factor, factor * usual * new_rows
        )


def newcomers(series: Series, bounds: Ints) -> Series:
    """As one series, the rows whose group had none before their window. The first window has no such rows."""
    window = np.searchsorted(bounds, series.step, side="right")
    first = np.full(series.size, len(bounds))
    np.minimum.at(first, series.group, window)
    steps = series.step[(window == first[series.group]) & (window > 1)]
    return Series(steps, np.zeros_like(steps), 1, series.start)
