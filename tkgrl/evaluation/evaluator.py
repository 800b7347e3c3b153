"""The one evaluator."""

from collections.abc import Callable, Iterable
from typing import Any

from tkgrl import progress
from tkgrl.arrays import Floats, Ints
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.errors import choose
from tkgrl.evaluation.metrics import split_metrics
from tkgrl.evaluation.protocol import Protocol
from tkgrl.evaluation.ranks import Ranker, Ranks
from tkgrl.graph.history import History
from tkgrl.graph.splits import split_history
from tkgrl.training import Scorer


class Evaluator:
    """Ranks one split of a dataset under one protocol, for any number of scorers."""

    def __init__(self, dataset: Dataset, split: str, protocol: Protocol | None = None) -> None:
        choose("split", split, ("valid", "test"))
        self.dataset, self.split, self.protocol = dataset, split, protocol or Protocol()
        facts, relations = dataset.split(split), dataset.num_relations
        self.history = split_history(dataset, split, self.protocol.history)
        known = dataset.facts if self.protocol.filter == "static" else facts
        self.asked = with_inverses(facts, relations)
        ranked = 2 * relations if self.protocol.task == "relation" else None
        self._ranker = Ranker(self.asked, with_inverses(known, relations), self.protocol.filter, ranked)

    def ranks(self, scorer: Scorer, batch_size: int | None = None, show_progress: bool = False) -> Ranks:
        """The rank of each fact of the split from its subject, then of each from its object."""
        with progress.bar(self.split, len(self.asked), " queries", show_progress) as bar:
            return self._ranker.rank(scorer, self.history, batch_size, bar.update)

    def mrrs(self, scorings: Callable[[History, Ints], Iterable[Floats]]) -> list[float]:
        """The MRR under each of several ways of scoring that share their work."""
        return [float((1 / ranks.mean).mean()) for ranks in self._ranker.rank_each(scorings, self.history)]

    def metrics(self, scorer: Scorer, show_progress: bool = False) -> dict[str, Any]:
        ranks = self.ranks(scorer, show_progress=show_progress)
        return split_metrics(ranks, self.dataset, by_side=self.protocol.task == "entity")

    def describe(self) -> dict[str, Any]:
        """The protocol and the data, to stand beside any figure."""
        data = self.dataset
        return self.protocol.describe() | {
            "dataset": data.name,
            "fingerprint": data.fingerprint,
            "synthetic": data.synthetic,
        }
