"""Cutting facts into training, validation and test: by time or, for interpolation, at random."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Ints, unique_rows
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.columns import OBJECT, STEP, SUBJECT
from tkgrl.data.dataset import LEAST_STEPS, SPLITS, Dataset, among, mirrored
from tkgrl.data.tables.options import listed
from tkgrl.data.timeline import Timeline

_SHARES = (80, 10, 10)

_HELD_OUT = 10  # One fact in so many goes to validation, and one to the test.


def split_facts(facts: Ints, timeline: Timeline, split: Any) -> tuple[list[Ints], str]:
    """The three splits and a note on them. `split` is three shares of the rows, or two starting times.

    Facts at too few times to be split all go to training: they can be described, but not trained on.
    """
    if isinstance(split, str):
        split = split.replace("%", "") if "," in split else split.replace("/", ",")
    parts = listed(_SHARES if split is None else split)
    steps, counts = np.unique(facts[:, STEP], return_counts=True)
    if len(parts) == 2:
        starts = [timeline.step(time) for time in parts]
        note = f"validation starts at {timeline.label(starts[0])} and test at {timeline.label(starts[1])}"
    else:
        shares = _shares(parts, split)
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


def _shares(parts: list[Any], split: Any) -> list[float]:
    try:
        shares = [float(share) for share in parts]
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


def for_interpolation(dataset: Dataset) -> Dataset:
    """`dataset` itself if its splits overlap in time. Otherwise its distinct facts, dealt out 80/10/10."""
    if not dataset.split_by_time:
        train, valid, test = dataset.train, dataset.valid, dataset.test
        if not all(map(len, (train, valid, test))):
            raise UserError(
                f"{dataset.name} has an empty split. It needs training, validation and test facts."
            )
        if repeated := among(valid, train).sum() + among(test, np.concatenate([train, valid])).sum():
            raise UserError(
                f"{repeated:,} held-out fact(s) of {dataset.name} are also in an earlier split, so their "
                "answers would be known. Keep each fact in one split."
            )
        return dataset
    facts = unique_rows(dataset.facts)[0]
    if dataset.undirected:  # A fact must go with its mirror image, which would give it away.
        facts = facts[facts[:, SUBJECT] <= facts[:, OBJECT]]
    facts = np.random.default_rng(0).permutation(facts)
    if not (size := len(facts) // _HELD_OUT):
        raise UserError(f"{dataset.name} has too few facts to interpolate: at least {_HELD_OUT} are needed.")
    parts = np.split(facts, [size, 2 * size])
    valid, test, train = map(mirrored, parts) if dataset.undirected else parts
    notes = (*dataset.notes, "For interpolation, the distinct facts were dealt out 80/10/10 at random.")
    return replace(dataset, name=f"{dataset.name}-shuffled", train=train, valid=valid, test=test, notes=notes)
