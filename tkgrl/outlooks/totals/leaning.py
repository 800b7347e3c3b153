"""Where a simple rule has lately been reliably better than the network, the forecast leans on it."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl.evaluation.metrics import standard_error
from tkgrl.evaluation.resampling import margin
from tkgrl.outlooks.totals.network import LEVELS, Counts
from tkgrl.outlooks.totals.scoring import WINDOWS, crps, poisson_crps
from tkgrl.outlooks.totals.series import HALF_LIVES, Series

_SHARE = 0.85  # Of the rule, in the logit and in the quantiles.
_FEWEST_WINDOWS = 5
_GROUPS_JUDGED = 200  # The busiest.


class Leaned(NamedTuple):
    """The `counts` of the groups that are `known`, and the name of any `rule` that they lean on."""

    known: Ints
    counts: Counts
    rule: str | None


def leaned(series: Series, bounds: Ints, made: Iterable[tuple[Ints, Counts]], last: int) -> Iterator[Leaned]:
    """The network's forecasts, `made` for the `last` windows of `bounds`, as the earlier ones advise."""
    made, decay = iter(made), 0.5 ** (1 / HALF_LIVES[:, None])
    recent, errors = deque[Floats](maxlen=WINDOWS), deque[Floats](maxlen=WINDOWS)
    sums, span = np.zeros((len(HALF_LIVES), series.size)), np.zeros((len(HALF_LIVES), 1))
    for number in range(len(bounds) - 1):
        happened = series.between(*bounds[number : number + 2])
        if number >= len(bounds) - 1 - last:
            known, counts = next(made)
            history, means = np.column_stack(recent)[known].astype(float), sums[:, known] / span
            yield _as_advised(known, counts, np.array(errors), history, means)
            busiest = np.argsort(-history.sum(axis=1), kind="stable")[:_GROUPS_JUDGED]
            true = happened[known[busiest]].astype(float)
            of_draws = (
                crps(draws, true).sum() for draws in (counts.take(busiest).draws(), np.sort(history[busiest]))
            )
            errors.append(np.array([*of_draws, *poisson_crps(means[:, busiest], true).sum(axis=1)]))
        recent.append(happened)
        sums, span = decay * sums + happened, decay * span + 1


def _as_advised(known: Ints, counts: Counts, errors: Floats, history: Floats, means: Floats) -> Leaned:
    """`errors` has a row for each earlier window: the network's, `history`'s, and each Poisson law's."""
    if len(errors) < _FEWEST_WINDOWS:
        return Leaned(known, counts, None)
    best = 1 + int(errors[:, 1:].sum(axis=0).argmin())
    leads = errors[:, 0] - errors[:, best]
    if leads.mean() <= margin(standard_error(leads) or 0.0, len(leads)):
        return Leaned(known, counts, None)
    rule = _like_recent_windows(history, counts) if best == 1 else _poisson(means[best - 2])
    mixed = (_SHARE * theirs + (1 - _SHARE) * ours for theirs, ours in zip(rule, counts, strict=True))
    return Leaned(known, Counts(*mixed), "recent" if best == 1 else "poisson")


def _like_recent_windows(history: Floats, otherwise: Counts) -> Counts:
    """From `history` [groups, windows]. A group without any row there keeps its sizes from `otherwise`."""
    windows, active = history.shape[1], np.count_nonzero(history, axis=1)[:, None]
    places = (windows - active + LEVELS * active).astype(int).clip(max=windows - 1)
    sizes = np.log(np.take_along_axis(np.sort(history), places, axis=1).clip(1))
    odds = (active[:, 0] + 0.02) / (windows - active[:, 0] + 0.02)
    return Counts(np.log(odds), np.where(active > 0, sizes, otherwise.log_quantiles))


def _poisson(mean: Floats) -> Counts:
    """Its quantiles are by the Cornish-Fisher expansion, which is close enough for a whole number."""
    mean = mean.clip(1e-4)[:, None]
    none = np.exp(-mean)
    normal = torch.special.ndtri(torch.from_numpy(none + (1 - none) * LEVELS)).numpy()
    sizes = np.where(mean < 0.1, 1, mean + np.sqrt(mean) * normal + (normal**2 - 1) / 6).clip(0.75)
    return Counts(np.log(np.expm1(mean[:, 0].clip(max=30))), np.log(sizes))
