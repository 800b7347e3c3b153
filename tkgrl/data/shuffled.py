"""Splitting facts at random, for interpolation."""

from dataclasses import replace

import numpy as np

from tkgrl.core.arrays import unique_rows
from tkgrl.core.errors import UserError
from tkgrl.data.columns import OBJECT, SUBJECT
from tkgrl.data.dataset import Dataset, among, mirrored

_HELD_OUT = 10  # One fact in so many goes to validation, and one to the test.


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
