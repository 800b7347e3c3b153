"""`fit`: from an agent's name and a dataset to a finished run folder."""

import os
from dataclasses import asdict
from typing import Any

from tkgrl.core.cores import sharing_cores
from tkgrl.core.devices import Device
from tkgrl.core.distributed import process_group
from tkgrl.core.progress import showing
from tkgrl.data.loading import DatasetSource
from tkgrl.fitting.execution import carry_out
from tkgrl.fitting.mirror import folder_of_process
from tkgrl.fitting.plan import AgentSource, Request, plan_run
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.run import Run


def fit(
    agent: AgentSource | None = None,
    dataset: DatasetSource | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    device: Device = "auto",
    resume: bool = False,
    progress: bool = True,
    critic: str | os.PathLike[str] | Run | None = None,
    plugin: AgentSource | None = None,
    refit: bool = False,
    baselines: bool | None = None,
    task: str | None = None,
    **settings: Any,
) -> Run:
    """Train a forecaster, keep the weights that validate best, and measure them on the test split.

    Args:
        agent: A registered name, a `package.module:Class` or a class. By default `pathsum`.
        dataset: Whatever `load_dataset` takes. By default the demo.
        out: The run folder. By default a new numbered one under `runs/`.
        config: A TOML file, or the name of a shipped one. Arguments beat it, and it beats the defaults.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        resume: Go on with the run in `out`. What is not given comes from there, and what is must agree.
        progress: Report on standard error.
        critic: A finished run that pays an agent for near misses. It is copied into the new one.
        plugin: The class of the critic, if that is not tkgrl's own.
        refit: Then train once more on all facts, for forecasts past the end of the data.
        baselines: Add recurrency and popularity to the metrics. By default, except on published benchmarks.
        task: What to train and measure for. By default `entity`, the forecast of entities.
        settings: Fields of the agent's config, and the options with which `load_dataset` reads a table.
            An `algorithm`, `reward`, `optimiser` or list of `wrappers` may be given as the code itself.
    """
    if process_group().size > 1:
        out, resume = folder_of_process(out, resume)
    request = Request(agent, dataset, task, critic, settings, out, resume, refit, baselines, plugin, device)
    with showing(progress and process_group().is_main), sharing_cores():
        plan = plan_run(request if config is None else request.over(config))
        if (group := process_group()).size > 1:
            group.check_same("data", plan.data.fingerprint)
            group.check_same("settings", (plan.agent, plan.task.name, asdict(plan.config), plan.refit))
            group.check_same("critic", plan.critic and RunFolder(plan.critic.path).checksum())
        return carry_out(plan)
