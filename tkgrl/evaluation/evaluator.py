"""The one evaluator."""

from typing import Any

import numpy as np

from tkgrl import progress
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.errors import UserError, choose
from tkgrl.evaluation.metrics import split_metrics
from tkgrl.evaluation.protocol import Protocol
from tkgrl.evaluation.ranks import Ranker, Ranks
from tkgrl.graph.history import History
from tkgrl.training import Scorer


def check_forecastable(dataset: Dataset) -> None:
    """Refuse a dataset on which forecasting would leak or could not be measured."""
    if not all(map(len, (dataset.train, dataset.valid, dataset.test))):
        raise UserError(f"{dataset.name} has an empty split. It needs training, validation and test facts.")
    if not dataset.split_by_time:
        raise UserError(
            f"The splits of {dataset.name} overlap in time, so training would see the future. "
            "Split the facts so that valid starts after train ends, and test after valid."
        )


class Evaluator:
    """Ranks one split of a dataset under one protocol, for any number of scorers."""

    def __init__(self, dataset: Dataset, split: str, protocol: Protocol | None = None) -> None:
        choose("split", split, ("valid", "test"))
        check_forecastable(dataset)
        self.dataset, self.split, self.protocol = dataset, split, protocol or Protocol()
        facts, relations = dataset.split(split), dataset.num_relations
        # Validation runs during training, so its index does not even contain the test facts.
        past = np.concatenate([dataset.train, dataset.valid]) if split == "valid" else dataset.facts
        self.history = History.of(past, dataset.num_entities, relations)
        if self.protocol.history == "multi-step":
            self.history = self.history.until(facts[0, 3])
        known = dataset.facts if self.protocol.filter == "static" else facts
        self.asked = with_inverses(facts, relations)
        self._ranker = Ranker(self.asked, with_inverses(known, relations), self.protocol.filter)

    def ranks(self, scorer: Scorer, batch_size: int | None = None, show_progress: bool = False) -> Ranks:
        """The rank of each fact of the split from its subject, then of each from its object."""
        with progress.bar(self.split, len(self.asked), " queries", show_progress) as bar:
            return self._ranker.rank(scorer, self.history, batch_size, bar.update)

    def metrics(self, scorer: Scorer, show_progress: bool = False) -> dict[str, Any]:
        return split_metrics(self.ranks(scorer, show_progress=show_progress), self.dataset)

    def describe(self) -> dict[str, Any]:
        """The protocol and the data, to stand beside any figure."""
        data = self.dataset
        return self.protocol.describe() | {
            "dataset": data.name,
            "fingerprint": data.fingerprint,
            "synthetic": data.synthetic,
        }
