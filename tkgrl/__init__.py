"""Forecast events on temporal knowledge graphs, and show why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from tkgrl.errors import DataWarning, UserError

if TYPE_CHECKING:
    from tkgrl.comparison.comparing import compare_runs
    from tkgrl.data.dataset import Dataset
    from tkgrl.data.loading import load_dataset
    from tkgrl.evaluation.policies import evaluate_policy
    from tkgrl.forecaster import Config, Forecaster, Names
    from tkgrl.runs.contract import ContractError, check_forecaster
    from tkgrl.runs.fitting import fit
    from tkgrl.runs.opening import load_run
    from tkgrl.runs.run import Run
    from tkgrl.runs.tuning import tune_settings

__version__ = "0.1.0"
__all__ = [
    "Config",
    "ContractError",
    "DataWarning",
    "Dataset",
    "Forecaster",
    "Names",
    "Run",
    "UserError",
    "check_forecaster",
    "compare_runs",
    "evaluate_policy",
    "fit",
    "load_dataset",
    "load_run",
    "tune_settings",
]

# Imported on first use: `describe` and the environments should not wait for torch.
_HOMES = {
    "Config": "tkgrl.forecaster",
    "Dataset": "tkgrl.data.dataset",
    "Forecaster": "tkgrl.forecaster",
    "Run": "tkgrl.runs.run",
    "fit": "tkgrl.runs.fitting",
    "load_dataset": "tkgrl.data.loading",
    "load_run": "tkgrl.runs.opening",
    "ContractError": "tkgrl.runs.contract",
    "check_forecaster": "tkgrl.runs.contract",
    "Names": "tkgrl.forecaster",
    "compare_runs": "tkgrl.comparison.comparing",
    "evaluate_policy": "tkgrl.evaluation.policies",
    "tune_settings": "tkgrl.runs.tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tkgrl' has no attribute {name!r}")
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
