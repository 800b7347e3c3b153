"""Forecasters, algorithms, tasks and outputs by name. An entry is imported only when it is used."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tkgrl._utils.errors import UserError, choose, quoted, unknown
from tkgrl._utils.plugins import imported

if TYPE_CHECKING:
    from tkgrl.interfaces.forecaster import Forecaster

# An entry also enrols its model in the contract tests.
FORECASTERS = {
    "pathsum": "tkgrl.agents.pathsum.agent:PathSum",
    "titer": "tkgrl.agents.titer.agent:Titer",
    "cluster": "tkgrl.agents.cluster.agent:Cluster",
    "recurrency": "tkgrl.models.recurrency:Recurrency",
    "regcn": "tkgrl.models.regcn:REGCN",
    "cygnet": "tkgrl.models.cygnet:CyGNet",
    "hip": "tkgrl.models.hip.model:HIP",
    "lgh-hkf": "tkgrl.models.lgh_hkf:LGHHKF",
    "targcn": "tkgrl.models.targcn:TARGCN",
    "know-evolve": "tkgrl.models.know_evolve:KnowEvolve",
    "ftag": "tkgrl.models.ftag:FTAG",
}
DEFAULT = "pathsum"

# Subclasses of `algorithms.base.Algorithm`, for --algorithm.
ALGORITHMS = {
    "log-reward": "tkgrl.algorithms.log_reward:LogReward",
    "reinforce": "tkgrl.algorithms.reinforce:Reinforce",
    "actor-critic": "tkgrl.algorithms.actor_critic:ActorCritic",
    "ppo": "tkgrl.algorithms.ppo:PPO",
    "grpo": "tkgrl.algorithms.grpo:GRPO",
}

# Subclasses of `tasks.base.Task`, for --task.
TASK_CLASSES = {
    "entity": "tkgrl.evaluation.tasks.base:EntityTask",
    "relation": "tkgrl.evaluation.tasks.base:RelationTask",
    "time": "tkgrl.evaluation.tasks.time:TimeTask",
    "interpolation": "tkgrl.evaluation.tasks.interpolation:InterpolationTask",
    "one-shot": "tkgrl.evaluation.tasks.one_shot:OneShotTask",
}
DEFAULT_TASK = "entity"

# Functions that write an `evidence.records.Report` to a text file, for --format.
OUTPUTS = {
    "table": "tkgrl.reports.text:write_text",
    "json": "tkgrl.reports.json_lines:write_json_lines",
    "csv": "tkgrl.reports.spreadsheet:write_spreadsheet",
    "html": "tkgrl.reports.page:write_page",
    "graphml": "tkgrl.reports.graph:write_graphml",
}


def registered(kind: str, name: str, entries: Mapping[str, str]) -> Any:
    """What `entries` lists under `name`. An unknown name is refused as one of that `kind`."""
    choose(kind, name, entries)
    return resolve_name(entries[name])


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
    # This brings in torch, which listing the names does not need.
    from tkgrl.interfaces.forecaster import Forecaster

    name = forecaster_name(agent)
    kind = imported("plug-in", FORECASTERS.get(name, name)) if isinstance(agent, str) else agent
    if not (isinstance(kind, type) and issubclass(kind, Forecaster)):
        raise UserError(f"{quoted(name)} is not a subclass of tkgrl.Forecaster. Check the name of the class.")
    return kind
