"""The sequences of relations that an agent relies on, for each relation that is asked."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch

from tkgrl._utils import progress
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import printable
from tkgrl.data.columns import (
    OBJECT,
    QUERY_STEP,
    RELATION,
    STEP,
    SUBJECT,
    queries_of,
)
from tkgrl.data.graph.history import History
from tkgrl.forecasts.explaining import evidence_of
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import Path

_ANSWERS, _PATHS, _LISTED = 5, 5, 5

_Pattern = tuple[int | str, ...]  # For each step its relation or inverse, or else its kind.


@torch.no_grad()
def patterns(model: Forecaster, history: History, test_facts: Ints, sample: int) -> list[dict[str, Any]]:
    """For each relation of `test_facts` [Q, 4], commonest first, the patterns of a `sample` of queries.

    A pattern's `share` is of the probability on the top paths of the top answers, and `right` is the part
    of that which ended on a true answer.
    """
    rng = np.random.default_rng(0)
    summaries = []
    half = history.num_relations
    relations, counts = np.unique(test_facts[:, RELATION], return_counts=True)
    with progress.bar("patterns", int(np.minimum(counts, sample).sum()), " queries") as bar:
        for relation in relations[np.lexsort((relations % half, -counts))].tolist():
            facts = test_facts[test_facts[:, RELATION] == relation]
            queries = queries_of(rng.permutation(facts)[:sample])
            weights: dict[_Pattern, Floats] = defaultdict(lambda: np.zeros(2))  # In all, and right.
            for query in queries:
                true = facts[
                    (facts[:, SUBJECT] == query[SUBJECT]) & (facts[:, STEP] == query[QUERY_STEP]), OBJECT
                ]
                for pattern, weight, answer in _used(model, history.until(query[QUERY_STEP]), query):
                    weights[pattern] += weight, weight if answer in true else 0
                bar.update()
            total = sum(weight for weight, _ in weights.values())
            listed = [
                {
                    "steps": [_step(model, step) for step in pattern],
                    "share": weight / total,
                    "right": right / weight,
                }
                for pattern, (weight, right) in sorted(weights.items(), key=lambda item: -item[1][0])[
                    :_LISTED
                ]
            ]
            name = model.names.relations[relation % half]
            side = "object" if relation < half else "subject"
            summaries.append(
                {"relation": name, "asks_for": side, "queries": len(queries), "patterns": listed}
            )
    return summaries


def _used(model: Forecaster, history: History, query: Ints) -> Iterator[tuple[_Pattern, float, int]]:
    scores = model.log_probabilities(history, query[None])[0]
    answers = np.argsort(-scores, kind="stable")[:_ANSWERS]
    supports = evidence_of(model, history, query, answers, scores, _PATHS)
    for answer, (paths, _) in zip(answers.tolist(), supports, strict=True):
        for path in paths:
            readings = _readings(path)
            yield from ((pattern, path.weight / len(readings), answer) for pattern in readings if path.weight)


def _readings(path: Path) -> list[_Pattern]:
    """A step that stands on facts of several relations counts for each of them alike."""
    return list(
        product(
            *(
                sorted({edge[1] for edge in hop.edges}) if hop.kind == "fact" else [hop.kind]
                for hop in path.hops
            )
        )
    )


def _step(model: Forecaster, step: int | str) -> dict[str, Any]:
    if isinstance(step, str):
        return {"kind": step}
    backwards, relation = divmod(step, model.num_relations)
    return {"kind": "fact", "relation": model.names.relations[relation], "backwards": bool(backwards)}


def patterns_text(summaries: list[dict[str, Any]]) -> str:
    lines = [
        "Patterns, from the given name X to the answer. Share: of the probability on the top paths.",
        "Right: how much of that ended on a true answer.",
    ]
    for summary in summaries:
        repetition = {
            "kind": "fact",
            "relation": summary["relation"],
            "backwards": summary["asks_for"] == "subject",
        }
        lines += ["", f"X {_arrow(repetition)} ?  ({summary['queries']:,} queries)", "    share  right"]
        for pattern in summary["patterns"]:
            route = " . ".join(map(_arrow, pattern["steps"])) or "(stays)"
            lines.append(f"  {pattern['share']:>7.0%}{pattern['right']:>7.0%}  X {route} ?")
    return "\n".join(map(printable, lines))


def _arrow(step: dict[str, Any]) -> str:
    if step["kind"] != "fact":
        return f"({step['kind']})"
    return f"<--[{step['relation']}]--" if step["backwards"] else f"--[{step['relation']}]-->"
