"""The pretrained PathSum, adapted to a table's facts before some step, with a backtest on those."""

from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.answering.as_of import Renumbered
from tkgrl.answering.numbering import Numbering, facts_between
from tkgrl.core.locks import Lock
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.splitting import split_facts
from tkgrl.evaluation.evaluator import EvaluationFacts, Evaluator
from tkgrl.evaluation.metrics import split_metrics
from tkgrl.fitting.baselines import baseline_metrics, new_answers
from tkgrl.graph.history import History

_BACKTEST_FACTS, _TUNING_FACTS = 500, 200


class Adapted(Renumbered):
    """Answers from the facts of `table` before the step `end`. It holds no later fact, and no later name."""

    agent = "untrained pathsum"

    def __init__(self, table: Dataset, end: int, pretrained: Callable[[Dataset], PathSum]) -> None:
        facts = facts_between(table, 0, end)
        self.numbering = Numbering.of_listed(table).including_facts(table, facts)
        (train, valid, test), _ = split_facts(self.numbering.facts(table, facts), table.timeline, None)
        data = Dataset(table.name, *self.numbering.vocabularies(table), table.timeline, train, valid, test)
        model = pretrained(data)
        super().__init__(data, {0: model})
        # Time scales and leads are not taken from the facts of the backtest.
        model.adapt(self._known.history, data.train)
        self._backtest: dict[str, Any] | None = None
        self._backtesting = Lock()

    def _renumbered(self, data: Dataset, since: int, numbering: Numbering) -> Self:
        """No walk ends on a name before it is known."""
        newer = super()._renumbered(data, since, numbering)
        if data.num_entities > self.dataset.num_entities:  # Otherwise they share one model.
            cast(PathSum, newer._model_at(0)).known_from = numbering.known_from
        return newer

    def backtest(self) -> dict[str, Any] | None:
        """On the latest facts that it was adapted to, beside the baselines. None with too few steps."""
        first = self.without_events
        data, history = first.dataset, first._known.history
        with first._backtesting:
            if first._backtest is None and len(data.test):
                tester = LatestEvaluator(data, "test", _BACKTEST_FACTS, history)
                validator = LatestEvaluator(data, "valid", _TUNING_FACTS, history)
                ranks = tester.ranks(first._model_at(0).log_probabilities)
                first._backtest = {
                    "agent": self.agent,
                    "test": split_metrics(ranks, data),
                    "baselines": baseline_metrics(ranks, tester, validator),
                    "new_answers": new_answers(tester),
                }
        return first._backtest


class LatestEvaluator(Evaluator):
    """Ranks only the latest `count` facts of a split, from a `history` that may go on past them."""

    def __init__(self, dataset: Dataset, split: str, count: int, history: History) -> None:
        self._count, self._whole = count, history
        super().__init__(dataset, split)

    def _facts(self) -> EvaluationFacts:
        true = self.dataset.split(self.split)
        latest = true[true[:, STEP] >= true[-self._count :][0, STEP]]
        sample = latest[np.linspace(0, len(latest) - 1, min(len(latest), self._count)).astype(np.int64)]
        return EvaluationFacts(self._whole, sample, latest)
