"""The paths behind a model's answers, scaled so that they add up to its probabilities."""

import math

from tkgrl.core.arrays import Floats, Ints
from tkgrl.core.errors import UserError
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, locked
from tkgrl.interfaces.paths import GivesPaths, Path


def evidence_of(
    model: Forecaster, history: History, query: Ints, answers: Ints, scores: Floats, limit: int
) -> list[tuple[list[Path], float]]:
    """Each answer's `limit` heaviest paths, and the factor that scaled them to its log-probability."""
    if not isinstance(model, GivesPaths):
        raise UserError(f"{type(model).__name__} gives no evidence for its forecasts. Use predict instead.")
    with locked(model):
        supports, evidence = list(model.support(history, query, answers, limit)), []
    for answer, support in zip(answers, supports, strict=True):
        factor = math.exp(scores[answer]) / support.total if support.total > 1e-300 else 1.0
        heaviest = sorted((path for path in support.paths if path.weight > 0), key=lambda path: -path.weight)
        evidence.append(([path.scaled(factor) for path in heaviest[:limit]], factor))
    return evidence
