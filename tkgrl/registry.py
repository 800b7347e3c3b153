"""Forecasters by name. An entry here also enrols a model in the contract tests."""

from importlib import import_module
from typing import TYPE_CHECKING

from tkgrl.errors import UserError, choose, quoted, unknown
from tkgrl.tasks import TASKS

if TYPE_CHECKING:
    from tkgrl.forecaster import Forecaster

FORECASTERS = {
    "pathsum": "tkgrl.agents.pathsum.agent:PathSum",
    "titer": "tkgrl.agents.titer.agent:Titer",
    "cluster": "tkgrl.agents.cluster.agent:Cluster",
    "recurrency": "tkgrl.models.recurrency:Recurrency",
    "regcn": "tkgrl.models.regcn:REGCN",
    "cygnet": "tkgrl.models.cygnet:CyGNet",
    "hip": "tkgrl.models.hip.model:HIP",
    "lgh-hkf": "tkgrl.models.lgh_hkf.model:LGHHKF",
    "targcn": "tkgrl.models.targcn:TARGCN",
    "know-evolve": "tkgrl.models.know_evolve.model:KnowEvolve",
    "ftag": "tkgrl.models.ftag.model:FTAG",
}
DEFAULT = "pathsum"

# For each task besides `entity`: the method that it calls, and what that does.
_NEEDS = {
    "relation": ("score_relations", "forecast relations"),
    "time": ("hazard", "forecast times"),
    "interpolation": ("score_between", "interpolate"),
    "one-shot": ("score_like", "forecast a relation from one example"),
}


def forecaster_name(agent: "str | type[Forecaster]") -> str:
    """The registered name of `agent`, or else its `package.module:Class`. Nothing is imported."""
    name = f"{agent.__module__}:{agent.__qualname__}" if isinstance(agent, type) else str(agent)
    if name.lower() in FORECASTERS:
        return name.lower()
    if ":" not in name:
        raise unknown("agent", name, FORECASTERS)
    return next((known for known, home in FORECASTERS.items() if home == name), name)


def forecaster_class(agent: "str | type[Forecaster]") -> "type[Forecaster]":
    """The class for a registered name or a `package.module:Class`. Pass only what the user named."""
    from tkgrl.forecaster import Forecaster  # Brings in torch, which listing the names does not need.

    name, found = forecaster_name(agent), agent
    if isinstance(agent, str):
        module, _, attribute = FORECASTERS.get(name, name).partition(":")
        if not all(part.isidentifier() for part in (*module.split("."), attribute)):
            raise UserError(f"Write the plug-in {quoted(name)} as package.module:Class.")
        try:
            found = getattr(import_module(module), attribute, "")
        except ImportError as error:
            raise UserError(
                f"Could not import {quoted(name)}: {error}. Install it, or set PYTHONPATH."
            ) from None
    if not (isinstance(found, type) and issubclass(found, Forecaster)):
        raise UserError(f"{quoted(name)} is not a subclass of tkgrl.Forecaster. Check the name of the class.")
    return found


def check_task(kind: type, task: str) -> None:
    """Refuse a task that the forecaster class `kind` lacks, and name the models that have it."""
    choose("task", task, TASKS)
    if task in _NEEDS and not hasattr(kind, _NEEDS[task][0]):
        method, ability = _NEEDS[task]
        able = " or ".join(name for name in FORECASTERS if hasattr(forecaster_class(name), method))
        name = forecaster_name(kind) if forecaster_name(kind) in FORECASTERS else kind.__name__
        raise UserError(f"{name} does not {ability}. For that, train --agent {able}.")
