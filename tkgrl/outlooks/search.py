"""Finding the likeliest events without scoring every triple.

Queries are put to the forecaster in the order of the most that any of their answers could get. Answers that
could still make the list are then asked from their other end. It stops when nothing left could make it.
"""

from typing import NamedTuple, Self

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, items_of, unique_rows
from tkgrl.data.columns import ENDS, OBJECT, RELATION, STEP, SUBJECT_RELATION
from tkgrl.outlooks.calibration import REPEAT, Estimates
from tkgrl.outlooks.edges import at_window
from tkgrl.outlooks.origin import CAP, ForecastOrigin, combined

_LOG_RANGE = 2000.0  # More than the logs of two doubles span, so that groups do not overlap.
_HALVINGS = 30

BUDGET = 20_000  # Queries to the forecaster.
_MORE_FOR_LISTS = 10  # Times as many, where there is a list for each name.
_RATED = 10  # For each of those, the queries without an earlier answer that are considered: the busiest.
_BUSY_HALF_LIVES = np.array([1 / 256, 1 / 16, 1])  # Of the history.
_FIRST_ROUND, _LARGEST_ROUND = 64, 2048
_ANSWERS_A_QUERY = 48  # That are kept of a round, on average, besides all earlier answers.


def largest_products(
    first: Floats, second: Floats, count: int, groups: tuple[Ints, Ints] | None = None
) -> tuple[Ints, Ints]:
    """The positions of the at most `count` pairs with the largest products. All numbers are positive.

    With `groups`, a pair must be of one group. Pairs that tie at the limit are all left out.
    """
    of_first, of_second = groups or (np.zeros(len(first)), np.zeros(len(second)))
    keys = of_second * 2 * _LOG_RANGE - np.log(second)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    centres = of_first * 2 * _LOG_RANGE
    logs = np.log(first)
    starts = np.searchsorted(keys, centres - _LOG_RANGE)

    def sizes(least: float) -> Ints:
        return np.searchsorted(keys, centres + logs - least) - starts

    low, high = -_LOG_RANGE / 2, _LOG_RANGE / 2
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if sizes(middle).sum() > count else (low, middle)
    taken = sizes(high)
    rows = np.arange(len(first)).repeat(taken)
    return rows, order[np.arange(len(rows)) + (starts - taken.cumsum() + taken)[rows]]


class EventFilter(NamedTuple):
    """Which events to look among. None is any. With `each`, every id in that column has its own list."""

    subject: int | None = None
    relation: int | None = None
    object: int | None = None
    new_only: bool = False
    each: int | None = None


class LikeliestEvents(NamedTuple):
    """The likeliest first. Their chances are exact, and `missed` bounds that of any event that was left out
    for lack of time."""

    triples: Ints
    chance: Floats
    estimates: Estimates
    missed: float


class _Candidates(NamedTuple):
    triples: Ints  # From the end that the search starts at.
    near: Floats  # [n, edges]: the estimate from there.
    far: Floats  # The one from the other end, or until that is asked its rate.
    chance: Floats  # An upper bound, until the other end is asked.
    certainty: Floats  # So is this. It and the rest are as in `Estimates`.
    logit: Floats
    signs: Floats
    rows: Floats
    kind: Ints

    def take(self, rows: np.ndarray) -> "_Candidates":
        return _Candidates(*(part[rows] for part in self))

    def joined(self, other: Self) -> "_Candidates":
        return _Candidates._make(np.concatenate(pair) for pair in zip(self, other, strict=True))

    @property
    def estimates(self) -> Estimates:
        return Estimates(
            combined(self.near, self.far), self.certainty, self.logit, self.signs, self.rows, self.kind
        )


def likeliest(
    origin: ForecastOrigin, within: int, top: int, wanted: EventFilter, budget: int = BUDGET
) -> LikeliestEvents:
    """The `top` events of the next `within` steps. One without any basis is not listed."""
    return _Search(origin, within, top, wanted).run(budget)


def likeliest_of_any(
    origin: ForecastOrigin, within: int, top: int, filters: list[EventFilter]
) -> LikeliestEvents:
    """The same for the events of several `filters`, of which no two let one event through."""
    triples, chances, estimates, missed = zip(
        *(likeliest(origin, within, top, each) for each in filters), strict=True
    )
    chance = np.concatenate(chances)
    all_triples, each = np.concatenate(triples), filters[0].each
    best = _best_of_each(
        chance, np.zeros(len(chance), dtype=int) if each is None else all_triples[:, each], top
    )
    joined = Estimates._make(map(np.concatenate, zip(*estimates, strict=True)))
    return LikeliestEvents(all_triples[best], chance[best], joined.take(best), max(missed))


def _best_of_each(chance: Floats, lists: Ints, top: int) -> Ints:
    """The rows with the `top` chances of each of their `lists`, likeliest first."""
    order = np.lexsort((-chance, lists))
    places = np.arange(len(order)) - np.searchsorted(lists[order], lists[order])
    kept = np.sort(order[places < top])
    return kept[np.argsort(-chance[kept], kind="stable")]


class _Search:
    def __init__(self, origin: ForecastOrigin, within: int, top: int, wanted: EventFilter) -> None:
        self._origin, self._within, self._top, self._wanted = origin, within, top, wanted
        self._backwards = wanted.subject is None and (wanted.object is not None or wanted.each == OBJECT)
        self._only = None if self._backwards else wanted.object
        # The column that tells which list an event is on, as the search reads events.
        self._column = OBJECT - wanted.each if self._backwards and wanted.each is not None else wanted.each
        lists = 1 if wanted.each is None else max(origin.pasts.entities, 2 * origin.pasts.relations)
        # For each list, the chance to beat, and the bound on what was dropped.
        self._least, self._missed = np.zeros((2, lists))
        known = origin.pasts.known
        self._earlier = known.triples[known.first_step < origin.step]  # Sorted, as the search reads them.
        if self._backwards:
            self._earlier = unique_rows(origin.reversed(self._earlier))[0]
        self._earlier_queries = origin.pasts.query_codes(*self._earlier[:, SUBJECT_RELATION].T)

    def run(self, budget: int) -> LikeliestEvents:
        origin, queries = self._origin, self._queries(_RATED * budget)
        rates = origin.rates(queries)
        bounds = self._bounds(queries, rates)
        waiting = np.argsort(-bounds, kind="stable")[: np.count_nonzero(rates[:, -1])]
        pool = best = self._candidates(np.zeros((0, 3), dtype=np.int64), rates[:0], np.zeros(0))
        size = _FIRST_ROUND
        each = max(_ANSWERS_A_QUERY, 4 * (self._top + 250) // max(len(waiting), 1))
        if self._column is not None:
            each, budget = max(each, 4 * self._top), budget * _MORE_FOR_LISTS
        while budget > 0 and (len(waiting) or len(pool.chance)):
            due, waiting = np.split(waiting, [min(size, (budget + 1) // 2)])
            if len(due):
                pool = pool.joined(self._answers(queries[due], rates[due], each))
            pool, settled, spent = self._settle(pool, min(size, max(budget - len(due), 1)))
            best = best.joined(settled)
            best = best.take(_best_of_each(best.chance, self._lists(best.triples), self._top))
            self._raise_the_bar(best)
            pool = pool.take(pool.chance > self._least[self._lists(pool.triples)])
            waiting = waiting[bounds[waiting] > self._to_beat(queries[waiting])]
            budget = budget - len(due) - spent
            size = min(2 * size, _LARGEST_ROUND)
        dropped = self._missed[self._missed > self._least]
        missed = max(each.max(initial=0) for each in (dropped, pool.chance, bounds[waiting]))
        triples = origin.reversed(best.triples) if self._backwards else best.triples
        return LikeliestEvents(triples, best.chance, best.estimates, float(missed))

    def _lists(self, events: Ints) -> Ints:
        return np.zeros(len(events), dtype=int) if self._column is None else events[:, self._column]

    def _to_beat(self, queries: Ints) -> Floats:
        """The chance that some answer to each query needs. If its answers go on different lists, none."""
        return np.zeros(len(queries)) if self._column == OBJECT else self._least[self._lists(queries)]

    def _raise_the_bar(self, best: _Candidates) -> None:
        """To enter a list that is full, an event must beat its last."""
        lists = self._lists(best.triples)
        last = np.full(len(self._least), np.inf)
        np.minimum.at(last, lists, best.chance)
        self._least = np.where(np.bincount(lists, minlength=len(last)) == self._top, last, 0)

    def _queries(self, most: int) -> Ints:
        """[Q, 2]: all that the wanted events could answer."""
        wanted, pasts = self._wanted, self._origin.pasts
        relations = np.arange(pasts.relations) if wanted.relation is None else np.array([wanted.relation])
        if (fixed_end := wanted.object if self._backwards else wanted.subject) is not None:
            directed = relations + pasts.relations * self._backwards
            return np.column_stack([np.full(len(directed), fixed_end), directed])

        facts = pasts.known.facts[pasts.known.between(0, self._origin.step)]
        ages = (facts[-1, STEP] - facts[:, STEP]) / (np.ptp(facts[:, STEP]) + 1)
        weights = sum(0.5 ** (ages / life) / life for life in _BUSY_HALF_LIVES)
        of_entity = np.bincount(facts[:, ENDS].ravel(), np.repeat(weights, 2)).astype(float)
        of_relation = np.bincount(facts[:, RELATION], weights, pasts.relations).astype(float)
        subjects, relations = np.flatnonzero(of_entity), relations[of_relation[relations] > 0]
        rows, columns = largest_products(of_entity[subjects], of_relation[relations], most)
        # A subject that has had a relation from either end is always considered.
        past = np.vstack([self._earlier[:, SUBJECT_RELATION], self._earlier[:, [OBJECT, RELATION]]])
        past[:, RELATION] %= pasts.relations
        queries = np.vstack(
            [
                past[np.isin(past[:, RELATION], relations)],
                np.column_stack([subjects[rows], relations[columns]]),
            ]
        )
        queries[:, RELATION] += pasts.relations * self._backwards
        return unique_rows(queries)[0] if len(queries) else queries

    def _earlier_answers(self, queries: Ints) -> tuple[Ints, Ints]:
        """The row of the query, and the entity."""
        codes = self._origin.pasts.query_codes(*queries.T)
        rows, items = items_of(*(np.searchsorted(self._earlier_queries, codes + n) for n in (0, 1)))
        return rows, self._earlier[items, OBJECT]

    def _bounds(self, queries: Ints, rates: Floats) -> Floats:
        """The most that any answer to each query could get. 0 only for a query without a rate."""
        bounds = self._first_time_bound(rates, np.ones(len(rates))) * (rates[:, -1] > 0)
        if not self._wanted.new_only:
            rows, entities = self._earlier_answers(queries)
            repeats = np.column_stack([queries[rows], entities])
            np.maximum.at(bounds, rows, self._candidates(repeats, rates[rows], np.ones(len(rows))).chance)
        return bounds

    def _first_time_bound(self, rates: Floats, shares: Floats) -> Floats:
        """The most that a first-time event could get, given one end's `rates` [n, edges] and its `shares`."""
        hazard = self._origin.calibration.first_time_hazard(CAP * rates * shares[:, None], shares)
        return -np.expm1(-at_window(hazard, self._origin.edges, self._within))

    def _candidates(self, triples: Ints, rates: Floats, shares: Floats) -> _Candidates:
        origin = self._origin
        near, far = rates * shares[:, None], origin.rates(origin.reversed(triples))
        estimates = Estimates.of(combined(near, far), shares, origin.own_past(triples))
        return _Candidates(triples, near, far, origin.chance(estimates, self._within), *estimates[1:])

    def _answers(self, queries: Ints, rates: Floats, each: int) -> _Candidates:
        """Those answers to `queries` that could make the list."""
        origin, parts = self._origin, []
        in_window = at_window(rates, origin.edges, self._within)
        for batch, scores in origin.answers(queries):
            shares = np.exp(scores)
            earlier = self._earlier_answers(queries[batch])
            weights = shares * in_window[batch, None].astype(np.float32)
            weights[earlier] = 0
            if self._only is not None:
                weights *= np.arange(weights.shape[1]) == self._only
            cut = self._cut(weights, each)
            dropped = (shares * ((weights <= cut) & (weights > 0))).max(axis=1)
            if dropped.any():
                np.maximum.at(
                    self._missed,
                    self._lists(queries[batch]),
                    self._first_time_bound(rates[batch], dropped) * (dropped > 0),
                )
            rows, entities = np.nonzero(weights > cut)
            at_most = self._first_time_bound(rates[batch][rows], shares[rows, entities])
            hopeful = at_most > self._to_beat(queries[batch])[rows]
            rows, entities = rows[hopeful], entities[hopeful]
            if not self._wanted.new_only:
                of_wanted = slice(None) if self._only is None else earlier[1] == self._only
                rows = np.append(rows, earlier[0][of_wanted])
                entities = np.append(entities, earlier[1][of_wanted])
            triples = np.column_stack([queries[batch][rows], entities])
            parts.append((triples, rates[batch][rows], shares[rows, entities]))
        candidates = self._candidates(*map(np.concatenate, zip(*parts, strict=True)))
        return candidates.take(
            (candidates.chance > self._least[self._lists(candidates.triples)]) & (candidates.far[:, -1] > 0)
        )

    def _cut(self, weights: Floats, each: int) -> Floats | float:
        """The weight above which a query has `each` answers: on average, if all are for one list."""
        if self._column == OBJECT or each >= weights.shape[1]:
            return 0.0
        if self._column is None:
            return np.partition(weights.ravel(), -each * len(weights))[-each * len(weights)]
        return np.partition(weights, -each, axis=1)[:, -each, None]

    def _settle(self, pool: _Candidates, most: int) -> tuple[_Candidates, _Candidates, int]:
        """Ask the `most` promising other ends. Returns the rest, those settled, and the number of queries."""
        if not len(pool.chance):
            return pool, pool, 0
        others = self._origin.reversed(pool.triples)
        rows = unique_rows(others[:, SUBJECT_RELATION])[1]
        promise = np.zeros(rows.max() + 1)
        np.maximum.at(promise, rows, pool.chance)
        chosen = np.isin(rows, np.argsort(-promise, kind="stable")[:most])
        settled = pool.take(chosen)
        shares = self._origin.probabilities(others[chosen])
        settled = settled._replace(
            far=settled.far * shares[:, None], certainty=np.minimum(settled.certainty, shares)
        )
        settled = settled._replace(chance=self._origin.chance(settled.estimates, self._within))
        possible = (settled.estimates.by_paths[:, -1] > 0) | (settled.kind == REPEAT)
        return pool.take(~chosen), settled.take(possible), min(most, len(promise))
