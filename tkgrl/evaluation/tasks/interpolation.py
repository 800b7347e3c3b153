"""The interpolation task: a fact is hidden among known facts of all dates."""

from functools import cached_property
from typing import Any

from tkgrl._utils.arrays import Ints
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.history import History, Surroundings
from tkgrl.data.splitting import for_interpolation
from tkgrl.evaluation.evaluator import EvaluationFacts, Evaluator, known_by
from tkgrl.evaluation.tasks.base import Task
from tkgrl.evaluation.temperature import calibrating
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.training import Scorer


def interpolating(model: Forecaster, known: Surroundings) -> Scorer:
    """The model's scores from `known`, whatever history is passed."""
    return lambda _, queries: model.checked_extra("score_between", known, queries)


class InterpolationEvaluator(Evaluator):
    """The model sees the training facts, and no others."""

    def scorer(self, model: Forecaster) -> Scorer:
        return interpolating(model, self._known)

    def training_view(self) -> dict[str, Any]:
        return {"facts": self.dataset.train, "history": self.history, "surroundings": self._known}

    def _facts(self) -> EvaluationFacts:
        data = self.dataset
        true = known_by(data, self.split)
        return EvaluationFacts(
            History.of(data.train, data.num_entities, data.num_relations), data.split(self.split), true
        )

    @cached_property
    def _known(self) -> Surroundings:
        return Surroundings.of(self.dataset.train, self.dataset.num_entities, self.dataset.num_relations)


class InterpolationTask(Task):
    method, ability = "score_between", "interpolate"
    has_own_splits = sees_later_facts = True
    visible_facts = "training facts of all dates"
    evaluator_class = InterpolationEvaluator

    def data(self, dataset: Dataset, config: Config) -> Dataset:
        return for_interpolation(dataset)

    def period_ends(self, dataset: Dataset) -> tuple[int, int]:
        return 0, 0  # It does not forecast, so no time is special.

    def scorer(self, model: Forecaster, facts: Ints) -> Scorer:
        raw = interpolating(model, Surroundings.of(facts, model.num_entities, model.num_relations))
        return calibrating(model, raw)
