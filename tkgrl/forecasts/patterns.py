"""The rules that an agent relies on, for each relation that is asked, and how each does by itself.

A rule, or pattern, is the sequence of relations that some paths follow. The agent's paths say which rules it
uses, and how recent their facts are. Each rule is then followed from every held-out query, by no model.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch

from tkgrl._utils import progress
from tkgrl._utils.arrays import Ints, unique_rows
from tkgrl.data.columns import ALWAYS, OBJECT, QUERY_STEP, RELATION, STEP, SUBJECT, queries_of
from tkgrl.data.graph.history import History
from tkgrl.forecasts.explaining import evidence_of
from tkgrl.forecasts.following import KINDS, Follower, PatternStep
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import Hop, Path, as_stated

_ANSWERS, _PATHS, _LISTED = 5, 5, 5
_LEAST_SHARE = 0.005  # Of the first rule's weight, for another to be listed.
_COVERED = 0.95  # Of a rule's weight, by the paths whose facts are `within` its age.
_MOST_WALKS = 5_000_000  # At one step of a rule.

_Pattern = tuple[int | str, ...]  # For each step its relation or inverse, or else its kind.


class _Use(NamedTuple):
    """One path that follows a pattern."""

    weight: float
    is_right: bool
    age: int  # Of its oldest dated fact, in steps. 0 if it has none.
    fact: Ints  # The query with the path's answer.


@torch.no_grad()
def patterns(model: Forecaster, history: History, test_facts: Ints, sample: int) -> list[dict[str, Any]]:
    """For each relation of `test_facts` [Q, 4], commonest first, the patterns of a `sample` of queries.

    docs/depth.md says what each figure counts.
    """
    follower = Follower(history, model.names.entities)
    summaries = []
    half = history.num_relations
    relations, counts = np.unique(test_facts[:, RELATION], return_counts=True)
    with progress.bar("patterns", int(np.minimum(counts, sample).sum()), " queries") as bar:
        for relation in relations[np.lexsort((relations % half, -counts))].tolist():
            facts = test_facts[test_facts[:, RELATION] == relation]
            # A stream for each, so that a relation's rules do not depend on which others are listed.
            queries = queries_of(np.random.default_rng(0).permutation(facts)[:sample])
            uses = defaultdict[_Pattern, list[_Use]](list)
            for query in queries:
                true = facts[(queries_of(facts) == query).all(axis=1), OBJECT]
                for pattern, use in _used(model, history.until(query[QUERY_STEP]), query, true):
                    uses[pattern].append(use)
                bar.update()
            weights = {pattern: sum(use.weight for use in each) for pattern, each in uses.items()}
            whole, heaviest = sum(weights.values()), sorted(weights, key=lambda pattern: -weights[pattern])
            listed = [
                {
                    "steps": [_step(model, step) for step in pattern],
                    "share": weights[pattern] / whole,
                    "right": sum(use.weight for use in uses[pattern] if use.is_right) / weights[pattern],
                    **_held_out(follower, history, pattern, _usual_age(uses[pattern]), facts),
                    "example": _example(model, uses[pattern]),
                }
                for pattern in heaviest[:_LISTED]
                if weights[pattern] >= _LEAST_SHARE * weights[heaviest[0]]
            ]
            name = model.names.relations[relation % half]
            side = "object" if relation < half else "subject"
            summaries.append(
                {"relation": name, "asks_for": side, "queries": len(queries), "patterns": listed}
            )
    return summaries


def _used(model: Forecaster, history: History, query: Ints, true: Ints) -> Iterator[tuple[_Pattern, _Use]]:
    scores = model.log_probabilities(history, query[None])[0]
    answers = np.argsort(-scores, kind="stable")[:_ANSWERS]
    supports = evidence_of(model, history, query, answers, scores, _PATHS)
    for answer, (paths, _) in zip(answers.tolist(), supports, strict=True):
        for path in (path for path in paths if path.weight):
            readings = _readings(path)
            for pattern in readings:
                ages = (
                    _age(hop, step, int(query[QUERY_STEP]))
                    for hop, step in zip(path.hops, pattern, strict=True)
                )
                yield (
                    pattern,
                    _Use(
                        path.weight / len(readings),
                        answer in true,
                        max(ages, default=0),
                        np.insert(query, OBJECT, answer),
                    ),
                )


def _readings(path: Path) -> list[_Pattern]:
    """A step that stands on facts of several relations counts for each of them alike."""
    choices = (
        sorted({edge[RELATION] for edge in hop.edges}) if hop.kind == "fact" else [hop.kind]
        for hop in path.hops
    )
    return list(product(*choices))


def _age(hop: Hop, step: int | str, now: int) -> int:
    """That of the latest fact by which `hop` can be read as `step`."""
    edges = hop.all_edges
    steps = edges[:, STEP] if isinstance(step, str) else edges[edges[:, RELATION] == step, STEP]
    return 0 if not len(steps) or ALWAYS in steps else now - int(steps.max())


def _usual_age(uses: list[_Use]) -> int:
    weights, ages = np.array([(use.weight, use.age) for use in uses]).T
    return int(np.quantile(ages, _COVERED, weights=weights, method="inverted_cdf"))


def _held_out(
    follower: Follower, history: History, pattern: _Pattern, age: int, facts: Ints
) -> dict[str, Any]:
    """How `pattern` does on the queries of `facts`, which have one relation, over facts of at most `age`."""
    relation = int(facts[0, RELATION])
    steps = [
        PatternStep(step, relation, age) if isinstance(step, str) else PatternStep("fact", step, age)
        for step in pattern
    ]
    if any(step.kind not in KINDS for step in steps):
        return dict.fromkeys(("within", "checked", "cases", "support", "precision"))
    queries, rows = unique_rows(facts[:, [STEP, SUBJECT]])
    now, subjects = queries.T
    ends, checked = follower.ends(steps, subjects, now, _MOST_WALKS)
    # What the background states is known already, so it is no forecast, and no mistake either.
    known, _ = follower.ends([PatternStep("fact", relation, 0)], subjects, now, _MOST_WALKS)
    is_true = np.isin(ends, rows * history.num_entities + facts[:, OBJECT])
    cases, support = int((is_true | ~np.isin(ends, known)).sum()), int(is_true.sum())
    precision = support / cases if cases else None
    return {
        "within": age or None,
        "checked": checked,
        "cases": cases,
        "support": support,
        "precision": precision,
    }


def _example(model: Forecaster, uses: list[_Use]) -> dict[str, Any]:
    """The question and answer of its heaviest path that was right, or else of its heaviest."""
    use, names = max(uses, key=lambda use: (use.is_right, use.weight)), model.names
    subject, relation, object_, step = as_stated(tuple(use.fact.tolist()), model.num_relations)
    return {
        "subject": names.entities[subject],
        "relation": names.relations[relation],
        "object": names.entities[object_],
        "time": names.timeline.label_if_dated(step),
        "happened": bool(use.is_right),
    }


def _step(model: Forecaster, step: int | str) -> dict[str, Any]:
    if isinstance(step, str):
        return {"kind": step}
    backwards, relation = divmod(step, model.num_relations)
    return {"kind": "fact", "relation": model.names.relations[relation], "backwards": bool(backwards)}
