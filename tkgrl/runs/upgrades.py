"""The format version of run folders, and all that it takes to read those of earlier releases.

A folder is never changed by being read. `tests/test_released_runs.py` opens stored runs of each version.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from tkgrl.core.errors import is_out_of_memory
from tkgrl.runs.storage import damaged

FORMAT = 3

# For each format version, and each class by name: the attributes with weights that it renamed.
RENAMED_WEIGHTS: dict[int, dict[str, dict[str, str]]] = {
    2: {
        "tkgrl.agents.pathsum.agent.PathSum": {"pace": "time_scales"},
        "tkgrl.agents.titer.network.TiterNetwork": {
            "wanted": "expected_action",
            "wanted_bias": "expected_action_bias",
        },
        "tkgrl.agents.cluster.searcher.Searcher": {"wanted": "expected_action"},
    },
}

# For each config class by name: the value that a setting has in a run that lacks it. Every setting that is
# added or given another default after a release needs the value here under which a model behaves as it did,
# or a function that gives it from the saved settings.
FORMER_SETTINGS: dict[str, dict[str, Any]] = {
    "tkgrl.interfaces.forecaster.Config": {"optimiser": "adam"},
    "tkgrl.agents.walking.CriticConfig": {
        "critic_use": "auto",
        "critic_trial": False,
        "teacher_share": 0.75,
        "algorithm": lambda saved: {"reward": "reinforce"}.get(saved.get("objective"), "log-reward"),
        "reward": "sparse",
    },
    "tkgrl.agents.walking.ShapingConfig": {"reward_weight": 0.1},
    "tkgrl.agents.config.LearningConfig": {
        "wrappers": "",
        "value_function": False,
        "value_weight": 0.5,
        "gae_lambda": 0.95,
        "clip": 0.2,
        "passes": 2,
        "minibatches": 2,
        "group_scale": "spread",
    },
    "tkgrl.agents.titer.config.TiterConfig": {"sparse_updates": False},
    "tkgrl.agents.pathsum.config.PathSumConfig": {
        "start": "random",
        "statistics": False,
        "count_rows": False,
        "review_bound": 0.0,
        "assignment": 0,
        "least_facts": 50,
        "most_facts": 500,
    },
    "tkgrl.agents.cluster.config.ClusterConfig": {"estimator": "exact"},
}


def _class_names(kind: type) -> list[str]:
    """The full names of `kind` and its bases, the most general first."""
    return [f"{base.__module__}.{base.__qualname__}" for base in reversed(kind.__mro__)]


def upgraded_settings(config_class: type, saved: Mapping[str, Any]) -> dict[str, Any]:
    """The `saved` settings of a run, with the former value of each one that it lacks."""
    former = (FORMER_SETTINGS.get(name, {}) for name in _class_names(config_class))
    pairs = (pair for values in former for pair in values.items())
    settings = {key: value(saved) if callable(value) else value for key, value in pairs} | dict(saved)
    # Before format 3, which added `critic_trial`, these were saved with values that had no effect.
    if "tkgrl.agents.config.LearningConfig" in _class_names(config_class) and "critic_trial" not in saved:
        if saved.get("algorithm") == "grpo":
            settings["discount"] = 1.0
        if saved.get("entropy_bonus") == 0:
            settings["entropy_decay"] = 1.0
    return settings


def upgraded_weights(
    model: torch.nn.Module, saved: Mapping[str, torch.Tensor], version: int
) -> dict[str, torch.Tensor]:
    """Weights that were `saved` in format `version`, under the names that `model` has for them now."""
    weights = dict(saved)
    for later in range(version + 1, FORMAT + 1):
        for path, module in model.named_modules(remove_duplicate=False):
            prefix = f"{path}." if path else ""
            for name in _class_names(type(module)):
                for old, new in RENAMED_WEIGHTS.get(later, {}).get(name, {}).items():
                    weights = {_renamed(key, prefix + old, prefix + new): own for key, own in weights.items()}
    if version < 3:  # One temperature served all relations.
        for name, buffer in model.named_buffers():
            if name.rpartition(".")[2] == "relation_temperatures":
                weights.setdefault(name, torch.ones_like(buffer))
    return weights


def _renamed(key: str, old: str, new: str) -> str:
    return new + key.removeprefix(old) if f"{key}.".startswith(f"{old}.") else key


def restore(
    model: torch.nn.Module, weights: Mapping[str, torch.Tensor], source: Path, version: int = 1
) -> None:
    """Put `weights`, which were read from `source` and are of format `version` or later, into `model`."""
    try:
        model.load_state_dict(upgraded_weights(model, weights, version))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise damaged(source, "does not fit the model that run.json describes") from None
