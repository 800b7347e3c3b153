"""Which facts a state is offered, where it could cross more than fit.

Each way is one function from a history and some `States` to their candidates. Background facts come first,
with a gap of 0, and then dated ones from the latest back.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from tkgrl._kernels.candidates import take_in_turns
from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints, joined_rows, kept_items, owners, unique_rows
from tkgrl.data.graph.history import History, Windows

OfferName = Literal["latest", "by-relation"]
OFFER_HELP = "where not all facts fit, offer the latest, or the latest of each relation in turn"

FACTS_SEARCHED = 4096  # Of an entity, for one of each relation. Bounds the cost of a hub.
_STATES_AT_ONCE = 2048  # Bounds the memory of those.
_UNSET = np.zeros(1, dtype=np.int32)


class States(NamedTuple):
    """Where some walks stand, and which facts are legal there. One row each."""

    entity: Ints
    now: Ints  # The query's step, from which gaps are counted.
    limit: Ints  # The most facts to offer.
    min_gap: Ints
    max_gap: Ints | None
    distinct: Bools  # Whether only the latest fact of each (relation, entity) pair is legal.
    spare: Bools  # Whether its row starts with an unset slot, for the caller's own action.


def latest(history: History, states: States) -> Windows:
    """The latest facts. Where there are too many, dated and background ones get half of the places each."""
    entity, now, limit, min_gap, max_gap, distinct, spare = states
    if history.background is None:
        return history.latest_edges(entity, now, limit, min_gap, distinct, spare, max_gap)
    dated = history.latest_edges(entity, now, limit, min_gap, distinct, 0, max_gap)
    undated = history.background_edges(entity, now, limit - np.minimum(np.diff(dated.offsets), limit // 2))
    room = limit - np.diff(undated.offsets)
    fits = np.arange(len(dated.gap)) < (dated.offsets[:-1] + room)[owners(dated.offsets)]
    return _with_spare(_joined(undated, Windows(*kept_items(dated, fits))), spare)


def by_relation(history: History, states: States) -> Windows:
    """The latest fact of each relation, then the second latest of each, and so on.

    So the many facts of a busy relation cannot bury the few of another.
    """
    if not history.is_dated:  # Background facts are stored in that order.
        return _with_spare(history.background_edges(states.entity, states.now, states.limit), states.spare)
    max_gap = np.full(len(states.now), limits.STEPS) if states.max_gap is None else states.max_gap
    columns = states.entity, states.now, states.limit, states.min_gap, max_gap, states.distinct
    alike, rows = unique_rows(np.column_stack(columns))  # Many walks stand on the same hubs.
    parts = [
        _in_turns(history, *part.T)
        for part in np.split(alike, range(_STATES_AT_ONCE, len(alike), _STATES_AT_ONCE))
    ]
    bounds = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum()
    starts, ends = bounds[rows] - states.spare, bounds[rows + 1]  # A spare slot copies the item before.
    offsets = np.append(0, (ends - starts).cumsum())
    items = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)
    _, *fields = zip(*parts, strict=True)
    return Windows(offsets, *(np.concatenate([*field, _UNSET]).take(items) for field in fields))


OFFERS: dict[str, Callable[[History, States], Windows]] = {
    "latest": latest,
    "by-relation": by_relation,
}


def _in_turns(
    history: History, entity: Ints, now: Ints, limit: Ints, min_gap: Ints, max_gap: Ints, distinct: Ints
) -> Windows:
    searched = np.maximum(limit, FACTS_SEARCHED)
    legal = history.latest_edges(entity, now, searched, min_gap, distinct, 0, max_gap)
    if history.background is not None:
        legal = _joined(history.background_edges(entity, now, limit), legal)
    offsets = np.zeros_like(legal.offsets)
    relation = np.ascontiguousarray(legal.relation)
    items = take_in_turns(legal.offsets, relation, limit.copy(), 2 * history.num_relations, offsets)
    return Windows(offsets, *(column[items] for column in legal[1:]))


def _joined(first: Windows, second: Windows) -> Windows:
    return Windows(*joined_rows(first, second)) if len(second.gap) else first


def _with_spare(edges: Windows, spare: Bools) -> Windows:
    if not spare.any():
        return edges
    slots = np.zeros(np.count_nonzero(spare), dtype=np.int32)
    return Windows(*joined_rows((np.append(0, spare.cumsum()), slots, slots, slots), edges))
