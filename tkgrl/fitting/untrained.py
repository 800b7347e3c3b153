"""Forecasts from a table alone, by the pretrained PathSum."""

import os
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.start import start_of
from tkgrl.answering.forecast import Forecast
from tkgrl.answering.predictor import Predictor
from tkgrl.core.devices import Device
from tkgrl.core.errors import UserError
from tkgrl.core.files import checked_path
from tkgrl.data.dataset import Dataset
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.evaluation.evaluator import EvaluationFacts, Evaluator
from tkgrl.evaluation.metrics import split_metrics
from tkgrl.evaluation.verdict import UNTRAINED, uselessness
from tkgrl.fitting.baselines import baseline_metrics, new_answers
from tkgrl.fitting.memory import check_memory
from tkgrl.graph.history import History
from tkgrl.runs.opening import build_model

_BACKTEST_FACTS, _TUNING_FACTS, _FEW_FACTS = 500, 200, 200


class Untrained(Predictor):
    """The pretrained PathSum on a table, as `without_training` returns it. It answers as a `Run` does.

    Attributes:
        dataset: The facts that it answers from.
        model: The `Forecaster`.
        agent: Its name in reports.
    """

    agent = "untrained pathsum"

    def __init__(self, dataset: Dataset, model: PathSum) -> None:
        super().__init__(dataset, {0: model.eval()})
        self.model = model
        # Time scales and leads are not taken from the facts of the backtest.
        model.adapt(self._known.history, dataset.train)

    @cached_property
    def backtest(self) -> dict[str, Any] | None:
        """The `test` metrics on the latest events, beside the `baselines`. None if it has too few steps."""
        saved = self.without_events
        data = saved.dataset
        if not (len(data.valid) and len(data.test) and data.split_by_time):
            return None
        tester = LatestEvaluator(data, "test", _BACKTEST_FACTS, saved._known.history)
        ranks = tester.ranks(saved.model.log_probabilities)
        baselines = baseline_metrics(
            ranks, tester, LatestEvaluator(data, "valid", _TUNING_FACTS, tester.history)
        )
        test = split_metrics(ranks, data)
        return {"agent": self.agent, "test": test, "baselines": baselines, "new_answers": new_answers(tester)}

    @property
    def _standing(self) -> tuple[str, ...]:
        return (UNTRAINED,)

    def _forecast(self, *given: Any, **named: Any) -> Forecast:
        forecast = super()._forecast(*given, **named)
        cautions = (self.standing if caution == UNTRAINED else caution for caution in forecast.cautions)
        return replace(forecast, cautions=tuple(cautions))

    @property
    def standing(self) -> str:
        """That it is untrained, and how the backtest went, in words. Each forecast has this as a caution."""
        opening, result = UNTRAINED, self.backtest
        if (count := self.dataset.num_facts) < _FEW_FACTS:
            opening += f" Its {count:,} event(s) are very few to go by."
        if result is None:
            return f"{opening} It has too few different times for a backtest."
        rivals = " and ".join(
            f"{100 * own['mrr']:.1f} for {name}" for name, own in result["baselines"].items()
        )
        events, mrr = result["test"]["queries"] // 2, result["test"]["mrr"]
        scored = f"MRR on {events:,} of the latest events is {100 * mrr:.1f}"
        return " ".join([f"{opening} Its {scored}, against {rivals}.", *uselessness(result).values()])


class LatestEvaluator(Evaluator):
    """Ranks only the latest `count` facts of a split, from a `history` that may go on past them."""

    def __init__(self, dataset: Dataset, split: str, count: int, history: History) -> None:
        self._count, self._whole = count, history
        super().__init__(dataset, split)

    def _facts(self) -> EvaluationFacts:
        true = self.dataset.split(self.split)
        latest = true[true[:, 3] >= true[-self._count :][0, 3]]
        sample = latest[np.linspace(0, len(latest) - 1, min(len(latest), self._count)).astype(np.int64)]
        return EvaluationFacts(self._whole, sample, latest)


def without_training(
    table: DatasetSource,
    start: str | os.PathLike[str] = "pretrained",
    device: Device = "auto",
    **options: Any,
) -> Untrained:
    """Forecast from a table at once, with PathSum's pretrained weights. Nothing is written.

    Args:
        table: Whatever `load_dataset` takes.
        start: `pretrained` for the shipped weights, or a file of their width from `pretrain_weights`.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        options: How to read the table, as in `load_dataset`.
    """
    data, config = (
        load_dataset(table, **options),
        PathSumConfig(
            start=start if isinstance(start, str) else str(checked_path(start, "The file of weights")),
            review=False,
        ),
    )
    if start_of(config) == "random":
        raise UserError("Without training, random weights forecast nothing. Leave out start.")
    check_memory("pathsum", config, data)
    return Untrained(data, cast(PathSum, build_model(PathSum, config, data, device)))
