"""The interpolation task: a fact is hidden among known facts of all dates."""

from functools import cached_property
from typing import Any

import numpy as np

from tkgrl.evaluation.evaluator import Evaluator, Material
from tkgrl.forecaster import Forecaster
from tkgrl.graph.history import History
from tkgrl.graph.surroundings import Surroundings
from tkgrl.training import Scorer


def interpolating(model: Forecaster, known: Surroundings) -> Scorer:
    """The model's scores from `known`, whatever history is passed."""
    return lambda _, queries: model.checked_extra("score_between", known, queries)


class InterpolationEvaluator(Evaluator):
    """The model sees the training facts, and no others."""

    def scorer(self, model: Forecaster) -> Scorer:
        return interpolating(model, self._known)

    def lessons(self) -> dict[str, Any]:
        return {"facts": self.dataset.train, "history": self.history, "surroundings": self._known}

    def _material(self) -> Material:
        data = self.dataset
        true = data.facts if self.split == "test" else np.concatenate([data.train, data.valid])
        return Material(
            History.of(data.train, data.num_entities, data.num_relations), data.split(self.split), true
        )

    @cached_property
    def _known(self) -> Surroundings:
        return Surroundings.of(self.dataset.train, self.dataset.num_entities, self.dataset.num_relations)
