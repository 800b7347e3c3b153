"""The paths behind a model's answers, scaled so that they add up to its probabilities."""

import math
from typing import Any

from tkgrl.core.arrays import Floats, Ints
from tkgrl.core.errors import UserError
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, locked
from tkgrl.interfaces.paths import GivesOneShotPaths, GivesPaths, Path, Support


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
            supports = model.support_like(history, query[[0, 2]], example, answers, limit)
    return scaled_evidence(supports, answers, scores, limit)


def scaled_evidence(
    supports: list[Support], answers: Ints, scores: Floats, limit: int
) -> list[tuple[list[Path], float]]:
    evidence = []
    for answer, support in zip(answers, supports, strict=True):
        factor = math.exp(scores[answer]) / support.total if support.total > 1e-300 else 1.0
        heaviest = sorted((path for path in support.paths if path.weight > 0), key=lambda path: -path.weight)
        evidence.append(([path.scaled(factor) for path in heaviest[:limit]], factor))
    return evidence
