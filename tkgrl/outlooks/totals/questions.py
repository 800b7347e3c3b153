"""From a question in names and dates to `Totals`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, run_starts, unique_rows
from tkgrl._utils.errors import UserError, counted
from tkgrl.data.dataset import Dataset
from tkgrl.outlooks.totals.backtest import backtest, by_window, interval, verdict
from tkgrl.outlooks.totals.forecasting import Spread, WindowForecast, forecasts
from tkgrl.outlooks.totals.grouping import Grouped, grouped
from tkgrl.outlooks.totals.network import shipped_network
from tkgrl.outlooks.totals.results import Estimate, Total, Totals
from tkgrl.outlooks.totals.scoring import WINDOWS
from tkgrl.outlooks.totals.series import MOST_WINDOWS
from tkgrl.outlooks.windows import WindowLength

_FEW_WINDOWS = 6
_PARTS, _PARTS_HALF_LIFE = (
    3,
    4,
)  # Events that are named for each total, and the windows in which their weight halves.
_FAR = 1.5  # A level is above or below its usual one only if it also differs by this factor.


@dataclass(frozen=True)
class TotalsQuestion:
    """For the window at the step `start`, from the rows before `end`, which is no later."""

    data: Dataset
    length: WindowLength
    start: int
    end: int
    by: Sequence[str]
    amount: str | None


def totals_for(
    question: TotalsQuestion, top: int | None, since: int | None, cautions: Sequence[str]
) -> Totals:
    """The `top` groups, or all. With `since`, each is set beside its total as that stood at that step."""
    data, label = question.data, question.data.timeline.label
    own = _Forecasted.of(question, judged=True)
    whole = _Forecasted.of(replace(question, by=[]), judged=False) if question.by else own
    order = np.argsort(-own.main_means, kind="stable")[:top]
    totals, [overall] = own.totals(order), whole.totals(np.array([0]))
    if since is not None:
        then = replace(question, start=since, end=since)
        totals = own.beside(totals, order, _Forecasted.of(then, judged=False))
        [overall] = whole.beside([overall], np.array([0]), _Forecasted.of(replace(then, by=[]), judged=False))
    others = {
        key: max(getattr(overall, key).mean - sum(getattr(total, key).mean for total in totals), 0.0)
        for key in ("events", "sum")[: 1 + bool(question.amount)]
    }
    steps = question.length.steps_from(question.start)
    return Totals(
        time=label(question.start),
        until=label(question.start + steps - 1),
        within=steps,
        length=data.timeline.duration(steps),
        known_until=label(int(own.bounds[-2]) - 1),
        by=list(question.by),
        amount=question.amount,
        since=None if since is None else label(since),
        cautions=(*cautions, *own.cautions, *own.rows.notes),
        verdict=verdict(own.backtest, question.amount, own.forecast.leans_on),
        backtest=own.backtest,
        history_from=[label(max(step, 0)) for step in own.recent_bounds[:-1].tolist()],
        overall=overall,
        others=others,
        totals=totals,
    )


@dataclass(frozen=True)
class _Forecasted:
    """The last of the windows between `bounds` is the one that is forecast."""

    question: TotalsQuestion
    rows: Grouped
    bounds: Ints
    forecast: WindowForecast
    backtest: dict[str, Any] | None
    cautions: list[str]

    @classmethod
    def of(cls, question: TotalsQuestion, judged: bool) -> "_Forecasted":
        data, timeline = question.data, question.data.timeline
        end, cautions = question.end, []
        rows = grouped(data, end, question.by, question.amount)
        bounds = question.length.bounds(end, np.arange(-MOST_WINDOWS, 2))
        bounds[-1] = end + question.length.steps_from(question.start)
        bounds = bounds[bounds >= rows.series.start]
        if (windows := len(bounds) - 2) < 1:
            raise UserError(
                f"Before {timeline.label(end)} there is only {timeline.duration(end - rows.series.start)} "
                "of history, "
                "which is less than one window. Give a shorter one."
            )
        if windows < _FEW_WINDOWS:
            cautions.append(
                f"The history has only {counted(windows, 'window')} of this length, so the intervals are "
                "wide and rough."
            )
        last = min(WINDOWS + 1, windows) if judged else 1
        *earlier, forecast = forecasts(
            shipped_network(), rows.series, rows.amounts, bounds, timeline.step_minutes, last
        )
        return cls(
            question,
            rows,
            bounds,
            forecast,
            backtest(rows.series, rows.amounts, bounds[:-1], earlier),
            cautions,
        )

    @property
    def main_means(self) -> Floats:
        return self.forecast.counts.mean if self.rows.amounts is None else self.forecast.mean_sums()

    @property
    def recent_bounds(self) -> Ints:
        return self.bounds[-WINDOWS - 2 : -1]

    def totals(self, groups: Ints) -> list[Total]:
        """All groups are known before the last window, so a group's place among those is its number."""
        rows, forecast = self.rows, self.forecast
        events = self._estimates(forecast.rows(groups), None, groups)
        sums = (
            [None] * len(groups)
            if rows.amounts is None
            else self._estimates(forecast.sums(groups), rows.amounts, groups)
        )
        parts = self._commonest_events()
        totals = []
        for group, chance, count, amount in zip(
            groups.tolist(), forecast.counts.chance[groups].tolist(), events, sums, strict=True
        ):
            made_of = [names | {"mean": share * count.mean} for names, share in parts(group)]
            labels = {column: texts[group] for column, texts in rows.labels.items()}
            totals.append(Total(labels, chance, count, amount, _level(amount or count), made_of))
        return totals

    def _estimates(self, spread: Spread, values: Floats | None, groups: Ints) -> list[Estimate]:
        history = by_window(self.rows.series, values, self.recent_bounds, groups)
        is_whole = values is None or not np.nan_to_num(values % 1).any()
        low, median, high = interval(spread.draws)
        usual = np.quantile(history, 0.5, axis=1, method="lower")
        columns = (
            each.round().astype(np.int64) if is_whole else each
            for each in (median, low, high, usual, history)
        )
        return [
            Estimate(*row)
            for row in zip(spread.mean.tolist(), *(each.tolist() for each in columns), strict=True)
        ]

    def _commonest_events(self) -> Callable[[int], list[tuple[dict[str, str], float]]]:
        """From a group to its few commonest recent events, each with its share of the group's rows."""
        series, data = self.rows.series, self.question.data
        ages = (self.bounds[-2] - series.step) / self.question.length.steps
        pairs, pair_of = unique_rows(np.column_stack([series.group, self.rows.triples]))
        weights = np.bincount(pair_of, 0.5 ** np.minimum(ages / _PARTS_HALF_LIFE, 500))
        shares = (weights / np.bincount(pairs[:, 0], weights)[pairs[:, 0]]).round(12)
        order = np.lexsort((-shares, pairs[:, 0]))
        bounds = np.append(run_starts(pairs[:, 0]), len(pairs))

        def parts(group: int) -> list[tuple[dict[str, str], float]]:
            rows = order[bounds[group] : bounds[group + 1]]
            rows = rows[shares[rows] >= shares[rows[:_PARTS][-1]]]  # Names break a tie, and not ids.
            named = [
                (-shares[row], data.entities[s], data.relations[r], data.entities[o])
                for row, (s, r, o) in zip(rows, pairs[rows, 1:].tolist(), strict=True)
            ]
            return [
                ({"subject": s, "relation": r, "object": o}, float(-share))
                for share, s, r, o in sorted(named)[:_PARTS]
            ]

        return parts

    def beside(self, totals: list[Total], groups: Ints, then: "_Forecasted") -> list[Total]:
        """`totals`, of those `groups`, with their means as they stood `then` and their rows since."""
        labels = zip(*then.rows.labels.values(), strict=True) if then.rows.labels else [()]
        place = {texts: number for number, texts in enumerate(labels)}
        counts, sums = then.forecast.counts.mean, then.main_means
        new_rows = self.rows.series.between(then.question.start, self.bounds[-2])[groups].astype(int).tolist()
        compared = []
        for total, rows in zip(totals, new_rows, strict=True):
            if (number := place.get(tuple(total.group.values()))) is not None:
                events = replace(total.events, before=float(counts[number]))
                total = replace(
                    total, events=events, sum=total.sum and replace(total.sum, before=float(sums[number]))
                )
            compared.append(replace(total, new_rows=rows))
        return compared


def _level(estimate: Estimate) -> str:
    if estimate.usual < estimate.low and estimate.mean >= _FAR * estimate.usual:
        return "above"
    return "below" if estimate.usual > estimate.high and estimate.usual >= _FAR * estimate.mean else "usual"
