"""Released names whose code is gone, as thin layers over today's. Only `aliases.toml` refers to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, get_args

import numpy as np
import torch

from tkgrl._kernels import gated_scores
from tkgrl._kernels.compiling import compiled
from tkgrl.agents.pathsum import phases
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.time_scales import TimeScales
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.algorithms import reinforce
from tkgrl.algorithms.log_reward import LogReward
from tkgrl.algorithms.merged_walks import MergedWalks
from tkgrl.algorithms.policy import Policy
from tkgrl.core.arrays import Ints
from tkgrl.core.progress import showing
from tkgrl.data.dataset import Dataset
from tkgrl.envs.critic import CriticPredictions
from tkgrl.envs.rewards import Reward
from tkgrl.envs.walk import Walker
from tkgrl.evaluation.critics import top_predictions
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.ranks import Ranks
from tkgrl.fitting import baselines, critics, loop, refit
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Config, Forecaster
from tkgrl.interfaces.training import Scorer, Update
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs.checkpoint import TrainingState
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.run import Run
from tkgrl.tasks.base import task_named

Task = Literal["entity", "relation", "time", "interpolation", "one-shot"]
TASKS = get_args(Task)
SPACES = {name: forecaster_class(name).search_space for name in FORECASTERS}


def check_task(kind: type, task: str) -> None:
    task_named(task).check(kind)


def trained_as(task: str) -> str:
    return task_named(task).trained_as


def data_for(task: str, dataset: Dataset, config: Config) -> Dataset:
    return task_named(task).data(dataset, config)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    return compiled(function)


def gated_log_softmax(
    offsets: Ints, rows: Any, wanted: torch.Tensor, tables: Sequence[Any], gates: Sequence[Any]
) -> torch.Tensor:
    return gated_scores.gated_log_policy(offsets, rows, wanted, tables, gates)


def plain_gated_log_softmax(
    offsets: Ints, rows: Any, wanted: torch.Tensor, tables: Sequence[Any], gates: Sequence[Any]
) -> torch.Tensor:
    return gated_scores.plain_gated_log_policy(offsets, rows, wanted, tables, gates)


def top_beliefs(critic: Scorer, history: History, asked: Ints, top: int, shown: bool = False) -> Any:
    with showing(shown):
        return top_predictions(critic, history, asked, top)


def training_beliefs(critic: Run | None, config: Config, data: Dataset, progress: bool) -> Any:
    if critic is not None and critics.paid_answers(config):
        critics.check_usable(critic, data)
    with showing(progress):
        return critics.training_predictions(critic, config, data)


def refit_beliefs(critic: Run | None, config: Config, data: Dataset, progress: bool) -> Any:
    with showing(progress):
        return critics.refit_predictions(critic, config, data)


def against_baselines(ranks: Ranks, tester: Evaluator, progress: bool) -> dict[str, Any]:
    with showing(progress):
        return baselines.baseline_metrics(ranks, tester)


class Trainer(loop.Trainer):
    def __init__(
        self,
        model: Forecaster,
        dataset: Dataset,
        folder: RunFolder,
        show_progress: bool,
        beliefs: CriticPredictions | None = None,
    ) -> None:
        super().__init__(model, dataset, folder, beliefs)
        self._shown = show_progress

    def train(self) -> TrainingState:
        with showing(self._shown):
            return super().train()


class Refitter(refit.Refitter):
    def __init__(
        self,
        model: Forecaster,
        validated: Forecaster,
        dataset: Dataset,
        folder: RunFolder,
        show_progress: bool,
        beliefs: CriticPredictions | None,
    ) -> None:
        super().__init__(model, validated, dataset, folder, beliefs)
        self._shown = show_progress

    def train(self) -> TrainingState:
        with showing(self._shown):
            return super().train()


class PathSumTraining(phases.PathSumTraining):
    def __init__(
        self,
        config: PathSumConfig,
        pace: TimeScales,
        traces: Traces,
        facts: Ints,
        beliefs: CriticPredictions | None,
    ) -> None:
        super().__init__(config, pace, traces, facts, beliefs)


@dataclass(frozen=True)
class Reinforce:
    """Both objectives of the merged walks, as one estimator."""

    walker: Walker
    reward: Reward
    objective: str = "log-reward"
    rollouts: int = 64
    discount: float = 0.95
    guided: bool = False
    floor: float = 1e-3

    def update(self, policy: Policy, facts: Ints, rng: np.random.Generator, bonus: float = 0.0) -> Update:
        config = SimpleNamespace(
            entropy_bonus=bonus, guided=self.guided, reward_floor=self.floor, discount=self.discount
        )
        algorithm = reinforce.Reinforce(config) if self.objective == "reward" else LogReward(config)
        return algorithm.merged_update(
            MergedWalks(policy, self.walker, facts, self.rollouts, rng), self.reward
        )
