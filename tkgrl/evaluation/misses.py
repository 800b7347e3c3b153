"""Why an answer was not ranked first: the first limit of the search that kept every walk from it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tkgrl._utils import limits, progress
from tkgrl._utils.arrays import Bools, Ints, distinct_queries, run_starts, sorting_order
from tkgrl.data.columns import OBJECT, RELATION, STEP, SUBJECT, queries_of
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.distances import Distances
from tkgrl.data.graph.history import History
from tkgrl.envs.walk import Walker
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.metrics import parts
from tkgrl.evaluation.ranks import Ranks
from tkgrl.interfaces.searching import Searches, SearchLimits

CAUSES = ("new_entity", "too_far", "time_rule", "action_cap", "pruned", "outranked")
NEW_ENTITY, TOO_FAR, TIME_RULE, ACTION_CAP, PRUNED, OUTRANKED = range(len(CAUSES))
NO_MISS = -1

_EXAMPLES = 3
_FIXED_REMEDIES = {
    "new_entity": "more history, or --background",
    "outranked": "more --epochs, or tkgrl tune",
}


@dataclass(frozen=True)
class Misses:
    """For each ranked fact.

    Attributes:
        cause: Its place among `CAUSES`, or `NO_MISS` if it was ranked first.
        hops: If it was too far, how far: more than `limits.HOPS` if no walk can be long enough.
        limits: Those of the search, if the model has one.
    """

    cause: Ints
    hops: Ints
    limits: SearchLimits | None

    def remedy(self, cause: int) -> str:
        """The setting that would help against `cause`."""
        remedies = {**_FIXED_REMEDIES, **(self.limits.remedies if self.limits else {})}
        if CAUSES[cause] in remedies:
            return remedies[CAUSES[cause]]
        hops = self.hops[self.cause == TOO_FAR]
        if hops.min() > limits.HOPS:
            return "more history or --background, since no walk joins them"
        return f"--hops {hops.min()} would reach {np.mean(hops == hops.min()):.0%} of these"


def find_misses(model: object, history: History, ranks: Ranks) -> Misses:
    """A model that takes no walks misses only new entities, and what it outranks."""
    asked, hops = ranks.asked, np.zeros(len(ranks.asked), dtype=np.int64)
    cause = np.where(ranks.mean > 1, OUTRANKED, NO_MISS)
    is_known = history.has_facts(asked[:, SUBJECT], asked[:, STEP]) & history.has_facts(
        asked[:, OBJECT], asked[:, STEP]
    )
    cause[(cause == OUTRANKED) & ~is_known] = NEW_ENTITY
    if not isinstance(model, Searches) or (search := model.search_limits()) is None:
        return Misses(cause, hops, None)

    # To answer with the subject itself takes no path.
    rows = np.flatnonzero((cause == OUTRANKED) & (asked[:, SUBJECT] != asked[:, OBJECT]))
    with progress.bar("misses", len(rows), " queries") as bar:
        unreached = rows[~_are_reached(model, history, asked[rows])]
        bar.update(len(rows) - len(unreached))
        distances = Distances(history)
        for row in unreached.tolist():
            cause[row], hops[row] = _limit_met(search, history, distances, asked[row])
            bar.update()
    return Misses(cause, hops, search)


def _are_reached(model: Searches, history: History, facts: Ints) -> Bools:
    reached = np.zeros(len(facts), dtype=bool)
    if not len(facts):
        return reached
    queries, places = distinct_queries(queries_of(facts))
    for batch, ends in scored_batches(model.walks_reach, history, queries):
        rows = np.flatnonzero((places >= batch.start) & (places < batch.stop))
        reached[rows] = ends[places[rows] - batch.start, facts[rows, OBJECT]]
    return reached


def _limit_met(search: SearchLimits, history: History, distances: Distances, fact: Ints) -> tuple[int, int]:
    """The cause for a `fact` that no walk reached, and the hops between its ends."""
    to_answer = distances.around(fact[OBJECT], fact[STEP], limits.HOPS)
    hops, walker = int(to_answer[fact[SUBJECT]]), Walker(history, search.rules)
    if hops > search.rules.hops:
        return TOO_FAR, hops
    if search.rules.limits_time and not _can_reach(walker, fact, to_answer, capped=False):
        return TIME_RULE, hops
    if "pruned" in search.remedies and _can_reach(walker, fact, to_answer, capped=True):
        return PRUNED, hops
    return ACTION_CAP, hops


def _can_reach(walker: Walker, fact: Ints, to_answer: Ints, capped: bool) -> bool:
    """Whether any walk ends on the object of `fact`. Only those that are near enough to it are followed."""
    rules = walker.rules
    if not capped:
        walker = replace(walker, rules=replace(rules, offer="latest"))
    walks = walker.start(queries_of(fact[None]))
    for hops_left in reversed(range(rules.hops)):
        states = walker.states(walks)
        if not capped:
            states = states._replace(limit=np.full_like(states.limit, 2 * limits.ROWS))
        actions = walker.actions_at(walks, states)
        walks = walker.step(walks, actions, np.flatnonzero(to_answer[actions.entity] <= hops_left))
        if not len(walks.entity) or (walks.entity == fact[OBJECT]).any():
            return bool(len(walks.entity))
        # Walks that have the same facts before them go on as one. Under a time rule alone, the walk whose
        # last fact is the latest has all that the others have.
        order = sorting_order(walks.dated_gap, walks.entity)
        by_time = rules.delta is not None or (capped and rules.time_rule != "any")
        walks = walks.take(order[run_starts(walks.entity[order], walks.dated_gap[order] * by_time)])
    return False


def misses_summary(misses: Misses, ranks: Ranks, data: Dataset) -> dict[str, Any]:
    """What `--misses` adds to a split's metrics: the counts by relation, and an account of each cause."""
    by_relation = {}
    for relation, rows in parts("relation", ranks.asked, data).items():
        counts = Counter(misses.cause[rows].tolist())
        by_relation[relation] = {"queries": len(rows)} | {name: counts[n] for n, name in enumerate(CAUSES)}
    causes = {}
    for number, name in enumerate(CAUSES):
        if len(rows := np.flatnonzero(misses.cause == number)):
            shown = rows[np.unique(np.linspace(0, len(rows) - 1, _EXAMPLES).astype(int))]
            examples = [_example(ranks, row, data) for row in shown.tolist()]
            causes[name] = {"queries": len(rows), "remedy": misses.remedy(number), "examples": examples}
    return {"misses": by_relation, "miss_causes": causes}


def _example(ranks: Ranks, row: int, data: Dataset) -> dict[str, Any]:
    assert ranks.top is not None
    given, answer = (data.entities[ranks.asked[row, end]] for end in (SUBJECT, OBJECT))
    backwards, relation = divmod(int(ranks.asked[row, RELATION]), data.num_relations)
    return {
        "subject": answer if backwards else given,
        "relation": data.relations[relation],
        "object": given if backwards else answer,
        "time": data.timeline.label_if_dated(ranks.asked[row, STEP]),
        "side": "subject" if backwards else "object",
        "rank": float(ranks.mean[row]),
        "top_answer": data.entities[ranks.top[row]],
    }
