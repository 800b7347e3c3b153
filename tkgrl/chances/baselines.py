"""Simple rules that rank the events of a window: what an outlook has to beat."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tkgrl.chances.occurrences import Occurrences
from tkgrl.chances.products import largest_products
from tkgrl.core.arrays import Floats, Ints, unique_rows
from tkgrl.data.columns import (
    OBJECT,
    RELATION,
    STEP,
    SUBJECT_RELATION,
)

LISTED = 50_000  # Events in a ranking.

# From the facts before a step, triples [n, 3] with the likeliest first.
Ranking = Callable[[Occurrences, int], Ints]
_Decay = Callable[[Floats], Floats]

ABOUT = {
    "exponential": "a count with exponential decay",
    "power-law": "a count with power-law decay",
    "last-window": "as in the last window",
    "popular": "busy subjects and popular objects",
}


def baselines(within: int) -> dict[str, list[Ranking]]:
    """For each rule, its forms under each setting that is tried."""

    def halving(life: float) -> _Decay:
        return lambda age: 0.5 ** np.minimum(age / (life * within), 400)

    def falling(power: float) -> _Decay:
        return lambda age: age**-power

    lives = [halving(life) for life in (1 / 16, 1 / 4, 1, 4, 16, 64, 256)]
    return {
        "exponential": [partial(_counted, decay) for decay in lives],
        "power-law": [partial(_counted, falling(power)) for power in (0.25, 0.5, 0.75, 1, 1.5)],
        "last-window": [partial(_counted, lambda age: np.where(age <= within, 1 + 1e-6 / age, 0))],
        "popular": [partial(_popular, decay) for decay in lives[1:6]],
    }


def _weights(decay: _Decay, known: Occurrences, step: int) -> Floats:
    """The decayed count of each triple."""
    past = known.between(0, step)
    weights = decay((step - known.facts[past, STEP]).astype(float))
    return np.bincount(known.numbers[past], weights, len(known.triples)).astype(float)


def _counted(decay: _Decay, known: Occurrences, step: int) -> Ints:
    counts = _weights(decay, known, step)
    return known.triples[np.argsort(-counts, kind="stable")[: min(LISTED, np.count_nonzero(counts))]]


def _popular(decay: _Decay, known: Occurrences, step: int) -> Ints:
    """By the count of the subject and relation, times the object's share of the relation."""
    counts = _weights(decay, known, step)
    triples, counts = known.triples[counts > 0], counts[counts > 0]
    if not len(counts):
        return triples
    (doers, of_doer), (targets, of_target) = (
        unique_rows(triples[:, SUBJECT_RELATION]),
        unique_rows(triples[:, [RELATION, OBJECT]]),
    )
    first = np.bincount(of_doer, counts).astype(float)
    second = np.bincount(of_target, counts) / np.bincount(triples[:, RELATION], counts)[targets[:, 0]]
    rows, columns = largest_products(first, second, LISTED, (doers[:, 1], targets[:, 0]))
    order = np.argsort(-first[rows] * second[columns], kind="stable")
    return np.column_stack([doers[rows[order]], targets[columns[order], 1]])
