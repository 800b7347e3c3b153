"""The simple rules that outlooks are held against. Some rank events, and some give chances."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, items_of, run_starts, unique_rows
from tkgrl.data.columns import OBJECT, RELATION, STEP, SUBJECT_RELATION
from tkgrl.outlooks.occurrences import Occurrences
from tkgrl.outlooks.search import largest_products

LISTED = 50_000  # Events in a ranking.
RANKING_RULES = {
    "exponential": "a count with exponential decay",
    "power-law": "a count with power-law decay",
    "last-window": "as in the last window",
    "popular": "busy subjects and popular objects",
}
CHANCE_RULES = {
    "share": "a decayed share of windows",
    "poisson": "a Poisson law on a decayed count",
    "recent": "the last 12 windows",
}

# From the facts before a step, triples [n, 3] with the likeliest first.
Ranking = Callable[[Occurrences, int], Ints]
_Decay = Callable[[Floats], Floats]
_HALF_LIVES = np.array([0.5, 1, 2, 4, 8, 16, 32, 1e6])[:, None]  # In windows.
_RECENT = 12


def chances_by_rules(known: Occurrences, triples: Ints, start: int, within: int) -> dict[str, Floats]:
    """For each of `CHANCE_RULES`, [settings, triples]. Windows are counted back from `start`.

    A decayed rule has each half-life twice: over the table's whole age, and over the event's own.
    """
    entries = known.entries
    owner, items = items_of(*entries.places(known.codes(triples), 0, start))
    age = (start - 1 - entries.steps[items]) // within
    windows = run_starts(owner, age)
    own_age = np.zeros(len(triples), dtype=np.int64)
    np.maximum.at(own_age, owner, age)
    table_age = (start - 1 - known.steps[0]) // within

    decays = 0.5 ** (np.arange(table_age + 1) / _HALF_LIVES)
    spans = decays.cumsum(axis=1)

    def decayed_means(rows: Ints | slice) -> Floats:
        sums = np.array([np.bincount(owner[rows], decay[age[rows]], len(triples)) for decay in decays])
        return np.vstack([sums / spans[:, -1:], sums / spans[:, own_age]])

    recent = np.bincount(owner[windows], age[windows] < _RECENT, len(triples)) / min(table_age + 1, _RECENT)
    return {
        "share": decayed_means(windows),
        "poisson": -np.expm1(-decayed_means(slice(None))),
        "recent": recent[None],
    }


def rankings_by_rules(within: int) -> dict[str, list[Ranking]]:
    """For each of `RANKING_RULES`, its forms under each setting that is tried."""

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
    doers, of_doer = unique_rows(triples[:, SUBJECT_RELATION])
    targets, of_target = unique_rows(triples[:, [RELATION, OBJECT]])
    first = np.bincount(of_doer, counts).astype(float)
    second = np.bincount(of_target, counts) / np.bincount(triples[:, RELATION], counts)[targets[:, 0]]
    rows, columns = largest_products(first, second, LISTED, (doers[:, 1], targets[:, 0]))
    order = np.argsort(-first[rows] * second[columns], kind="stable")
    return np.column_stack([doers[rows[order]], targets[columns[order], 1]])
