"""`fit`: from an agent's name and a dataset to a finished run folder."""

import atexit
import os
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tkgrl._utils.cores import sharing_cores
from tkgrl._utils.devices import Device
from tkgrl._utils.distributed import process_group, restarts
from tkgrl._utils.errors import UserError
from tkgrl._utils.progress import showing
from tkgrl.data.loading import DatasetSource
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.run import Run
from tkgrl.training.execution import carry_out
from tkgrl.training.plan import AgentSource, Request, plan_run


def folder_of_process(out: str | os.PathLike[str] | None, resume: bool) -> tuple[Path, bool]:
    """Where this process keeps the run that goes to `out`, and whether that is to be resumed."""
    if out is None:
        raise UserError("Under torchrun, name the run folder with --out, so that a restart can find it.")
    folder, files = RunFolder(out), {}
    resume = process_group().broadcast(resume or (restarts() > 0 and folder.started))
    if process_group().is_main and resume:
        saved = (path for path in folder.path.rglob("*") if path.suffix in (".json", ".safetensors"))
        files = {path.relative_to(folder.path): path.read_bytes() for path in saved}
    files, refits = process_group().broadcast((files, folder.refit_path.exists()))
    if process_group().is_main:
        return folder.path, resume
    scratch = RunFolder(tempfile.mkdtemp(prefix="tkgrl-"))
    atexit.register(shutil.rmtree, scratch.path, ignore_errors=True)
    if refits:
        scratch.refit_path.mkdir()
    for name, content in files.items():
        (scratch.path / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch.path / name).write_bytes(content)
    return scratch.path, resume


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
