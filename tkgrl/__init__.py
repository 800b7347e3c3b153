"""Forecast events on temporal knowledge graphs, and show why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from tkgrl.core.errors import DataWarning, UserError

if TYPE_CHECKING:
    from tkgrl.answering.forecast import Forecast
    from tkgrl.answering.outlook import Brief, Outlook
    from tkgrl.answering.when import TimeForecast
    from tkgrl.checks.contract import ContractError, check_forecaster
    from tkgrl.comparison.comparing import compare_runs
    from tkgrl.data.dataset import Dataset
    from tkgrl.data.loading import load_dataset
    from tkgrl.evaluation.policies import evaluate_policy
    from tkgrl.evidence.outlooks import Event
    from tkgrl.fitting.fit import fit
    from tkgrl.fitting.pretraining import pretrain_weights
    from tkgrl.fitting.untrained import Untrained, without_training
    from tkgrl.interfaces.forecaster import Config, Forecaster, Names
    from tkgrl.runs.opening import load_run
    from tkgrl.runs.run import Run
    from tkgrl.tuning.search import tune_settings

__version__ = "0.1.0"
__all__ = [
    "Brief",
    "Config",
    "ContractError",
    "DataWarning",
    "Dataset",
    "Event",
    "Forecast",
    "Forecaster",
    "Names",
    "Outlook",
    "Run",
    "TimeForecast",
    "Untrained",
    "UserError",
    "check_forecaster",
    "compare_runs",
    "evaluate_policy",
    "fit",
    "load_dataset",
    "load_run",
    "pretrain_weights",
    "tune_settings",
    "without_training",
]

# Imported on first use: `describe` and the environments should not wait for torch.
_HOMES = {
    "Forecast": "tkgrl.answering.forecast",
    "Outlook": "tkgrl.answering.outlook",
    "Brief": "tkgrl.answering.outlook",
    "Event": "tkgrl.evidence.outlooks",
    "TimeForecast": "tkgrl.answering.when",
    "Config": "tkgrl.interfaces.forecaster",
    "Dataset": "tkgrl.data.dataset",
    "Forecaster": "tkgrl.interfaces.forecaster",
    "Run": "tkgrl.runs.run",
    "fit": "tkgrl.fitting.fit",
    "pretrain_weights": "tkgrl.fitting.pretraining",
    "Untrained": "tkgrl.fitting.untrained",
    "without_training": "tkgrl.fitting.untrained",
    "load_dataset": "tkgrl.data.loading",
    "load_run": "tkgrl.runs.opening",
    "ContractError": "tkgrl.checks.contract",
    "check_forecaster": "tkgrl.checks.contract",
    "Names": "tkgrl.interfaces.forecaster",
    "compare_runs": "tkgrl.comparison.comparing",
    "evaluate_policy": "tkgrl.evaluation.policies",
    "tune_settings": "tkgrl.tuning.search",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


gymnasium.register(
    "tkgrl/TemporalWalk-v0",
    entry_point="tkgrl.envs.single:TemporalWalkEnv",
    vector_entry_point="tkgrl.envs.vector:TemporalWalkVectorEnv",
)
gymnasium.register(
    "tkgrl/ClueSearch-v0",
    entry_point="tkgrl.envs.clue_search:ClueSearchEnv",
    vector_entry_point="tkgrl.envs.clue_search:ClueSearchVectorEnv",
)
