"""Dividing a dataset by relation and by time, so that a relation can be tested that was never trained on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import setting
from tkgrl.data.columns import RELATION, STEP
from tkgrl.data.dataset import Dataset, in_time_order

_PERIODS = 6  # Validation and test each take one such part of the time span.
_VALID_SHARE, _TEST_SHARE = 0.1, 0.24  # Of the sparse relations.
_LEAST_IN_PERIOD = 5


@dataclass(frozen=True)
class OneShotSettings:
    """Part of the config of a model that has the task."""

    assignment: int = setting(
        0, "one-shot: which shuffle deals the sparse relations to the splits", 0, 2**32 - 1
    )
    least_facts: int = setting(50, "one-shot: a relation with fewer facts is dropped", 2)
    most_facts: int = setting(500, "one-shot: a relation with more facts is background, not a task", 2)


class Period(NamedTuple):
    """One split of the task. Facts are [F, 4], in time order."""

    background: Ints  # Up to the end of the period.
    facts: Ints  # Of its own relations. In validation and test, only those after their relation's support.
    supports: Ints  # The earliest fact of each of those relations. Training has none.


def period_length(num_steps: int) -> int:
    return max(num_steps // _PERIODS, 1)


def one_shot_periods(dataset: Dataset, settings: OneShotSettings) -> dict[str, Period]:
    """Training, validation and test, which follow each other in time and share no sparse relation."""
    facts = in_time_order(dataset.facts)
    least = settings.least_facts
    most = settings.most_facts
    counts = np.bincount(facts[:, RELATION], minlength=dataset.num_relations)
    sparse = np.random.default_rng(settings.assignment).permutation(
        np.flatnonzero((counts >= least) & (counts <= most))
    )
    if len(sparse) < 3 or counts.max() <= most:
        raise UserError(
            f"The one-shot task needs three relations with {least:,} to {most:,} facts, and one with more. "
            f"{dataset.name} has {len(sparse)} and {(counts > most).sum()}: its relations have from "
            f"{counts.min():,} to {counts.max():,}. Change --least-facts or --most-facts."
        )
    valid, test = (max(round(share * len(sparse)), 1) for share in (_VALID_SHARE, _TEST_SHARE))
    end = dataset.num_steps
    length = period_length(dataset.num_steps)
    shares = {
        "train": (sparse[valid + test :], 0, end - 2 * length),
        "valid": (sparse[:valid], end - 2 * length, end - length),
        "test": (sparse[valid : valid + test], end - length, end),
    }
    periods = {}
    for split, (relations, first, stop) in shares.items():
        so_far = facts[facts[:, STEP] < stop]
        of_period = so_far[np.isin(so_far[:, RELATION], relations) & (so_far[:, STEP] >= first)]
        queries, supports = _after_supports(of_period, 2 if split == "train" else _LEAST_IN_PERIOD)
        if not len(queries):
            raise UserError(
                f"No sparse relation of {dataset.name} has enough facts in the {split} period of the "
                "one-shot task. Try another --assignment, or raise --least-facts."
            )
        background = so_far[counts[so_far[:, RELATION]] > most]
        periods[split] = (
            Period(background, of_period, of_period[:0])
            if split == "train"
            else Period(background, queries, supports)
        )
    return periods


def _after_supports(facts: Ints, least: int) -> tuple[Ints, Ints]:
    """For relations with `least` facts: those later than the relation's earliest, and the earliest."""
    _, firsts, places, counts = np.unique(
        facts[:, RELATION], return_index=True, return_inverse=True, return_counts=True
    )
    later = (facts[:, STEP] > facts[firsts[places], STEP]) & (counts[places] >= least)
    return facts[later], facts[firsts[np.unique(places[later])]]
