"""Cutting a table's events by time into training, validation and test facts."""

import math
from typing import Any

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError, quoted
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import LEAST_STEPS, SPLITS
from tkgrl.data.tables.options import listed
from tkgrl.data.timeline import Timeline

_SHARES = (80, 10, 10)


def split_facts(facts: Ints, timeline: Timeline, split: Any) -> tuple[list[Ints], str]:
    """The three splits and a note on them. `split` is three shares of the rows, or two starting times.

    Facts at too few times to be split all go to training: they can be described, but not trained on.
    """
    if isinstance(split, str):
        split = split.replace("%", "") if "," in split else split.replace("/", ",")
    given = listed(_SHARES if split is None else split)
    steps, counts = np.unique(facts[:, STEP], return_counts=True)
    if len(given) == 2:
        starts = [timeline.step(time) for time in given]
        note = f"validation starts at {timeline.label(starts[0])} and test at {timeline.label(starts[1])}"
    else:
        shares = _shares(given, split)
        if len(steps) < LEAST_STEPS:
            note = f"too few times to split: training needs events at {LEAST_STEPS} different times or more"
            return [facts, facts[:0], facts[:0]], note
        starts = steps[_nearest_cuts(counts, shares)].tolist()
        note = (
            f"split by time, as near to {', '.join(f'{100 * s:.3g}' for s in shares)}% as whole steps allow"
        )
    later = [facts[:, STEP] >= start for start in starts]
    splits = [facts[~later[0]], facts[later[0] & ~later[1]], facts[later[1]]]
    for name, part in zip(SPLITS, splits, strict=True):
        if not len(part):
            span = f"{timeline.label(steps[0])} to {timeline.label(steps[-1])}"
            raise UserError(
                f"--split {quoted(split)} leaves no {name} facts. Give the times at which validation and "
                f"test start, in that order and within {span}."
            )
    return splits, f"{note} (--split)"


def _shares(given: list[Any], split: Any) -> list[float]:
    try:
        shares = [float(share) for share in given]
    except (TypeError, ValueError):
        shares = []
    if (
        len(shares) != 3
        or min(shares) <= 0
        or not any(math.isclose(sum(shares), w, rel_tol=0.011) for w in (1, 100))
    ):
        raise UserError(
            "--split takes three shares that add up to 100, such as 80,10,10, or the two dates at which "
            f"validation and test start; not {quoted(split)}."
        )
    return [share / sum(shares) for share in shares]


def _nearest_cuts(counts: Ints, shares: list[float]) -> list[int]:
    """Before which two of the steps to cut, leaving at least one step in each part."""
    before = (np.cumsum(counts) - counts) / counts.sum()
    second = 2 + int(np.abs(before[2:] - shares[0] - shares[1]).argmin())
    return [1 + int(np.abs(before[1:second] - shares[0]).argmin()), second]
