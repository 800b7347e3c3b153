"""The one-shot task: relations that were never trained on, each forecast from its first fact."""

from dataclasses import fields, replace
from typing import Any, ClassVar

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.tensors import Scores
from tkgrl.data.columns import (
    QUERY_STEP,
    RELATION,
    SUBJECT,
    pairs_of,
)
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.one_shot import OneShotSettings, one_shot_periods, period_length
from tkgrl.evaluation.evaluator import EvaluationFacts, Evaluator
from tkgrl.evaluation.metrics import rank_metrics, split_metrics
from tkgrl.evaluation.protocol import Protocol
from tkgrl.evaluation.ranks import Ranks
from tkgrl.evaluation.tasks.base import Task
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.training import Scorer
from tkgrl.models.simple import recent_partners


class OneShotEvaluator(Evaluator):
    """The model sees the background facts before each query, and one example of the query's relation."""

    def __init__(self, dataset: Dataset, split: str, protocol: Protocol, settings: OneShotSettings) -> None:
        self._settings = settings
        self._periods = one_shot_periods(dataset, settings)
        super().__init__(dataset, split, protocol)

    def scorer(self, model: Forecaster) -> Scorer:
        return self._scorer(model, self._periods[self.split].supports)

    def training_view(self) -> dict[str, Any]:
        period = self._periods["train"]
        return {"facts": period.facts, "history": self._view(period.background)}

    def measure(self, model: Forecaster) -> dict[str, Any]:
        """The metrics, and two controls: the model with another relation's example, and a simple rule."""
        supports = self._periods[self.split].supports
        controls: dict[str, Scorer] = {"recent_partners": recent_partners}
        if len(supports) > 1:
            swapped = np.roll(supports, 1, axis=0)
            swapped[:, RELATION] = supports[:, RELATION]
            controls["swapped_support"] = self._scorer(model, swapped)
        ranks = self.ranks(self.scorer(model))
        train = self._periods["train"]
        metrics = split_metrics(
            ranks, replace(self.dataset, train=np.concatenate([train.background, train.facts]))
        )
        compared = {name: self.ranks(scorer) for name, scorer in controls.items()}
        return (
            metrics
            | self._by_relation(ranks)
            | {
                name: rank_metrics(theirs.mean) | self._by_relation(theirs)
                for name, theirs in compared.items()
            }
        )

    def describe(self) -> dict[str, Any]:
        chosen = {field.name: getattr(self._settings, field.name) for field in fields(OneShotSettings)}
        return super().describe() | chosen

    def _facts(self) -> EvaluationFacts:
        period = self._periods[self.split]
        return EvaluationFacts(self._view(period.background), period.facts, period.facts)

    def _view(self, facts: Ints) -> History:
        return History.of(facts, self.dataset.num_entities, self.dataset.num_relations)

    def _scorer(self, model: Forecaster, supports: Ints) -> Scorer:
        supports = with_inverses(supports, self.dataset.num_relations)
        by_relation = np.full((2 * self.dataset.num_relations, 3), -1)
        by_relation[supports[:, RELATION]] = pairs_of(supports)

        def score(history: History, queries: Ints) -> Scores:
            return model.checked_extra(
                "score_like", history, queries[:, [SUBJECT, QUERY_STEP]], by_relation[queries[:, RELATION]]
            )

        return score

    def _by_relation(self, ranks: Ranks) -> dict[str, Any]:
        """The mean of each relation's MRR, since a few large ones can dominate the mean over queries."""
        relations = ranks.asked[:, RELATION] % self.dataset.num_relations
        means = [(1 / ranks.mean[relations == relation]).mean() for relation in np.unique(relations)]
        return {"mrr_by_relation": float(np.mean(means)), "relations": len(means)}


class OneShotTask(Task):
    method, ability = "score_like", "forecast a relation from one example"
    has_own_splits = True
    visible_facts = "earlier background facts and one example"
    controls: ClassVar[dict[str, str]] = {
        "swapped_support": "with the support swapped",
        "recent_partners": "recent partners instead",
    }

    def data(self, dataset: Dataset, config: Config) -> Dataset:
        one_shot_periods(dataset, _settings(config))
        return dataset

    def period_ends(self, dataset: Dataset) -> tuple[int, int]:
        end = dataset.num_steps
        length = period_length(dataset.num_steps)
        return end - 2 * length, end - length

    def evaluator(self, dataset: Dataset, split: str, protocol: Protocol, config: Config) -> Evaluator:
        return OneShotEvaluator(dataset, split, protocol, _settings(config))

    def report_lines(self, metrics: dict[str, Any]) -> list[str]:
        return [f"Mean MRR of its {metrics['relations']} relation(s): {100 * metrics['mrr_by_relation']:.2f}"]

    def protocol_phrases(self, protocol: dict[str, Any]) -> list[str]:
        return [
            "assignment {assignment} of relations with {least_facts} to {most_facts} facts".format_map(
                protocol
            )
        ]


def _settings(config: Config) -> OneShotSettings:
    return config if isinstance(config, OneShotSettings) else OneShotSettings()
