"""The format version of run folders, and all that it takes to read those of earlier releases.

Each upgrade is a function on plain data, so that classes can move and settings can go. It works in memory,
after the checksums of the stored bytes have been verified. A plug-in that builds on an agent gets it too.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from tkgrl._utils.errors import is_out_of_memory
from tkgrl.runs.storage import damaged

FORMAT = 4

# The settings that each format added, at the values under which an earlier run behaves as it did.
ADDED_SETTINGS: dict[int, dict[str, Any]] = {
    2: {
        "optimiser": "adam",
        # Of the agents:
        "algorithm": "log-reward",
        "critic_use": "auto",
        "teacher_share": 0.75,
        "reward": "sparse",
        "reward_weight": 0.1,
        "wrappers": "",
        "value_function": False,
        "value_weight": 0.5,
        "sparse_updates": False,
        "estimator": "exact",
        # Of PathSum:
        "start": "random",
        "statistics": False,
        "count_rows": False,
        "review_bound": 0.0,
        "assignment": 0,
        "least_facts": 50,
        "most_facts": 500,
    },
    3: {"critic_trial": False},
    4: {
        "offer": "latest",
        "features": "",
        "feature_count": 0,
        "wrappers": "",  # Of CluSTeR.
        "wrap_forecasts": False,
        # Of PathSum:
        "hops": 2,
        "merged_walk": False,
        "states": 128,
        "state_facts": 64,
        "walk_width": 32,
        "fact_dropout": 0.0,
        "walk_queries": 15_000,
        "walk_batch_size": 32,
        "walk_learning_rate": 0.01,
    },
}
# The settings that each format removed. None of them changes the scores of trained weights.
_REMOVED_SETTINGS = {2: (), 3: ("review_weight_decay",), 4: ()}
# Before format 3, an agent had the settings of all algorithms. These are the algorithms that read each.
_READERS_OF_SETTINGS = {
    "guided": ("log-reward",),
    "reward_floor": ("log-reward",),
    "clip": ("ppo", "grpo"),
    "passes": ("ppo", "grpo"),
    "minibatches": ("ppo",),
    "gae_lambda": ("ppo",),
    "group_scale": ("grpo",),
}
# The parts of weights' names that each format renamed.
_RENAMED_WEIGHTS = {
    2: {"pace": "time_scales", "wanted": "expected_action", "wanted_bias": "expected_action_bias"},
}
# What an optimiser's tensors were called before format 3.
_FORMER_ADAM_NAMES = {"step": "steps", "exp_avg": "mean", "exp_avg_sq": "square", "max_exp_avg_sq": "peak"}
_FORMER_MUON_NAMES = {"momentum": "mean"}
# Before format 3, these took their scores for log-probabilities under any settings.
FORMERLY_WITHOUT_TEMPERATURE = ("titer", "cygnet", "lgh-hkf")


def upgraded_settings(
    saved: Mapping[str, Any], version: int, wanted: Collection[str], has_critic: bool
) -> dict[str, Any]:
    """Settings that were `saved` in format `version`, for a model whose own settings today are `wanted`."""
    settings = dict(saved)
    for later in range(version + 1, FORMAT + 1):
        settings = {name: value for name, value in ADDED_SETTINGS[later].items() if name in wanted} | settings
        for name in set(_REMOVED_SETTINGS[later]).difference(wanted):
            settings.pop(name, None)
    if version < 3 and "critic_use" in wanted:
        _upgrade_agent_to_3(settings, saved, wanted, has_critic)
    return settings


def _upgrade_agent_to_3(
    settings: dict[str, Any], saved: Mapping[str, Any], wanted: Collection[str], has_critic: bool
) -> None:
    """Make an agent's `settings` say what ran. Earlier formats saved some values that had no effect."""
    objective = None if "objective" in wanted else settings.pop("objective", None)
    if not saved.get("algorithm"):
        settings["algorithm"] = "reinforce" if objective == "reward" else "log-reward"
    algorithm = settings["algorithm"]

    if has_critic and settings["critic_use"] == "auto":
        settings["critic_use"] = "reward"
    if settings.get("guided") and settings["critic_use"] == "reward" and settings["critic_weight"]:
        settings["guided"] = False
    if algorithm == "grpo":
        settings["discount"] = 1.0
    if "entropy_decay" in settings and settings["entropy_bonus"] == 0:
        settings["entropy_decay"] = 1.0

    is_outside = ":" in algorithm  # It may read any.
    for name, readers in _READERS_OF_SETTINGS.items():
        if name not in wanted and algorithm not in readers and not is_outside:
            settings.pop(name, None)


def upgraded_weights(
    saved: Mapping[str, torch.Tensor], version: int, fresh: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Weights that were `saved` in format `version`, under the names of today's `fresh` ones."""
    weights = dict(saved)
    for later in range(version + 1, FORMAT + 1):
        renamed = _RENAMED_WEIGHTS.get(later, {})
        for name in weights.keys() - fresh.keys():
            weights[".".join(renamed.get(part, part) for part in name.split("."))] = weights.pop(name)
    if version < 3:
        leads = "policy.leads"  # Of PathSum. A single lead had no row of its own.
        if leads in weights and leads in fresh and weights[leads].ndim == fresh[leads].ndim - 1:
            weights[leads] = weights[leads][None]
        # One temperature served all relations.
        for name in fresh.keys() - weights.keys():
            if name.rpartition(".")[2] == "relation_temperatures":
                weights[name] = torch.ones_like(fresh[name])
    return weights


def upgraded_optimiser_state(
    saved: Mapping[str, torch.Tensor], uses_muon: Sequence[bool]
) -> dict[str, torch.Tensor]:
    """An optimiser's `saved` state of any format, as `Optimiser.state` gives it today.

    Before format 3, the moments of Adam and Muon stood under the number of their parameter, and only another
    optimiser had a `state_dict`, called "inner".
    """
    tensors = dict(saved)
    if "mean.0" not in saved:
        return tensors
    adam: list[dict[str, Any]] = []
    muon: list[dict[str, Any]] = []
    for number, is_muons in enumerate(uses_muon):
        former_names = _FORMER_MUON_NAMES if is_muons else _FORMER_ADAM_NAMES
        stored = {key: f"{former}.{number}" for key, former in former_names.items()}
        entry = {key: {"tensor": name} for key, name in stored.items() if name in saved}
        (muon if is_muons else adam).append(entry)
    for role, entries in (("main", adam), ("muon", muon)):
        text = json.dumps({"state": dict(enumerate(entries))})
        tensors[role] = torch.tensor(list(text.encode()), dtype=torch.uint8)
    if "inner" in saved:
        tensors["main"] = saved["inner"]
    return tensors


def restore(
    model: torch.nn.Module, weights: Mapping[str, torch.Tensor], source: Path, version: int = 1
) -> None:
    """Put `weights`, which were read from `source` and are of format `version` or later, into `model`."""
    try:
        model.load_state_dict(upgraded_weights(weights, version, model.state_dict()))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise damaged(source, "does not fit the model that run.json describes") from None
