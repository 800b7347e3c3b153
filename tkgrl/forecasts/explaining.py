"""A model's paths, in ids, scaled to add up to its probabilities."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, unique_rows
from tkgrl._utils.errors import UserError
from tkgrl.data.columns import QUERY_STEP, SUBJECT
from tkgrl.data.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, locked
from tkgrl.interfaces.paths import (
    GivesOneShotPaths,
    GivesPaths,
    Path,
    Support,
    as_stated,
    merged,
    stated_facts,
)

_FEW_EDGES = 100  # Python sorts so many sooner than NumPy. TITer has hundreds of such paths to a query.


def check_gives(model: Forecaster, ability: type, remedy: str = "Use predict instead.") -> None:
    if not isinstance(model, ability):
        raise UserError(f"{type(model).__name__} gives no evidence for its forecasts. {remedy}")


def evidence_of(
    model: Any,
    history: History,
    query: Ints,
    answers: Ints,
    scores: Floats,
    limit: int,
    example: Ints | None = None,
) -> list[tuple[list[Path], float]]:
    """Each answer's `limit` heaviest paths, and the factor that scaled them to its log-probability.

    With an `example`, that stands for the query's relation.
    """
    check_gives(model, GivesPaths if example is None else GivesOneShotPaths)
    with locked(model):
        if example is None:
            supports = list(model.support(history, query, answers, limit))
        else:
            supports = model.support_like(history, query[[SUBJECT, QUERY_STEP]], example, answers, limit)
    return scaled_evidence(supports, answers, scores, limit, history.num_relations)


def scaled_evidence(
    supports: list[Support], answers: Ints, scores: Floats, limit: int, relations: int
) -> list[tuple[list[Path], float]]:
    """Paths that stand on the same facts count as the heaviest of them."""

    def cited(path: Path) -> Hashable:
        edges = [hop.all_edges for hop in path.hops]
        if sum(map(len, edges)) > _FEW_EDGES:
            return unique_rows(facts_of([path], relations))[0].tobytes()
        facts = sorted(
            {as_stated(tuple(edge), relations) for hop_edges in edges for edge in hop_edges.tolist()}
        )
        return np.array(facts, dtype=np.int64).tobytes() if facts else path.hops

    evidence = []
    for answer, support in zip(answers, supports, strict=True):
        factor = math.exp(scores[answer]) / support.total if support.total > 1e-300 else 1.0
        alike = merged((path for path in support.paths if path.weight > 0), cited)[:limit]
        evidence.append(
            ([Path(factor * sum(p.weight for p in group), group[0].hops) for group in alike], factor)
        )
    return evidence


def facts_of(paths: list[Path], relations: int, most: int | None = None) -> Ints:
    """[n, 4]: the facts behind `paths`, each once: all of each hop, or the `most` that weighed most."""
    edges = (hop.all_edges[:most] for path in paths for hop in path.hops)
    return stated_facts(np.concatenate([np.zeros((0, 4), dtype=np.int64), *edges]), relations)
