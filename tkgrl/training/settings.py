"""Checking the settings that a user gives, as far as that is the same for every forecaster."""

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name, listed_code, with_imports
from tkgrl._utils.settings import field_types, flag, name_taken
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.tables.options import OPTIONS
from tkgrl.evaluation.tasks.base import Task
from tkgrl.interfaces.config import Config, UserChoices
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.models.memory import check_memory
from tkgrl.registry import ALGORITHMS
from tkgrl.training.optimiser_classes import optimiser_class

_OF_AGENTS = ("algorithm", "reward", "wrappers", "features", "offer", "critic_use")
_LISTS = ("wrappers", "features")


def named_code(
    config_class: type[Config], keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`keywords` with a name in place of any function, class or path; and that code itself, by setting."""
    settings = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in keywords.items()
    }
    code = {}
    for name in config_class.code_settings:
        if isinstance(settings.get(name, ""), str):
            continue
        parts = listed_code(name, keywords[name])
        if name not in _LISTS and len(parts) != 1:
            raise UserError(f"{name} must be a name, a function or a class, not {quoted(keywords[name])}.")
        settings[name] = ",".join(part if isinstance(part, str) else code_name(part) for part in parts)
        if own := [part for part in with_imports(name, parts) if not isinstance(part, str)]:
            code[name] = own if name in (*_LISTS, "offer") else own[0]
    if "algorithm" in config_class.code_settings:
        for algorithm, home in ALGORITHMS.items():
            if settings.get("algorithm") in (home, algorithm.upper()):
                settings["algorithm"] = algorithm
    return settings, code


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


def check_readable(agent: str, kind: type[Forecaster], task: Task, data: Dataset) -> None:
    """Refuse facts without a time to a `task`, or to the class `kind` called `agent`, that needs times."""
    task.check_data(data)
    if kind.reads_background:
        return
    agents = "train --agent pathsum, titer or cluster"
    check_dated(data, agent, f" For that, {agents}.")
    if len(data.background):
        raise UserError(
            f"{agent} needs times, so it cannot read background facts. Leave those out, or {agents}."
        )


def check_trainable(
    agent: str, kind: type[Forecaster], config: Config, choices: UserChoices, data: Dataset
) -> None:
    """Refuse a `config` under which `kind`, called `agent`, could not be trained on `data`."""
    for name in field_types(type(config)).keys() & OPTIONS:  # An algorithm may have brought it.
        raise name_taken(name)
    optimiser_class(config, choices.code)
    kind.check_config(agent, config)
    config.check_training(agent, choices, data)
    check_memory(agent, config, data)


def idle_settings(config_class: type[Config], config: Config, choices: UserChoices) -> dict[str, str]:
    """Each chosen setting that is not at its default and yet has no effect, and what it would need."""
    defaults = config_class.class_of_flags(None)
    return {
        name: need
        for name, need in config.unmet_needs(choices)
        if name in choices.settings
        and choices.settings[name] != getattr(defaults, name, None)
        and not _is_declared_by_plugin(defaults, name)
    }


def _is_declared_by_plugin(config_class: type, name: str) -> bool:
    """A plug-in that declares a setting itself may read it in ways that are not known here."""
    declarer = next(base for base in config_class.__mro__ if name in inspect.get_annotations(base))
    return not declarer.__module__.startswith("tkgrl.")


def refuse_idle(idle: Mapping[str, str], names: Iterable[str]) -> None:
    """Refuse any of `names` that is among the `idle` settings, and say what it needs."""
    faults = [f"{flag(name)} has no effect without {idle[name]}" for name in names if name in idle]
    if faults:
        raise UserError(f"{'; '.join(faults)}. Add that, or leave the setting out.")
