"""Pretraining the network behind totals, on tables and on synthetic rhythms."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, unique_rows
from tkgrl._utils.progress import bar
from tkgrl.data.columns import OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.dataset import Dataset
from tkgrl.data.timeline import DAY, MEAN_MINUTES
from tkgrl.data.worlds.rhythms import rhythmic_rows
from tkgrl.outlooks.totals.forecasting import newcomers
from tkgrl.outlooks.totals.network import LEVELS, CountNetwork
from tkgrl.outlooks.totals.series import MOST_WINDOWS, Series, readings
from tkgrl.training.small_networks import LEARNT_SHARE, train_network

_GROUPINGS: tuple[list[int], ...] = (
    [],
    [SUBJECT],
    [RELATION],
    [OBJECT],
    [SUBJECT, RELATION],
    [SUBJECT, RELATION, OBJECT],
)
_WINDOWS_IN_A_SPAN = (12, 30, 60, 200)
_MOST_GROUPS = 600
_FROM_A_GROUPING, _FROM_A_WORLD = 1500, 700


class _Examples(NamedTuple):
    inputs: Floats
    base: Floats
    happened: Floats


def pretrained_for_totals(
    tables: Sequence[Dataset], worlds: int, updates: int, rng: np.random.Generator
) -> CountNetwork:
    parts: list[_Examples] = []
    with bar("reading", len(tables) + worlds, " tables") as shown:
        for table in [*tables, *[None] * worlds]:
            parts += _of_world(rng) if table is None else _of_table(table, rng)
            shown.update()
    return _trained(_Examples(*map(np.concatenate, zip(*parts, strict=True))), updates)


def _of_table(data: Dataset, rng: np.random.Generator) -> Iterator[_Examples]:
    facts, minutes = data.facts, data.timeline.step_minutes
    end = int(LEARNT_SHARE * data.forecast_step)
    for count in _WINDOWS_IN_A_SPAN:
        length = max(end / count, 1)
        if (
            minutes is not None
        ):  # People ask for whole days, weeks, months and years, and rhythms follow those.
            unit = max(
                (each / minutes for each in MEAN_MINUTES.values() if each / minutes <= length), default=1
            )
            length = max(round(length / unit) * unit, 1)
        for columns in _GROUPINGS:
            groups = unique_rows(np.column_stack([facts[:, STEP] * 0, facts[:, columns]]))[1]
            # Half start part of the way in, or else every short history would be that of a table's birth.
            start = int(rng.integers(2) * rng.uniform(0, 0.6) * end)
            yield from _of_rows(facts[:, STEP], groups, start, end, length, minutes, _FROM_A_GROUPING, rng)


def _of_world(rng: np.random.Generator) -> Iterator[_Examples]:
    days, groups, window = rhythmic_rows(rng)
    for each in (groups, groups * 0):
        yield from _of_rows(days, each, 0, int(days.max(initial=0)), window, DAY, _FROM_A_WORLD, rng)


def _of_rows(
    steps: np.ndarray,
    groups: np.ndarray,
    start: int,
    end: int,
    length: float,
    minutes: float | None,
    most: int,
    rng: np.random.Generator,
) -> Iterator[_Examples]:
    """At most `most` windows of the groups, and those of the rows of new groups."""
    groups = rng.permutation(groups.max(initial=0) + 1)[groups]
    rows = (steps >= start) & (steps < end) & (groups < _MOST_GROUPS)
    if not rows.any() or (windows := min(int((end - steps[rows][0]) / length), MOST_WINDOWS)) < 2:
        return
    series = Series(steps[rows], groups[rows], int(groups[rows].max()) + 1, int(steps[rows][0]))
    bounds = (end - length * np.arange(windows, -1, -1)).round().astype(np.int64)
    for each in (series, newcomers(series, bounds)):
        parts = [
            _Examples(reading.inputs, reading.base, each.between(*bounds[number : number + 2])[reading.known])
            for number, reading in enumerate(readings(each, bounds, minutes, windows - 1), 1)
        ]
        examples = _Examples(*map(np.concatenate, zip(*parts, strict=True)))
        # Busy series are favoured, by their past alone, so that the sample is unbiased.
        weights = 0.03 + np.exp(np.minimum(3 * examples.inputs[:, 11] + examples.base, 6) / 2)
        count = min(len(weights), most if each is series else most // 30)
        chosen = np.argsort(rng.exponential(size=len(weights)) / weights)[:count]
        yield _Examples(*(part[chosen] for part in examples))


def _trained(examples: _Examples, updates: int) -> CountNetwork:
    inputs, base, happened = map(torch.from_numpy, examples)
    network, levels = CountNetwork(), torch.tensor(LEVELS, dtype=torch.float32)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        logit, quantiles = network(inputs[rows], base[rows])
        counts = happened[rows]
        misses = (counts.clamp(min=1) + torch.rand(len(rows)) - 0.5).log()[:, None] - quantiles
        pinball = torch.maximum(levels * misses, (levels - 1) * misses).mean(dim=1)
        # A large series strays less in proportion, and would otherwise hardly count.
        weights = (counts > 0) * (2 + base[rows].clamp(0, 6))
        any_row = torch.nn.functional.binary_cross_entropy_with_logits(logit, (counts > 0).float())
        return any_row + (weights * pinball).mean()

    train_network(network, loss, len(base), updates)
    return network
