"""The data and the evaluator of each task."""

from tkgrl.data.dataset import Dataset
from tkgrl.data.one_shot import OneShotSettings, one_shot_periods
from tkgrl.data.shuffled import for_interpolation
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.interpolation import InterpolationEvaluator
from tkgrl.evaluation.negative_sets import NegativeSetEvaluator
from tkgrl.evaluation.one_shot import OneShotEvaluator
from tkgrl.evaluation.protocol import Protocol
from tkgrl.evaluation.timing import TimeEvaluator
from tkgrl.forecaster import Config
from tkgrl.graph.splits import check_forecastable
from tkgrl.tasks import Task


def data_for(task: Task, dataset: Dataset, config: Config) -> Dataset:
    """What a run for `task` keeps of `dataset`. Refused if the task cannot be set on it."""
    if task == "interpolation":
        return for_interpolation(dataset)
    if task == "one-shot":
        one_shot_periods(dataset, _one_shot_settings(config))
    else:
        check_forecastable(dataset)
    return dataset


def evaluator_for(dataset: Dataset, split: str, protocol: Protocol, config: Config) -> Evaluator:
    if protocol.filter == "tgb":
        return NegativeSetEvaluator(dataset, split, protocol)
    if protocol.task == "one-shot":
        return OneShotEvaluator(dataset, split, protocol, _one_shot_settings(config))
    kinds = {"interpolation": InterpolationEvaluator, "time": TimeEvaluator}
    return kinds.get(protocol.task, Evaluator)(dataset, split, protocol)


def _one_shot_settings(config: Config) -> OneShotSettings:
    return config if isinstance(config, OneShotSettings) else OneShotSettings()
