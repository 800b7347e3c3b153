"""Synthetic tables whose groups have rhythms, trends, surges and collapses, to pretrain the totals on."""

import numpy as np

from tkgrl._utils.arrays import Floats, Ints

_MOST_ROWS, _MOST_CELLS = 300_000, 400_000


def rhythmic_rows(rng: np.random.Generator, unrest: float = 1.0) -> tuple[Ints, Ints, int]:
    """The day and the group of each row in time order, and a length of window that suits them, in days.

    With less `unrest`, rates wander and burst less.
    """
    window = int(rng.choice([1, 1, 2, 7, 7, 14, 30, 30, 91, 365, 365]))
    days = window * int(rng.integers(8, 130))
    tick = max(window // 4, 1)  # Rates hold for so many days.
    time = np.arange(0, days, tick)
    groups = int(min(log_uniform(rng, 1, 400), max(_MOST_CELLS // len(time), 1)))

    levels = rng.normal(np.log(log_uniform(rng, 0.1, 100)), rng.uniform(0.3, 2), (groups, 1))
    log_rates = (
        levels + unrest * _wander(rng, 1, time / window) + unrest * _wander(rng, groups, time / window)
    )
    for period, chance in ((7, 0.7), (365.25, 0.55), (730.5, 0.15), (1461, 0.15)):
        if period > 2 * tick and rng.random() < chance:
            log_rates += _rhythm(
                rng, groups, time / period, 7 if period == 7 else int(rng.choice([4, 8, 12]))
            )
    rates = np.exp(log_rates.clip(max=9)) * _lives(rng, groups, time / days) * tick / window
    burstiness = unrest * log_uniform(rng, 0.02, 5)
    rates *= rng.gamma(1 / burstiness, burstiness, rates.shape) if rng.random() < 0.7 else 1
    counts = rng.poisson(rates * min(_MOST_ROWS / max(rates.sum(), 1), 1)).T  # [ticks, groups]
    ticks, group = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), groups)
    day = time[ticks] + rng.integers(tick, size=len(ticks))
    order = np.argsort(day, kind="stable")
    return day[order], group[order], window


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _wander(rng: np.random.Generator, count: int, windows: Floats) -> Floats:
    """[count, times]: a level that drifts and returns, with a trend and a few sudden surges."""
    step = windows[1] - windows[0]
    memory, size = np.exp(-step / log_uniform(rng, 1, 60)), log_uniform(rng, 0.01, 0.35)
    shocks = (
        rng.standard_t(rng.choice([2.5, 4, 30]), (count, len(windows))).clip(-12, 12) * size * np.sqrt(step)
    )
    for place in range(1, len(windows)):
        shocks[:, place] += memory * shocks[:, place - 1]
    return shocks + rng.normal(0, log_uniform(rng, 0.001, 0.03), (count, 1)) * (windows - windows.mean())


def _rhythm(rng: np.random.Generator, groups: int, turns: Floats, parts: int) -> Floats:
    """A factor for each part of a cycle, shared by the groups more or less. Some parts may be closed."""
    size, own = log_uniform(rng, 0.1, 1.2), rng.uniform(0, 1) ** 2
    shape = size * ((1 - own) * rng.normal(size=parts) + own * rng.normal(size=(groups, parts)))
    if rng.random() < 0.4:
        shape[:, rng.random(parts) < 0.3] -= rng.choice([1.5, 10])
    return shape[:, (turns * parts + 1e-9).astype(int) % parts]


def _lives(rng: np.random.Generator, groups: int, share: Floats) -> Floats:
    """1 while a group lives. In some tables groups come and go, or fade from a burst at their birth."""
    if groups == 1 or rng.random() < 0.4:
        return np.ones((groups, len(share)))
    usual = log_uniform(rng, 0.02, 2)
    age = share - rng.uniform(-usual, 1, (groups, 1))
    length = rng.exponential(usual, (groups, 1))
    return (age >= 0) * ((age < length) if rng.random() < 0.6 else np.exp(-age.clip(0) / length))
