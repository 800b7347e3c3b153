"""Rules, which are chains of relations: finding those that join a fact's ends, and following one.

Nothing here learns. Each step is offered facts by relation, and weighs them by their recency.
"""

from typing import NamedTuple

import numpy as np

from tkgrl._kernels.walks import largest
from tkgrl._utils.arrays import Bools, Floats, Ints, items_of, owners, run_starts, unique_rows
from tkgrl._utils.errors import quoted
from tkgrl.data.columns import OBJECT, STEP, SUBJECT
from tkgrl.data.dataset import Dataset, among
from tkgrl.data.graph.history import History, Windows
from tkgrl.envs.candidates import States, by_relation

Rule = tuple[int, ...]  # The relation or inverse of each hop.
ANY_RELATION = -1

_FIRST_FACTS, _LATER_FACTS = 256, 48  # On offer at the first hop, and at each later one.
_PATHS_KEPT = 400  # From each end of a fact, after each hop.


class _Paths(NamedTuple):
    """Paths from some starts, in the order of those."""

    start: Ints  # Its row among them.
    entity: Ints  # Where it ends.
    weight: Floats
    relations: Ints  # [paths, hops]

    def take(self, rows: Ints | Bools) -> "_Paths":
        return _Paths(self.start[rows], self.entity[rows], self.weight[rows], self.relations[rows])


def _started(entities: Ints) -> _Paths:
    count = len(entities)
    return _Paths(np.arange(count), entities, np.ones(count), np.empty((count, 0), dtype=np.int64))


def _offered(history: History, paths: _Paths, now: Ints) -> Windows:
    rows = len(paths.start)
    limit, yes = (
        np.full(rows, _LATER_FACTS if paths.relations.shape[1] else _FIRST_FACTS),
        np.ones(rows, bool),
    )
    return by_relation(
        history, States(paths.entity, now[paths.start], limit, np.ones_like(limit), None, yes, ~yes)
    )


def _heaviest(start: Ints, weight: Floats, count: int) -> Ints:
    """The positions, in order, of each start's `count` largest weights."""
    if not len(start):
        return start
    offsets = np.append(run_starts(start), len(start))
    return largest(offsets, weight.astype(np.float32), np.full(len(offsets) - 1, count))


def _longer(paths: _Paths, facts: Windows, allowed: Bools) -> _Paths:
    """The heaviest of each start's paths, after one more of their `allowed` `facts`."""
    items = np.flatnonzero(allowed)
    parent = owners(facts.offsets)[items]
    weight = paths.weight[parent] / np.maximum(facts.gap[items], 1)
    kept = _heaviest(paths.start[parent], weight, _PATHS_KEPT)
    items, parent = items[kept], parent[kept]
    relations = np.column_stack([paths.relations[parent], facts.relation[items]])
    return _Paths(paths.start[parent], facts.entity[items].astype(np.int64), weight[kept], relations)


def joining_rules(history: History, facts: Ints, most_hops: int, least_facts: int, each: int) -> list[Rule]:
    """Of each length, the `each` rules that join the ends of the most `facts` [F, 4], by earlier facts.

    Paths grow from both ends and meet in the middle. A rule must join at least `least_facts`.
    """
    halves = []
    for end, hops in ((SUBJECT, (most_hops + 1) // 2), (OBJECT, most_hops // 2)):
        levels = [_started(facts[:, end])]
        for _ in range(hops):
            paths = levels[-1]
            offered = _offered(history, paths, facts[:, STEP])
            start = paths.start[owners(offered.offsets)]
            levels.append(_longer(paths, offered, offered.entity != facts[start, end]))
        halves.append(levels)
    return [
        rule
        for hops in range(1, most_hops + 1)
        for rule in _commonest(history, halves[0][(hops + 1) // 2], halves[1][hops // 2], least_facts)[:each]
    ]


def _commonest(history: History, forth: _Paths, back: _Paths, least_facts: int) -> list[Rule]:
    """The rules of the paths that `forth` and `back` make where they meet, commonest first."""
    keys, back_keys = (paths.start * history.num_entities + paths.entity for paths in (forth, back))
    order = np.argsort(back_keys, kind="stable")
    first, second = items_of(*(np.searchsorted(back_keys[order], keys, side) for side in ("left", "right")))
    if not len(first):
        return []
    # A column of zeros lets half a rule have no hops.
    (heads, head), (tails, tail) = (
        unique_rows(np.pad(paths.relations, ((0, 0), (1, 0)))) for paths in (forth, back)
    )
    starts = int(forth.start.max()) + 1
    joins = np.sort((head[first] * len(tails) + tail[order[second]]) * starts + forth.start[first])
    codes, counts = np.unique(joins[run_starts(joins)] // starts, return_counts=True)
    best = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts >= least_facts), _PATHS_KEPT)]
    head, tail = np.divmod(codes[best], len(tails))
    inverses = (tails[tail, :0:-1] + history.num_relations) % (2 * history.num_relations)
    return list(map(tuple, np.column_stack([heads[head, 1:], inverses]).tolist()))


def rule_hits(
    history: History, facts: Ints, true: Ints, rule: Rule, first_stops: tuple[Ints, Ints] | None = None
) -> Bools:
    """For each of `facts` [F, 4], whether `rule` leads from its subject to its object more than elsewhere.

    The objects of the `true` facts, which include these, are no rivals. `first_stops` are offsets and
    entities: for each fact, the only ones to which the first hop may lead.
    """
    paths, entities = _started(facts[:, SUBJECT]), history.num_entities
    for hop, relation in enumerate(rule):
        offered = _offered(history, paths, facts[:, STEP])
        start = paths.start[owners(offered.offsets)]
        allowed = (offered.entity != facts[start, SUBJECT]) & (
            (offered.relation == relation) | (relation < 0)
        )
        if first_stops is not None and not hop:
            stops = owners(first_stops[0]) * entities + first_stops[1]
            allowed &= np.isin(start * entities + offered.entity, stops)
        paths = _longer(paths, offered, allowed)
        # Paths that end alike go on as one.
        _, firsts, alike = np.unique(
            paths.start * entities + paths.entity, return_index=True, return_inverse=True
        )
        paths = paths.take(firsts)._replace(weight=np.bincount(alike, paths.weight).astype(float))
    is_right = paths.entity == facts[paths.start, OBJECT]
    right, rival = np.zeros((2, len(facts)))
    right[paths.start[is_right]] = paths.weight[is_right]
    ends = facts[paths.start]
    ends[:, OBJECT] = paths.entity
    is_wrong = ~among(ends, true)
    np.maximum.at(rival, paths.start[is_wrong], paths.weight[is_wrong])
    return right > rival


def rule_in_words(data: Dataset, rule: Rule) -> str:
    steps = (divmod(relation, data.num_relations) for relation in rule)
    return " then ".join(
        quoted(data.relations[relation]) + " backwards" * inverse for inverse, relation in steps
    )
