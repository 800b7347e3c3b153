"""A trained forecaster with its data: what `fit` and `load_run` return."""

import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tkgrl import limits
from tkgrl.agents.reranked import Reranked
from tkgrl.arrays import Floats, Ints, distinct_queries
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.timeline import Time
from tkgrl.envs.beliefs import Beliefs
from tkgrl.errors import DataWarning, UserError, quoted
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.critics import check_critic, top_beliefs
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import Filter, HistoryMode, Protocol, Task
from tkgrl.evidence.asking import ask, ask_relation
from tkgrl.evidence.forecast import Forecast
from tkgrl.forecaster import Config, Forecaster
from tkgrl.graph.history import History
from tkgrl.graph.splits import split_history
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.storage import read_json


class Run:
    """Evaluates, scores, predicts and explains with a run's best weights."""

    def __init__(self, folder: RunFolder, model: Forecaster, dataset: Dataset) -> None:
        self._folder, self.model, self.dataset = folder, model.eval(), dataset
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
        for batch, part in scored_batches(self.model.log_probabilities, view, distinct):
            if not batch.start:
                scores = np.empty((len(asked), data.num_entities), dtype=part.dtype)
            wanted = np.flatnonzero((rows >= batch.start) & (rows < batch.stop))
            scores[wanted] = part[rows[wanted] - batch.start]
        return scores

    def predict(
        self,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        time: Time | None = None,
        top: int = 10,
    ) -> Forecast:
        """The likeliest objects of `subject`, or subjects of `object`, from the facts before `time`.

        Given both and no `relation`, the likeliest relations.
        `time` defaults to the step after the last fact.
        """
        if relation is None and subject is not None and object is not None:
            step = self._step(time)
            pair = np.array([self._entity(subject, step), self._entity(object, step), step])
            return ask_relation(self.model, self._history, pair, top)
        return ask(self.model, self._history, self._query(subject, relation, object, time), top)

    def explain(
        self,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        time: Time | None = None,
        top: int = 5,
        paths: int = 3,
    ) -> Forecast:
        """`predict`, with the likeliest `paths` to each answer."""
        return ask(self.model, self._history, self._query(subject, relation, object, time), top, paths)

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

    @cached_property
    def _history(self) -> History:
        return self._view(self.dataset.facts)

    def _view(self, facts: Ints) -> History:
        return History.of(facts, self.dataset.num_entities, self.dataset.num_relations)

    def _query(
        self, subject: str | None, relation: str | None, object: str | None, time: Time | None
    ) -> Ints:
        data = self.dataset
        if (subject is None) == (object is None) or relation is None:
            raise UserError(
                "Give a relation, and either a subject or an object: the other side is forecast. "
                "To forecast the relation, give predict a subject and an object alone."
            )
        relation_id = data.relations.find(relation) + (subject is None) * data.num_relations
        step = self._step(time)
        return np.array([self._entity(str(object if subject is None else subject), step), relation_id, step])

    def _step(self, time: Time | None) -> int:
        return self.dataset.num_steps if time is None else self.dataset.timeline.step(time)

    def _entity(self, name: str, step: int) -> int:
        data = self.dataset
        entity = data.entities.find(name)
        if not self._history.degree(np.array([entity]), step)[0]:
            name, when = quoted(data.entities[entity]), data.timeline.label(step)
            warnings.warn(
                f"{name} has no facts before {when}, so this is a guess.", DataWarning, stacklevel=4
            )
        return entity
