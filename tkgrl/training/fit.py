"""`fit`: from an agent's name and a dataset to a finished run folder."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tkgrl._utils.cores import sharing_cores
from tkgrl._utils.devices import Device
from tkgrl._utils.distributed import process_group
from tkgrl._utils.errors import UserError
from tkgrl._utils.files import checked_path
from tkgrl._utils.plugins import code_name, imported
from tkgrl._utils.progress import showing
from tkgrl.data.dataset import Dataset
from tkgrl.data.loading import DatasetSource
from tkgrl.interfaces.callbacks import Callback, Progress, checked_callbacks
from tkgrl.interfaces.training import Scorer
from tkgrl.models.function import forecaster_from
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.plugins import Plugins
from tkgrl.runs.run import Run, load_run
from tkgrl.training.execution import carry_out
from tkgrl.training.machines import folder_of_process
from tkgrl.training.plan import AgentSource, CriticSource, Request, plan_run


def fit(
    agent: AgentSource | None = None,
    dataset: DatasetSource | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    device: Device = "auto",
    resume: bool = False,
    progress: bool = True,
    critic: CriticSource | None = None,
    plugin: Plugins = None,
    refit: bool = False,
    baselines: bool | None = None,
    task: str | None = None,
    callbacks: Sequence[Callback | Callable[[Progress], bool | None]] = (),
    keep_epochs: bool = False,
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
        critic: What teaches the agent: a finished run, which is copied into the new one, or a function that
            scores like `Forecaster.score`.
        plugin: Any code of yours that a critic's folder forecasts with, as for `load_run`.
        refit: Then train once more on all facts, for forecasts past the end of the data.
        baselines: Add recurrency and popularity to the metrics. By default, except on published benchmarks.
        task: What to train and measure for. By default `entity`, the forecast of entities.
        callbacks: Each `Callback` is told how training goes, and may stop it. A plain function is called
            after each epoch.
        keep_epochs: Keep the weights of every epoch, for `load_run(epoch=...)`.
        settings: Fields of the agent's config, and the options with which `load_dataset` reads a table.
            An `algorithm`, `reward`, `offer` or `optimiser`, and a list of `features` or `wrappers`,
            may be given as the code itself.
    """
    if process_group().size > 1:
        out, resume = folder_of_process(out, resume)
    watching = checked_callbacks(callbacks), bool(keep_epochs)
    request = Request(
        agent, dataset, task, critic, settings, out, resume, refit, baselines, plugin, device, *watching
    )
    with showing(progress and process_group().is_main), sharing_cores():
        request = request if config is None else request.over(config)
        plan = plan_run(
            request, None if request.critic is None else _critic_for(request.critic, plugin, device)
        )
        if (group := process_group()).size > 1:
            group.check_same("data", plan.data.fingerprint)
            group.check_same("settings", (plan.agent, plan.task.name, asdict(plan.config), plan.refit))
            group.check_same("critic", plan.critic and RunFolder(plan.critic.path).checksum())
        return carry_out(plan)


def critic_from(source: CriticSource, data: Dataset) -> Run:
    """The critic that an environment on `data` was given."""
    return _critic_for(source, None, "auto")(data)


def _critic_for(source: CriticSource, plugin: Plugins, device: Device) -> Callable[[Dataset], Run]:
    """From the agent's data to its critic. A folder is opened at once, so that a fault of it shows early."""
    if isinstance(source, str) and re.fullmatch(r"[\w.]+:[\w.]+", source) and not Path(source).exists():
        source = imported("critic", source)
    if isinstance(source, type):
        raise UserError(f"The critic {code_name(source)} is a class. Train it first, and give its run.")
    if callable(source):
        return partial(_run_of_function, source, device)
    run = source if isinstance(source, Run) else load_run(checked_path(source, "A critic"), plugin, device)
    return lambda _: run.without_events


def _run_of_function(function: Scorer, device: Device, data: Dataset) -> Run:
    """As a run in a scratch folder, it gets its temperatures, and then serves as any other critic does."""
    scratch = tempfile.mkdtemp(prefix="tkgrl-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    request = Request(
        forecaster_from(function), data, out=Path(scratch, "critic"), baselines=False, device=device
    )
    with showing(False):
        return carry_out(plan_run(request))
