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
from tkgrl.errors import UserError, choose
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.critics import check_critic, top_beliefs
from tkgrl.evaluation.dispatch import evaluator_for
from tkgrl.evaluation.protocol import Filter, HistoryMode, Protocol
from tkgrl.evidence.faithfulness import faithfulness
from tkgrl.evidence.patterns import patterns
from tkgrl.forecaster import Config, Forecaster
from tkgrl.graph.history import History
from tkgrl.graph.splits import split_history
from tkgrl.registry import check_task
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.predictor import Predictor
from tkgrl.runs.storage import read_json
from tkgrl.tasks import Task, trained_as
from tkgrl.training import Scorer


class Run(Predictor):
    """Evaluates, scores, predicts and explains with a run's best weights.

    A `refitted` model has seen every fact, so it answers only for times after the last.
    """

    def __init__(
        self, folder: RunFolder, model: Forecaster, dataset: Dataset, refitted: Forecaster | None = None
    ) -> None:
        later = {} if refitted is None else {dataset.num_steps: refitted.eval()}
        manifest = folder.manifest()
        super().__init__(dataset, {0: model.eval(), **later}, manifest.task)
        self._folder, self.model = folder, model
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
        task: Task | None = None,
    ) -> dict[str, Any]:
        """`{split: metrics, "protocol": ...}`, with `train_seconds` if the run is finished.

        `task` defaults to the one that the run was trained for.
        """
        protocol = Protocol(filter, history, self.task if task is None else task)
        self.check_task(protocol.task)
        evaluator = evaluator_for(self.dataset, split, protocol, self.config)
        timing = {"train_seconds": self.metrics.get("train_seconds")} if self._folder.finished else {}
        metrics = evaluator.measure(self.model, progress)
        return {split: metrics, "agent": self.agent, "protocol": evaluator.describe(), **timing}

    def check_task(self, task: Task) -> None:
        """Refuse a task that the model lacks, or whose held-out facts this run may have trained on."""
        check_task(type(self.model), task)
        if trained_as(task) != trained_as(self.task):
            raise UserError(
                f"{self.path} was trained for the {self.task} task, whose splits are not those of the "
                f"{task} task. Train again with --task {task}."
            )

    def score(self, queries: ArrayLike, history: ArrayLike | None = None) -> Floats:
        """Log-probabilities [Q, entities] for `(subject, relation, step)` ids, each from earlier facts.

        `history`, ints [F, 4] without inverses, takes the place of the run's own facts.
        A run for interpolation reads facts of all dates instead: its training facts, or `history`.
        """
        data = self.dataset
        asked = data.checked_queries(queries)
        if len(asked) * data.num_entities > limits.SCORES:
            most = limits.SCORES // data.num_entities
            raise UserError(f"{len(asked):,} queries are too many for one array. Score {most:,} at a time.")
        facts = None if history is None else data.checked_facts(history, "history")
        view = self._history if facts is None else self._view(facts)
        scorer: Scorer = self._log_probabilities
        if self.task == "interpolation":
            scorer = self._interpolator(data.train if facts is None else facts)
        distinct, rows = distinct_queries(asked)
        scores: Floats = np.empty((0, data.num_entities), dtype=np.float32)
        for batch, part in scored_batches(scorer, view, distinct):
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
        self.check_task("entity")
        check_critic(self.dataset, dataset, str(self.path))
        view, asked = (
            split_history(dataset, split, history),
            with_inverses(dataset.split(split), dataset.num_relations),
        )
        return top_beliefs(self.model.log_probabilities, view, asked, top, progress)

    def _sampled(self, split: str, history: HistoryMode, sample: int) -> tuple[History, Ints]:
        limits.check_count("sample", sample, 1, limits.QUERIES)
        choose("split", split, ("valid", "test"))
        self.check_task("entity")
        data = self.dataset
        return split_history(data, split, history), with_inverses(data.split(split), data.num_relations)

    def _log_probabilities(self, history: History, queries: Ints) -> Floats:
        return self._model_at(queries[0, 2]).log_probabilities(history, queries)
