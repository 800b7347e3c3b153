"""Which facts a state is offered, where it could cross more than fit.

Each way is one function from a history and some `States` to their candidates. Background facts come first,
with a gap of 0, and then dated ones from the latest back.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tkgrl._kernels.candidates import take_in_turns
from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints, joined_rows, kept_items, owners, unique_rows
from tkgrl.data.graph.history import History, Windows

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

    def take(self, rows: Ints) -> "States":
        """Only those in `rows`."""
        entity, now, limit, min_gap, max_gap, distinct, spare = self
        farthest = None if max_gap is None else max_gap[rows]
        return States(
            entity[rows], now[rows], limit[rows], min_gap[rows], farthest, distinct[rows], spare[rows]
        )


def latest(history: History, states: States) -> Windows:
    """The latest facts. Where there are too many, dated and background ones get half of the places each."""
    entity, now, limit, min_gap, max_gap, distinct, spare = states
    if history.background is None:
        return history.latest_edges(entity, now, limit, min_gap, distinct, spare, max_gap)
    dated = history.latest_edges(entity, now, limit, min_gap, distinct, 0, max_gap)
    undated = history.background_edges(entity, now, limit - np.minimum(np.diff(dated.offsets), limit // 2))
    room = limit - np.diff(undated.offsets)
    fits = np.arange(len(dated.gap)) < (dated.offsets[:-1] + room)[owners(dated.offsets)]
    return with_spare(_joined(undated, Windows(*kept_items(dated, fits))), spare)


def by_relation(history: History, states: States) -> Windows:
    """The latest fact of each relation, then the second latest of each, and so on.

    So the many facts of a busy relation cannot bury the few of another.
    """
    if not history.is_dated:  # Background facts are stored in that order.
        return with_spare(history.background_edges(states.entity, states.now, states.limit), states.spare)
    max_gap = np.full(len(states.now), limits.STEPS) if states.max_gap is None else states.max_gap
    columns = states.entity, states.now, states.limit, states.min_gap, max_gap, states.distinct
    alike, rows = unique_rows(np.column_stack(columns))  # Many walks stand on the same hubs.
    parts = np.split(alike, range(_STATES_AT_ONCE, len(alike), _STATES_AT_ONCE))
    bounds, *fields = stacked(
        [_in_turns(history, States._make([*part.T, states.spare[:0]])) for part in parts]
    )
    starts, ends = bounds[rows] - states.spare, bounds[rows + 1]  # A spare slot copies the item before.
    offsets = np.append(0, (ends - starts).cumsum())
    items = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)
    return Windows(offsets, *(np.append(field, _UNSET).take(items) for field in fields))


OFFERS: dict[str, Callable[[History, States], Windows]] = {
    "latest": latest,
    "by-relation": by_relation,
}


def legal_facts(history: History, states: States) -> Windows:
    """All among which an offer chooses: of each kind, up to `FACTS_SEARCHED`. A limit of 0 gets none."""
    entity, now, limit, min_gap, max_gap, distinct, _ = states
    searched = np.maximum(limit, FACTS_SEARCHED) * (limit > 0)
    dated = history.latest_edges(entity, now, searched, min_gap, distinct, 0, max_gap)
    return (
        dated
        if history.background is None
        else _joined(history.background_edges(entity, now, searched), dated)
    )


def stacked(parts: Sequence[Windows]) -> Windows:
    """The rows of `parts`, one part after another."""
    offsets, *fields = zip(*parts, strict=True)
    return Windows(np.concatenate([[0], *map(np.diff, offsets)]).cumsum(), *map(np.concatenate, fields))


def _in_turns(history: History, states: States) -> Windows:
    legal = legal_facts(history, states)
    offsets = np.zeros_like(legal.offsets)
    relation = np.ascontiguousarray(legal.relation)
    items = take_in_turns(legal.offsets, relation, states.limit.copy(), 2 * history.num_relations, offsets)
    return Windows(offsets, *(column[items] for column in legal[1:]))


def _joined(first: Windows, second: Windows) -> Windows:
    return Windows(*joined_rows(first, second)) if len(second.gap) else first


def with_spare(edges: Windows, spare: Bools) -> Windows:
    """`edges`, with an unset slot at the start of each row that is to have one."""
    if not spare.any():
        return edges
    slots = np.zeros(np.count_nonzero(spare), dtype=np.int32)
    return Windows(*joined_rows((np.append(0, spare.cumsum()), slots, slots, slots), edges))
