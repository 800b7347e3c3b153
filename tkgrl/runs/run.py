"""A trained forecaster with its data: what `fit` and `load_run` return."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tkgrl import limits
from tkgrl.agents.reranked import Reranked
from tkgrl.arrays import Floats, Ints, distinct_queries
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.envs.beliefs import Beliefs
from tkgrl.errors import UserError
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.critics import check_critic, top_beliefs
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import Filter, HistoryMode, Protocol, Task
from tkgrl.evidence.faithfulness import faithfulness
from tkgrl.evidence.patterns import patterns
from tkgrl.forecaster import Config, Forecaster
from tkgrl.graph.history import History
from tkgrl.graph.splits import split_history
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.predictor import Predictor
from tkgrl.runs.storage import read_json


class Run(Predictor):
    """Evaluates, scores, predicts and explains with a run's best weights.

    A `refitted` model has seen every fact, so it answers only for times after the last.
    """

    def __init__(
        self, folder: RunFolder, model: Forecaster, dataset: Dataset, refitted: Forecaster | None = None
    ) -> None:
        later = {} if refitted is None else {dataset.num_steps: refitted.eval()}
        super().__init__(dataset, {0: model.eval(), **later})
        self._folder, self.model = folder, model
        manifest = folder.manifest()
        self.agent = f"{manifest.agent}+{manifest.critic}" if isinstance(model, Reranked) else manifest.agent

    def __repr__(self) -> str:
        return f"Run({self.agent!r} on {self.dataset.name!r}, in {str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def config(self) -> Config:
        return self.model.config

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        if not self._folder.finished:
            raise UserError(
                f"{self.path} is unfinished, so it has no metrics. Resume it, or call evaluate()."
            )
        return read_json(self._folder.metrics_file)

    def evaluate(
        self,
        split: str = "test",
        filter: Filter = "time-aware",
        history: HistoryMode = "single-step",
        progress: bool = False,
        task: Task = "entity",
    ) -> dict[str, Any]:
        """`{split: metrics, "protocol": ...}`, with `train_seconds` if the run is finished."""
        evaluator = Evaluator(self.dataset, split, Protocol(filter, history, task))
        timing = {"train_seconds": self.metrics.get("train_seconds")} if self._folder.finished else {}
        scorer = self.model.log_probabilities if task == "entity" else self.model.checked_relation_score
        metrics = evaluator.metrics(scorer, progress)
        return {split: metrics, "agent": self.agent, "protocol": evaluator.describe(), **timing}

    def score(self, queries: ArrayLike, history: ArrayLike | None = None) -> Floats:
        """Log-probabilities [Q, entities] for `(subject, relation, step)` ids, each from earlier facts.

        `history`, ints [F, 4] without inverses, takes the place of the run's own facts.
        """
        data = self.dataset
        asked = data.checked_queries(queries)
        if len(asked) * data.num_entities > limits.SCORES:
            most = limits.SCORES // data.num_entities
            raise UserError(f"{len(asked):,} queries are too many for one array. Score {most:,} at a time.")
        view = self._history if history is None else self._view(data.checked_facts(history, "history"))
        distinct, rows = distinct_queries(asked)
        scores: Floats = np.empty((0, data.num_entities), dtype=np.float32)
        for batch, part in scored_batches(self._log_probabilities, view, distinct):
            if not batch.start:
                scores = np.empty((len(asked), data.num_entities), dtype=part.dtype)
            wanted = np.flatnonzero((rows >= batch.start) & (rows < batch.stop))
            scores[wanted] = part[rows[wanted] - batch.start]
        return scores

    def faithfulness(
        self,
        split: str = "test",
        history: HistoryMode = "single-step",
        sample: int = 100,
        progress: bool = False,
    ) -> dict[str, Any]:
        """How far a `sample` of forecasts fall without their evidence, and without other facts instead."""
        return faithfulness(self.model, *self._sampled(split, history, sample), sample, progress)

    def patterns(
        self,
        split: str = "test",
        history: HistoryMode = "single-step",
        sample: int = 20,
        progress: bool = False,
    ) -> list[dict[str, Any]]:
        """The sequences of relations behind a `sample` of each relation's forecasts."""
        return patterns(self.model, *self._sampled(split, history, sample), sample, progress)

    def beliefs(
        self, dataset: Dataset, split: str, history: HistoryMode, top: int, progress: bool = False
    ) -> Beliefs:
        """As a critic: the `top` answers to each query of a split of `dataset`, from the facts before it."""
        check_critic(self.dataset, dataset, str(self.path))
        view, asked = (
            split_history(dataset, split, history),
            with_inverses(dataset.split(split), dataset.num_relations),
        )
        return top_beliefs(self.model.log_probabilities, view, asked, top, progress)

    def _sampled(self, split: str, history: HistoryMode, sample: int) -> tuple[History, Ints]:
        limits.check_count("sample", sample, 1, limits.QUERIES)
        evaluator = Evaluator(self.dataset, split, Protocol(history=history))
        return evaluator.history, evaluator.asked

    def _log_probabilities(self, history: History, queries: Ints) -> Floats:
        return self._model_at(queries[0, 2]).log_probabilities(history, queries)
