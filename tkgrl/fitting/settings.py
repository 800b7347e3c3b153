"""From the settings that a user gives to those that a run has, so that its config says what really ran."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, get_args, get_origin

import numpy as np

from tkgrl.agents.config import LearningConfig
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.start import start_of, start_weights, why_not_pretrained
from tkgrl.agents.stepping import SteppingAgent
from tkgrl.agents.titer.config import TiterConfig
from tkgrl.agents.training import queries_at_once, wrappers_of
from tkgrl.agents.walking import (
    CriticConfig,
    ShapingConfig,
    algorithm_class,
    chosen_reward,
    critic_use,
    is_on_trial,
)
from tkgrl.algorithms.base import Algorithm, WalksMerged
from tkgrl.algorithms.log_reward import check_not_negative
from tkgrl.core import limits
from tkgrl.core.arrays import Floats
from tkgrl.core.distributed import process_group
from tkgrl.core.errors import UserError, choose, quoted, spelled
from tkgrl.core.outside import code_name
from tkgrl.core.settings import build_config, field_types, name_taken
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.options import OPTIONS
from tkgrl.envs.rewards import PathRewards, Walked, pays_misses, pays_paths
from tkgrl.fitting.idle_settings import idle_settings
from tkgrl.fitting.torch_optimisers import optimiser_class
from tkgrl.interfaces.forecaster import Config, Forecaster
from tkgrl.registry import ALGORITHMS

_OF_AGENTS = ("algorithm", "reward", "wrappers", "critic_use")
_USE_OF_SETTING = {"critic_weight": "reward", "teacher_share": "teacher"}
_ON_PATHS = "reinforce, actor-critic, ppo or grpo"


def code_settings(config_class: type) -> list[str]:
    """Those of its settings that name code. In Python they may be given as the code itself."""
    if issubclass(config_class, LearningConfig):
        return ["algorithm", "reward", "wrappers", "optimiser"]
    return ["algorithm", "reward", "optimiser"] if issubclass(config_class, CriticConfig) else ["optimiser"]


def named_code(config_class: type, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """`given` with a name in place of any function, class or object; and those themselves, by setting."""
    values, outside = dict(given), {}
    for key in code_settings(config_class):
        if key in given and not isinstance(given[key], str):
            several = key == "wrappers" and isinstance(given[key], list | tuple)
            parts = list(given[key]) if several else [given[key]]
            if not all(map(callable, parts)):
                raise UserError(f"{key} must be a name, a function or a class, not {quoted(given[key])}.")
            values[key], outside[key] = (
                ",".join(map(code_name, parts)),
                parts if key == "wrappers" else parts[0],
            )
    if issubclass(config_class, PathSumConfig) and isinstance(given.get("start"), os.PathLike):
        values["start"] = os.fspath(given["start"])
    for known, home in ALGORITHMS.items() if issubclass(config_class, CriticConfig) else ():
        if values.get("algorithm") in (home, known.upper()):
            values["algorithm"] = known
    return values, outside


def check_setting_names(config_class: type) -> None:
    """Refuse a plug-in's setting that would be taken for one of tkgrl's, which means something else."""
    types = field_types(config_class)
    ours = next(base for base in config_class.__mro__ if base.__module__.startswith("tkgrl."))
    retyped = [name for name, kind in field_types(ours).items() if _plain(types[name]) is not _plain(kind)]
    for name in [*retyped, *(types.keys() & OPTIONS)]:
        raise name_taken(name)


def _plain(kind: Any) -> Any:
    """The type of the values of a `Literal`, or else `kind` itself."""
    return type(get_args(kind)[0]) if get_origin(kind) is Literal else kind


def check_takes(agent: str, config_class: type, keys: Iterable[str]) -> None:
    """Refuse any of `keys` that is a setting of other agents' training, and name those that have it."""
    for key in keys:
        if key in _OF_AGENTS and key not in field_types(config_class):
            raise UserError(
                f"{agent} has no {key} to choose. That is a setting of titer, or an Agent of your own."
            )


def completed(
    config_class: type,
    below: Mapping[str, Any],
    given: Mapping[str, Any],
    outside: Mapping[str, Any],
    has_critic: bool,
) -> dict[str, Any]:
    """The settings `given` over those `below` them, with what follows from them for an agent's training."""
    values = {**below, **given}
    if not issubclass(config_class, CriticConfig):
        return values
    if issubclass(config_class, PathSumConfig) and "optimiser" in values:
        values.setdefault("muon", False)  # It would keep nine in ten weights from that optimiser.
    if ":" not in str(algorithm := values.get("algorithm", config_class.algorithm)):
        choose("algorithm", algorithm, ALGORITHMS)
    if issubclass(config_class, LearningConfig):
        values = _defaults_of(algorithm_class(algorithm, outside), config_class) | values
    if has_critic and values.get("critic_use", "auto") == "auto":
        # A setting of just one use chooses that use. Otherwise validation has the last word.
        uses = [use for key, use in _USE_OF_SETTING.items() if key in values]
        if len(uses) == 1:
            values["critic_use"] = uses[0]
        else:
            values = {"critic_trial": True} | values | {"critic_use": "teacher"}
    if issubclass(config_class, LearningConfig):
        config = build_config(config_class, values)
        values["guided"] = config.guided and _why_unguided(config, outside, has_critic) is None
    return values


def _defaults_of(algorithm: type[Algorithm], config_class: type) -> dict[str, Any]:
    """The algorithm's own defaults, but for those that the agent's config class has chosen itself."""
    wishes = {**algorithm.defaults, "value_function": algorithm.needs_values}
    return {
        key: value
        for key, value in wishes.items()
        if getattr(config_class, key, None) == getattr(LearningConfig, key, None)
    }


def is_unguidable(config: Config, has_critic: bool) -> bool:
    """Whether a saved run may have been given `guided` and yet have recorded that it was off."""
    if not isinstance(config, LearningConfig) or config.guided:
        return False
    return config.reward != "sparse" or _why_unguided(config, {}, has_critic) is not None


def _why_unguided(config: LearningConfig, outside: Mapping[str, Any], has_critic: bool) -> str | None:
    """Why guided sampling cannot run: None if it can, and "" if the algorithm has no such thing."""
    if config.algorithm != "log-reward":
        return ""
    if has_critic and critic_use(config) == "reward":
        return "the critic pays for misses"
    return "the reward may pay for misses" if pays_misses(chosen_reward(config, outside)) else None


def training_notes(
    config: Config, values: Mapping[str, Any], outside: Mapping[str, Any], has_critic: bool
) -> list[str]:
    """What the user should know of the choices that were made for them, given the `values` that they set."""
    idle = idle_settings(config, has_critic)  # Any that are left come from a config file.
    notes = [f"the config's {key} has no effect without {idle[key]}" for key in values if key in idle]
    if has_critic and isinstance(config, CriticConfig):
        note = f"the critic's use in training is: {critic_use(config)}"
        if is_on_trial(config):
            note += ", if that validates better. To find out, the agent trains without it and then with it"
        notes.append(note)
        if config.algorithm == "grpo" and critic_use(config) in ("potential", "baseline"):
            notes.append(f"grpo compares the whole walks of one query, so a {critic_use(config)} cancels out")
    if isinstance(config, PathSumConfig) and not config.muon and "muon" not in values:
        notes.append(f"{config.optimiser} steps all weights. To leave the matrices to Muon, add --muon")
    wants_sparse = isinstance(config, TiterConfig) and config.sparse_updates
    if wants_sparse and (process_group().size > 1 or optimiser_class(config, outside) is not None):
        notes.append("updates are not sparse, since only the built-in adam in one process has those")
    if isinstance(config, LearningConfig):
        reason = _why_unguided(config, outside, has_critic)
        if reason and values.get("guided", type(config).guided):
            notes.append(f"guided sampling is off, since {reason}. For a fair control, use --no-guided")
    return notes


def check_none_idle(config: Config, keys: Iterable[str], has_critic: bool) -> None:
    """Refuse any setting among `keys` that would have no effect, and say what it needs."""
    idle = idle_settings(config, has_critic)
    if faults := [f"{_flag(key)} has no effect without {idle[key]}" for key in keys if key in idle]:
        raise UserError(f"{'; '.join(faults)}. Add that, or leave the setting out.")


def check_discount_known(config: Config, values: Mapping[str, Any]) -> None:
    """A potential cancels only under the discount of the returns, which outside code may set for itself."""
    if not isinstance(config, LearningConfig) or critic_use(config) != "potential":
        return
    if (name := config.algorithm) not in ALGORITHMS and "discount" not in values:
        raise UserError(
            f"A potential must be discounted as {name} discounts its returns. Say how with "
            f"{_flag('discount')} (1 if it does not), or in that algorithm's defaults."
        )


def _flag(setting: str) -> str:
    return spelled(f"--{setting.replace('_', '-')}", setting)


def check_parts(
    agent: str, kind: type[Forecaster], config: Config, outside: Mapping[str, Any], data: Dataset
) -> None:
    """Refuse a policy, reward, algorithm and optimiser that cannot work together, and say which can."""
    optimiser_class(config, outside)
    if not isinstance(config, CriticConfig):
        return
    name, steps = config.algorithm, isinstance(config, LearningConfig)
    if config.algorithms is not None and name not in config.algorithms:
        raise UserError(
            f"{agent} is trained by {' or '.join(config.algorithms)}, not by {name}. "
            "For that, use --agent titer or an Agent of your own."
        )
    if not isinstance(config, ShapingConfig):
        if config.reward != "sparse" or critic_use(config) in ("potential", "baseline"):
            raise UserError(
                f"{agent} is paid only for hits, with a critic as its teacher or reward. "
                "For another reward, use --agent titer or an Agent of your own."
            )
        return

    reward, algorithm = chosen_reward(config, outside), algorithm_class(name, outside)
    needs = {
        "a reward for the path": pays_paths(reward),
        "a critic as a potential": critic_use(config) == "potential",
        "a critic as a baseline": critic_use(config) == "baseline" and name == "log-reward",
        "wrappers": isinstance(config, LearningConfig) and bool(wrappers_of(config, outside)),
    }
    for what in filter(needs.get, needs):
        if not steps or algorithm.epoch is Algorithm.epoch:
            raise UserError(
                f"{agent} under {name} cannot take {what}. Use titer or an Agent, under {_ON_PATHS}."
            )
    paid = _sample_payments(reward, data, getattr(config, "hops", 1))
    if name == "log-reward":
        check_not_negative(paid)
    if isinstance(config, LearningConfig) and issubclass(kind, SteppingAgent):
        _check_algorithm(agent, kind, config, algorithm)
        pays_on_the_way = pays_paths(reward) or critic_use(config) == "potential"
        if pays_on_the_way or needs["wrappers"] or not issubclass(algorithm, WalksMerged):
            _check_environment_size(config, data)


def _check_algorithm(
    agent: str, kind: type[SteppingAgent], config: LearningConfig, algorithm: type[Algorithm]
) -> None:
    name, has_values = config.algorithm, config.value_function
    if config.rollouts < algorithm.least_rollouts:
        raise UserError(f"{name} compares walks: set rollouts to {algorithm.least_rollouts} or more.")
    if (algorithm.needs_values or has_values) and not kind._has_values():
        raise UserError(
            f"{agent} has no value function. Give it a method `value`, or use log-reward, reinforce or grpo."
        )
    if algorithm.needs_values and not has_values:
        raise UserError(f"{name} needs a value function. Leave value_function on.")
    if algorithm.epoch is Algorithm.epoch and not issubclass(algorithm, WalksMerged):
        raise UserError(f"The algorithm {name} has no method `epoch`. Write one that yields its updates.")
    if name == "grpo" and config.group_scale == "mean" and critic_use(config) == "baseline":
        raise UserError(
            "A critic as a baseline would shift the mean return by which grpo divides. "
            f"Use it as a teacher, or leave out {_flag('group_scale')}."
        )


def _check_environment_size(config: LearningConfig, data: Dataset) -> None:
    widest = "first_actions" if config.first_actions >= config.max_actions else "max_actions"
    queries, actions = queries_at_once(2 * len(data.train), config.batch_size), config.rules.most_actions
    if (slots := queries * config.rollouts * actions) > limits.ACTION_SLOTS:
        raise UserError(
            f"{queries:,} queries ({_flag('batch_size')}) times {config.rollouts:,} walks "
            f"({_flag('rollouts')}) times {actions:,} actions ({_flag(widest)}) is {slots:,}, past the "
            f"environment's limit of {limits.ACTION_SLOTS:,}. Lower one of them."
        )


def _sample_payments(reward: Any, data: Dataset, hops: int) -> Floats:
    """What `reward` pays for a few hits and misses, so that a fault shows before a run is started."""
    facts = np.tile(data.train[-8:], (2, 1))
    ends = (facts[:, 2] + np.arange(2).repeat(len(facts) // 2)) % data.num_entities
    hop = np.column_stack([facts[:, 1], ends, np.ones_like(ends)])
    paths = np.repeat(hop[:, None], hops, axis=1)  # [walks, hops, 3]
    walked = Walked(facts, paths, True, 2 * data.num_relations, np.random.default_rng(0))
    return PathRewards.of(reward)(walked)


def with_start_settled(config: Config) -> tuple[Config, list[str]]:
    """`config` with PathSum's start in place of `auto`, and any note. Refuses weights that do not fit."""
    if not isinstance(config, PathSumConfig):
        return config, []
    start_weights(config)
    cause = why_not_pretrained(config) if config.start == "auto" else None
    notes = [f"PathSum starts at random, since {cause}"] if cause else []
    return replace(config, start=start_of(config)), notes
