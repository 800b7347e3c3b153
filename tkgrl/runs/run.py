"""A trained forecaster with its data: what `fit` and `load_run` return."""

import os
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike

from tkgrl import limits
from tkgrl.arrays import Floats, Ints, distinct_queries
from tkgrl.data.dataset import Dataset
from tkgrl.data.timeline import Time
from tkgrl.errors import DataWarning, UserError, choose, quoted
from tkgrl.evaluation.batches import scored_batches
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import Filter, HistoryMode, Protocol
from tkgrl.evidence.asking import ask
from tkgrl.evidence.forecast import Forecast
from tkgrl.forecaster import Config, Forecaster, Names
from tkgrl.graph.history import History
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.seeding import seeded
from tkgrl.runs.storage import damaged, read_json
from tkgrl.settings import build_config

Device = Literal["auto", "cpu", "cuda"]


class Run:
    """Evaluates, scores, predicts and explains with a run's best weights."""

    def __init__(self, folder: RunFolder, model: Forecaster, dataset: Dataset) -> None:
        self._folder, self.model, self.dataset = folder, model.eval(), dataset
        self.agent = folder.manifest().agent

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
    ) -> dict[str, Any]:
        """`{split: metrics, "protocol": ...}`, with `train_seconds` if the run is finished."""
        evaluator = Evaluator(self.dataset, split, Protocol(filter, history))
        timing = {"train_seconds": self.metrics.get("train_seconds")} if self._folder.finished else {}
        metrics = evaluator.metrics(self.model.log_probabilities, progress)
        return {split: metrics, "protocol": evaluator.describe(), **timing}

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

        `time` defaults to the step after the last fact.
        """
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
            raise UserError("Give a relation, and either a subject or an object: the other side is forecast.")
        entity = data.entities.find(str(object if subject is None else subject))
        relation_id = data.relations.find(relation) + (subject is None) * data.num_relations
        step = data.num_steps if time is None else data.timeline.step(time)
        if not self._history.degree(np.array([entity]), step)[0]:
            name, when = quoted(data.entities[entity]), data.timeline.label(step)
            warnings.warn(
                f"{name} has no facts before {when}, so this is a guess.", DataWarning, stacklevel=3
            )
        return np.array([entity, relation_id, step])


def choose_device(device: Device) -> torch.device:
    choose("device", device, get_args(Device))
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("Torch finds no CUDA device. Use --device cpu, or install a CUDA build of torch.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def build_model(kind: type[Forecaster], config: Config, dataset: Dataset, device: Device) -> Forecaster:
    """A model with its first weights, which depend on the seed and not on the device."""
    place = choose_device(device)
    with seeded(config.seed, 0):
        return kind(config, Names(dataset.entities, dataset.relations, dataset.timeline)).to(place)


def saved_class(folder: RunFolder, plugin: str | type[Forecaster] | None) -> type[Forecaster]:
    """The class of the run in `folder`. What the folder names is imported only if it is registered."""
    agent = folder.manifest().agent
    if agent in FORECASTERS:
        return forecaster_class(agent)
    if plugin is None:
        raise UserError(
            f"{folder.path} was trained with {quoted(agent)}, which is not part of tkgrl. If you trust that "
            "code, name it with --plugin (to resume, --agent; in Python, plugin=)."
        )
    return forecaster_class(plugin)


def load_run(
    path: str | os.PathLike[str], plugin: str | type[Forecaster] | None = None, device: Device = "auto"
) -> Run:
    """Open a run folder. A plug-in's run needs its class, or its `package.module:Class`, as `plugin`."""
    folder = RunFolder(path)
    kind, dataset = saved_class(folder, plugin), folder.dataset()
    try:
        config = build_config(kind.config_class, folder.manifest().config)
    except UserError as error:
        raise damaged(folder.manifest_file, f"has a bad config ({str(error).rstrip('.')})") from None
    model = build_model(kind, config, dataset, device)
    folder.load_weights(model)
    if not folder.finished:
        warnings.warn(
            f"{folder.path} is unfinished: using its best weights so far.", DataWarning, stacklevel=2
        )
    return Run(folder, model, dataset)
