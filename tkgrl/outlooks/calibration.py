"""From an event's own past and its paths to its chance, by a few numbers that suit this table.

Each edge has a logistic regression for each kind of event. It starts from fixed weights, and moves as far as
the table's earlier windows give it reason to. No weight on the paths is negative, so a bound on what they
could say bounds the chance.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl.outlooks.rates import SIGNS, OwnPast

# The kinds of event: between strangers, a first between partners, and a repeat.
STRANGERS, PARTNERS, REPEAT = range(3)

# In the log of `by_paths`. Between them a first-time event's logit is a line.
_KNEES = np.array([-5.0, -2.0])
_LEAST = 1e-12
_OWN_SHARE = 0.02  # Of a repeat's own chance, as a floor under `by_paths`: a beam search may not reach it.
_NOTABLE = 0.1  # From about here up, `by_paths` counts for itself too, and not only against that chance.
_AWAKE = 0.05  # With less `by_paths` than this, an end is dormant, and a sure answer counts for less.
_LEAST_SLOPE = 0.02
_NEWTON_STEPS, _SMALL_STEP = 30, 3e-3
# The events of one window share its luck, so however many they are, they count for at most so many coins.
_MOST_COINS = 40.0


class _Prior(NamedTuple):
    weights: Floats
    precision: Floats
    least: Floats


# The events that calibrate are the busiest, and say little of the very many that are unlikely. So a
# first-time event's chance is made to keep falling with its estimate.
_FIRST_TIME = _Prior(
    np.array([-2.6, 1.0, 0.85, 0.7, _LEAST_SLOPE]),
    np.array([0.4, 4, 2, 2, 0.1]),
    np.array([-np.inf, 0.7, 0.4, _LEAST_SLOPE, _LEAST_SLOPE]),
)
_REPEAT = _Prior(
    np.array([0.35, _LEAST_SLOPE, _LEAST_SLOPE, 0.0, 1.0, *[0] * SIGNS]),
    np.array([20.0, 10, 1, 20, 60, *[25] * SIGNS]),
    np.array([*[_LEAST_SLOPE] * 3, *[-np.inf] * (2 + SIGNS)]),
)
_PRIORS = _FIRST_TIME, _FIRST_TIME, _REPEAT


class Estimates(NamedTuple):
    """Of n events, at each edge.

    The rates know nothing of what leads to what, as an order leads to a payment. Where a table has such a
    rule, it shows in the forecaster's `certainty`.
    """

    by_paths: Floats  # [n, edges]: how often it should happen, by the forecaster and its ends' rates.
    certainty: Floats  # [n]: its probability from the end that is less sure of it.
    logit: Floats  # These three are as in `OwnPast`.
    signs: Floats
    rows: Floats
    kind: Ints

    @classmethod
    def of(cls, by_paths: Floats, certainty: Floats, own: OwnPast) -> Self:
        kind = np.select([own.is_repeat, own.have_met], [REPEAT, PARTNERS], STRANGERS)
        return cls(by_paths, certainty, own.logit, own.signs, own.rows, kind)

    def take(self, rows: Ints | Bools | slice) -> "Estimates":
        return Estimates._make(part[rows] for part in self)

    def terms(self, kind: int) -> Floats:
        """[events of that `kind`, edges, terms]: what its regression reads."""
        own = self.take(self.kind == kind)
        if kind != REPEAT:
            return _first_time_terms(own.by_paths, own.certainty)
        own_chance = 1 / (1 + np.exp(-own.logit))
        surplus = np.log(own.by_paths / own_chance + _OWN_SHARE)
        notable, sure = np.log1p(own.by_paths / _NOTABLE), _sureness(own.by_paths, own.certainty)
        return np.dstack([surplus, notable, sure, np.ones_like(surplus), own.logit, own.signs])


def _sureness(by_paths: Floats, certainty: Floats) -> Floats:
    """From 0 to 1. It is 0 unless both ends find the event likelier than not, and small if one is dormant."""
    return (2 * certainty[:, None] - 1).clip(0) * (by_paths / _AWAKE).clip(max=1)


def _first_time_terms(by_paths: Floats, certainty: Floats) -> Floats:
    logs, (low, high) = np.log(by_paths + _LEAST), _KNEES
    parts = np.minimum(logs - low, 0), logs.clip(low, high) - high, np.maximum(logs - high, 0)
    return np.dstack([np.ones_like(logs), *parts, _sureness(by_paths, certainty)])


class Outcomes(NamedTuple):
    """What became of some events after one earlier origin."""

    terms: list[Floats]  # For each kind, as `Estimates.terms`.
    happened: list[Bools]  # For each kind: [events, edges].
    weight: Floats  # [edges]. It is 0 for a window that has not ended.


class Calibration:
    """`weights` has [edges, terms] for each kind."""

    def __init__(self, weights: Sequence[Floats]) -> None:
        self.weights = weights

    @classmethod
    def unfitted(cls, edges: int) -> Self:
        return cls([np.tile(prior.weights, (edges, 1)) for prior in _PRIORS])

    @classmethod
    def fitted(cls, earlier: Sequence[Outcomes], edges: int) -> Self:
        return cls(
            [
                np.array([_fitted(earlier, kind, edge) for edge in range(edges)])
                for kind in range(len(_PRIORS))
            ]
        )

    def hazard(self, estimates: Estimates) -> Floats:
        """[n, edges], each no less than that of the edge before. The chance is 1 - exp(-hazard)."""
        logits = np.empty(estimates.by_paths.shape)
        for kind, weights in enumerate(self.weights):
            logits[estimates.kind == kind] = np.einsum("net,et->ne", estimates.terms(kind), weights)
        return np.maximum.accumulate(np.logaddexp(0, logits), axis=1)

    def first_time_hazard(self, by_paths: Floats, certainty: Floats) -> Floats:
        """The most that `hazard` could be, for an event that has never happened."""
        terms = _first_time_terms(by_paths, certainty)
        logits = np.maximum(*(np.einsum("net,et->ne", terms, weights) for weights in self.weights[:REPEAT]))
        return np.maximum.accumulate(np.logaddexp(0, logits), axis=1)


def _fitted(earlier: Sequence[Outcomes], kind: int, edge: int) -> Floats:
    """The likeliest weights under their prior, by Newton's method."""
    prior, parts = _PRIORS[kind], []
    for outcomes in (each for each in earlier if each.weight[edge]):
        happened = outcomes.happened[kind][:, edge]
        coins = happened.sum() * (1 - happened.mean()) if len(happened) else 0
        weight = outcomes.weight[edge] * _MOST_COINS / (_MOST_COINS + coins)
        parts.append((outcomes.terms[kind][:, edge], happened, np.full(len(happened), weight)))
    if not parts:
        return prior.weights
    terms, happened, counts = map(np.concatenate, zip(*parts, strict=True))
    weights = prior.weights

    def loss(weights: Floats) -> float:
        logits = terms @ weights
        misfit = counts @ (np.logaddexp(0, logits) - happened * logits)
        return misfit + prior.precision @ (weights - prior.weights) ** 2 / 2

    present = loss(weights)
    for _ in range(_NEWTON_STEPS):
        chance = 1 / (1 + np.exp(-(terms @ weights).clip(-50, 50)))
        slope = terms.T @ (counts * (happened - chance)) - prior.precision * (weights - prior.weights)
        curvature = (terms.T * (counts * chance * (1 - chance))) @ terms + np.diag(prior.precision)
        step = _bounded_step(curvature, slope, prior.least - weights)
        while np.abs(step).max() > _SMALL_STEP and (after := loss(weights + step)) > present:
            step /= 2
        if np.abs(step).max() <= _SMALL_STEP:
            return weights + step
        weights, present = weights + step, after
    return weights


def _bounded_step(curvature: Floats, slope: Floats, least: Floats) -> Floats:
    """Newton's step, but no part below `least`. A part that would be is held there, and the rest adapt."""
    is_held = np.zeros(len(slope), dtype=bool)
    while True:
        step, free = np.where(is_held, least, 0), ~is_held
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], (slope - curvature @ step)[free])
        if (step >= least).all():
            return step
        is_held |= step < least
