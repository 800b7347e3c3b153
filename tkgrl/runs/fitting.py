"""`fit`: from an agent's name and a dataset to a finished run folder."""

import os
from dataclasses import asdict
from typing import Any

from tkgrl.data.dataset import Dataset
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.errors import UserError, quoted
from tkgrl.forecaster import Forecaster
from tkgrl.graph.splits import check_forecastable
from tkgrl.progress import say
from tkgrl.registry import DEFAULT, forecaster_class, forecaster_name
from tkgrl.runs.config_file import read_config
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.loop import Trainer
from tkgrl.runs.opening import Device, build_model, choose_device, load_run, saved_class
from tkgrl.runs.run import Run
from tkgrl.runs.storage import write_json
from tkgrl.runs.with_critic import admit_critic, check_same_critic, paired, training_beliefs
from tkgrl.settings import build_config

Agent = str | type[Forecaster]


def fit(
    agent: Agent | None = None,
    dataset: DatasetSource | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    device: Device = "auto",
    resume: bool = False,
    progress: bool = True,
    critic: str | os.PathLike[str] | Run | None = None,
    plugin: Agent | None = None,
    **settings: Any,
) -> Run:
    """Train `agent` on `dataset`, keep the weights that validate best, and measure them on the test split.

    Keyword `settings` beat those of the `config` file, which beat the agent's defaults. The run is saved in
    `out`, by default a new numbered folder under `runs/`. With `resume`, whatever is not given comes from
    that folder, and whatever is given must agree with it.

    `critic` is a finished run, which is copied into the new one. `plugin` names its class, as in `load_run`.
    """
    values = read_config(config) if config is not None else {}
    file_agent, file_dataset = values.pop("agent", None), values.pop("dataset", None)
    agent, dataset = file_agent if agent is None else agent, file_dataset if dataset is None else dataset
    file_critic = values.pop("critic", None)
    critic = file_critic if critic is None else critic
    values |= settings
    choose_device(device)
    judge = critic if critic is None or isinstance(critic, Run) else load_run(str(critic), plugin, device)
    if resume:
        folder = RunFolder.latest() if out is None else RunFolder(out)
        model, data = _as_saved(folder, agent, dataset, values, device)
        if judge is not None:
            check_same_critic(folder, judge)
        elif folder.manifest().critic:
            judge = load_run(folder.critic_path, plugin, device)
    else:
        agent = DEFAULT if agent is None else agent
        kind = forecaster_class(agent)
        resolved = build_config(kind.config_class, values)
        if out is not None:
            RunFolder(out).check_unused()
        data = load_dataset("demo" if dataset is None else dataset)
        check_forecastable(data)
        admit_critic(judge, forecaster_name(agent), resolved, data)
        model = build_model(kind, resolved, data, device)
        folder = RunFolder.new() if out is None else RunFolder(out)

    with folder.locked():
        if agent is not None and not resume:
            folder.start(
                forecaster_name(agent), asdict(model.config), data, RunFolder(judge.path) if judge else None
            )
        if not folder.finished:
            return _finish(folder, model, data, judge, progress)
        if progress:
            say(f"{folder.path} is already finished")
        folder.load_weights(model)
        return Run(folder, paired(folder, model, judge, data), data)


def _as_saved(
    folder: RunFolder,
    agent: Agent | None,
    dataset: DatasetSource | None,
    values: dict[str, Any],
    device: Device,
) -> tuple[Forecaster, Dataset]:
    """The untrained model and the data of the run in `folder`, refused if the caller asks for others."""
    manifest = folder.manifest()

    def refusal(what: str, saved: object, given: object) -> UserError:
        cause = f"{folder.path} was started with {what} {quoted(saved)}, not {quoted(given)}"
        return UserError(f"{cause}. Leave that out to resume, or start a new run.")

    if agent is not None and forecaster_name(agent) != manifest.agent:
        raise refusal("the agent", manifest.agent, forecaster_name(agent))
    kind = saved_class(folder, agent)
    saved, config = (build_config(kind.config_class, manifest.config | changes) for changes in ({}, values))
    for key in values:
        if getattr(config, key) != getattr(saved, key):
            raise refusal(key, getattr(saved, key), getattr(config, key))
    if dataset is not None and (given := load_dataset(dataset)).fingerprint != manifest.fingerprint:
        raise refusal(
            "the data", f"{manifest.dataset} {manifest.fingerprint}", f"{given.name} {given.fingerprint}"
        )
    data = folder.dataset()
    return build_model(kind, config, data, device), data


def _finish(folder: RunFolder, model: Forecaster, data: Dataset, critic: Run | None, progress: bool) -> Run:
    if progress:
        name = data.name + (" (synthetic)" if data.synthetic else "")
        say(f"Training {folder.manifest().agent} on {name} in {folder.path} ({model.device.type.upper()})")
    try:
        beliefs, critic_timing = training_beliefs(critic, model.config, data, progress)
        end = Trainer(model, data, folder, progress, beliefs).train()
        run = Run(folder, paired(folder, model, critic, data), data)
        # A temperature can merge scores that differed in their last bit, so such a model is ranked again.
        measured = end.best if model.normalised and run.model is model else None
        valid = measured or run.evaluate("valid", progress=progress)["valid"]
        test = run.evaluate("test", progress=progress)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"Go on from the last finished epoch with --resume --out {folder.path}")
        raise
    write_json(
        folder.metrics_file, {"valid": valid, **test, "train_seconds": end.train_seconds, **critic_timing}
    )
    return run
