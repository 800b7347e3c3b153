"""The one evaluator, which ranks the facts of a split by any scores."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tkgrl._utils import progress
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import choose
from tkgrl._utils.tensors import Scores
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset, check_dated, with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.graph.splits import asked_facts, split_history
from tkgrl.evaluation.metrics import split_metrics
from tkgrl.evaluation.protocol import STATIC_HISTORY, Protocol, task_description
from tkgrl.evaluation.ranks import Ranker, Ranks
from tkgrl.evaluation.temperature import calibrating
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.training import Scorer


class EvaluationFacts(NamedTuple):
    """What one split is evaluated on."""

    history: History  # What the model sees.
    facts: Ints  # What it is asked for.
    true: Ints  # What the time-aware filter removes.


class Evaluator:
    """Ranks one split of a dataset under one protocol, for any number of scorers.

    This class sets the entity and relation tasks. Its subclasses change what is asked and what is visible.
    """

    def __init__(self, dataset: Dataset, split: str, protocol: Protocol | None = None) -> None:
        choose("split", split, ("valid", "test"))
        self.dataset = dataset
        self.split = split
        self.protocol = protocol or Protocol()
        self._ranks_relations = task_description(self.protocol.task).ranks_relations
        self.history, facts, true = self._facts()
        self.asked = with_inverses(facts, dataset.num_relations)
        if self.protocol.sides != "both":
            self.asked = np.split(self.asked, 2)[self.protocol.sides == "subject"]
        self._ranker = self._new_ranker(true)
        if (every := self.protocol.history_every) is not None:
            check_dated(dataset, "--history-every")
            # A step is never cut in two, so its facts stay hidden until all of them have been ranked.
            self._ranker.updates = dataset.split(split)[::every, STEP]
        self._candidates: dict[str, str] = {}

    def narrow(self, candidates: Sequence[Ints], label: str) -> None:
        """Rank the answer of each row of `asked` only among its `candidates`, and state that as `label`."""
        self._ranker.candidates_of, self._candidates = candidates.__getitem__, {"candidates": label}

    def ranks(self, scorer: Scorer, batch_size: int | None = None) -> Ranks:
        """The rank of each row of `asked`: the facts from their subjects, then from their objects."""
        with progress.bar(self.split, len(self.asked), " queries") as bar:
            return self._ranker.rank(scorer, self.history, batch_size, bar.update)

    def reciprocal_ranks(self, scorings: Callable[[History, Ints], Iterable[Scores]]) -> Floats:
        """[ways, queries]: those under each of several ways of scoring that share their work."""
        return np.array([1 / ranks.mean for ranks in self._ranker.rank_each(scorings, self.history)])

    def metrics(self, scorer: Scorer) -> dict[str, Any]:
        """MRR and Hits@k of `scorer`, overall and for the parts of the split."""
        return self.metrics_of(self.ranks(scorer))

    def metrics_of(self, ranks: Ranks) -> dict[str, Any]:
        return split_metrics(ranks, self.dataset, by_side=not self._ranks_relations)

    def scorer(self, model: Forecaster) -> Scorer:
        """The model's raw scores for this task."""
        return model.checked_relation_score if self._ranks_relations else model.checked_score

    def final_scorer(self, model: Forecaster) -> Scorer:
        """The scores of a finished model as users get them, since a temperature can merge raw ones."""
        scorer = self.scorer(model)
        if self._ranks_relations:
            return scorer
        return (
            model.log_probabilities_on_device if scorer == model.checked_score else calibrating(model, scorer)
        )

    def measure(self, model: Forecaster) -> dict[str, Any]:
        """All that is reported of a finished model."""
        return self.metrics(self.final_scorer(model))

    def measure_in_detail(self, model: Forecaster) -> tuple[dict[str, Any], Ranks]:
        """What `measure` gives, and the rank and the probability of each answer."""
        scorer = self.final_scorer(model)
        normalise = _log_softmax if self._ranks_relations else _as_they_are
        ranks = self.ranks_in_detail(scorer, normalise)
        if type(self).measure is not Evaluator.measure:
            return self.measure(model), ranks
        return split_metrics(ranks, self.dataset, by_side=not self._ranks_relations), ranks

    def ranks_in_detail(self, scorer: Scorer, normalise: Callable[[Scores], Scores]) -> Ranks:
        """`ranks`, with each answer's probability. `normalise` turns scores into log-probabilities."""
        with progress.bar(self.split, len(self.asked), " queries") as bar:
            return self._ranker.rank(scorer, self.history, None, bar.update, normalise)

    def training_view(self) -> dict[str, Any]:
        """What a model may train on for this task, as fields of its `Context`."""
        return {"facts": asked_facts(self.dataset, "train"), "history": split_history(self.dataset, "train")}

    def describe(self) -> dict[str, Any]:
        """The protocol and the data, to stand beside any figure."""
        data = self.dataset
        about: dict[str, Any] = self.protocol.describe() | self._candidates
        if data.static:
            about |= {
                "filter": "raw" if self.protocol.filter == "raw" else "static",
                "history": STATIC_HISTORY,
            }
        if data.asked_relations:
            about["relations"] = [data.relations[relation] for relation in data.asked_relations]
        return about | {"dataset": data.name, "fingerprint": data.fingerprint, "synthetic": data.synthetic}

    def _facts(self) -> EvaluationFacts:
        data = self.dataset
        true = known_by(data, self.split) if data.static else data.split(self.split)
        history = split_history(data, self.split, self.protocol.history)
        return EvaluationFacts(history, asked_facts(data, self.split), true)

    def _new_ranker(self, true: Ints) -> Ranker:
        data, filter, relations = self.dataset, self.protocol.filter, self.dataset.num_relations
        known = with_inverses(data.facts if filter == "static" and not data.static else true, relations)
        return Ranker(self.asked, known, filter, 2 * relations if self._ranks_relations else None)


def known_by(data: Dataset, split: str) -> Ints:
    """The facts of `split` and of the splits before it. So the test facts have no say in validation."""
    return data.facts if split == "test" else np.concatenate([data.train, data.valid])


def _as_they_are(scores: Scores) -> Scores:
    return scores


def _log_softmax(scores: Scores) -> Scores:
    return torch.as_tensor(scores).log_softmax(dim=1)
