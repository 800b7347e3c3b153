"""`fit`: from an agent's name and a dataset to a finished run folder."""

import os
from dataclasses import asdict
from typing import Any

from tkgrl.data.catalog import benchmarks
from tkgrl.data.dataset import Dataset
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.data.tables.options import OPTIONS, TableOptions
from tkgrl.distributed import team
from tkgrl.errors import UserError, quoted
from tkgrl.evaluation.dispatch import data_for
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import split_metrics
from tkgrl.forecaster import Forecaster
from tkgrl.progress import say, say_notes
from tkgrl.registry import DEFAULT, check_task, forecaster_class, forecaster_name
from tkgrl.runs.baselines import against_baselines
from tkgrl.runs.config_file import read_config
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.loop import Trainer
from tkgrl.runs.mirror import own_folder
from tkgrl.runs.opening import Device, build_model, choose_device, load_run, saved_class
from tkgrl.runs.refit import Refitter
from tkgrl.runs.run import Run
from tkgrl.runs.storage import write_json
from tkgrl.runs.with_critic import admit_critic, check_same_critic, paired, refit_beliefs, training_beliefs
from tkgrl.settings import build_config
from tkgrl.tasks import Task, trained_as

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
    refit: bool = False,
    baselines: bool | None = None,
    task: Task | None = None,
    **settings: Any,
) -> Run:
    """Train `agent` on `dataset`, keep the weights that validate best, and measure them on the test split.

    Keyword `settings` beat those of the `config` file, which beat the agent's defaults. The run is saved in
    `out`, by default a new numbered folder under `runs/`. With `resume`, whatever is not given comes from
    that folder, and whatever is given must agree with it.

    `task` is what the run is trained and measured for; by default `entity`, the forecast of entities.

    `critic` is a finished run, which is copied into the new one. `plugin` names its class, as in `load_run`.

    `refit` then trains once more on all facts, for forecasts past the end of the data. `baselines` adds
    recurrency and popularity to the metrics; by default, unless the data is a published benchmark.
    `settings` may include the options with which `load_dataset` reads an event table.
    """
    values = read_config(config) if config is not None else {}
    file_agent, file_dataset = values.pop("agent", None), values.pop("dataset", None)
    agent, dataset = file_agent if agent is None else agent, file_dataset if dataset is None else dataset
    file_critic = values.pop("critic", None)
    critic = file_critic if critic is None else critic
    file_task = values.pop("task", None)
    task = file_task if task is None else task
    values |= settings
    reading = {key: values.pop(key) for key in OPTIONS if key in values}
    choose_device(device)
    if team().size > 1:
        (out, resume), progress = own_folder(out, resume), progress and team().leads
    judge = critic if critic is None or isinstance(critic, Run) else load_run(str(critic), plugin, device)
    if resume:
        folder = RunFolder.latest() if out is None else RunFolder(out)
        if dataset is None:
            TableOptions.of(reading).refuse(*OPTIONS, because="a run that is resumed has its own facts")
        given = None if dataset is None else load_dataset(dataset, **reading)
        model, data = _as_saved(folder, agent, given, task, values, device)
        _check_extras(folder.manifest().task, refit, baselines)
        _check_team(type(model))
        if judge is not None:
            check_same_critic(folder, judge)
        elif folder.manifest().critic:
            judge = load_run(folder.critic_path, plugin, device)
    else:
        agent = DEFAULT if agent is None else agent
        kind = forecaster_class(agent)
        task = "entity" if task is None else task
        check_task(kind, task)
        _check_team(kind)
        _check_extras(task, refit, baselines)
        resolved = build_config(kind.config_class, values)
        if out is not None:
            RunFolder(out).check_unused()
        loaded = load_dataset("demo" if dataset is None else dataset, **reading)
        data = data_for(task, loaded, resolved)
        if progress and (data.table or data is not loaded):
            say_notes(data.notes)
        resolved = build_config(kind.config_class, resolved.defaults_for(data.train) | values)
        admit_critic(judge, forecaster_name(agent), resolved, data)
        model = build_model(kind, resolved, data, device)
        folder = RunFolder.new() if out is None else RunFolder(out)

    with folder.locked():
        if agent is not None and task is not None and not resume:
            folder.start(
                forecaster_name(agent),
                asdict(model.config),
                data,
                RunFolder(judge.path) if judge else None,
                task,
            )
        if refit:
            folder.refit_path.mkdir(exist_ok=True)
        refit_due = folder.refit_path.exists() and not folder.refit().weights_file.exists()
        try:
            if not folder.finished:
                compared = data.name not in benchmarks() if baselines is None else baselines
                _finish(folder, model, data, judge, compared, progress)
            else:
                folder.load_weights(model)
                if progress and not refit_due:
                    say(f"{folder.path} is already finished")
            refitted = _refitted(folder, model, data, judge, device, progress)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"Go on from the last finished epoch with --resume --out {folder.path}")
            raise
        return Run(folder, paired(folder, model, judge, data), data, refitted)


def _check_team(kind: type[Forecaster]) -> None:
    if team().size > 1 and not kind.shares_batches:
        raise UserError(
            f"{forecaster_name(kind)} trains in one process. Leave out torchrun, or train titer or pathsum."
        )


def _check_extras(task: Task, refit: bool, baselines: bool | None) -> None:
    if refit and trained_as(task) != "entity":
        raise UserError(f"A run for the {task} task cannot be refitted. Leave out --refit.")
    if baselines and task != "entity":
        raise UserError(f"Recurrency and popularity do not have the {task} task. Leave out --baselines.")


def _as_saved(
    folder: RunFolder,
    agent: Agent | None,
    given: Dataset | None,
    task: Task | None,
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
    if task not in (None, manifest.task):
        raise refusal("the task", manifest.task, task)
    kind = saved_class(folder, agent)
    saved, config = (build_config(kind.config_class, manifest.config | changes) for changes in ({}, values))
    for key in values:
        if getattr(config, key) != getattr(saved, key):
            raise refusal(key, getattr(saved, key), getattr(config, key))
    given = None if given is None else data_for(manifest.task, given, config)
    if given is not None and given.fingerprint != manifest.fingerprint:
        raise refusal(
            "the data", f"{manifest.dataset} {manifest.fingerprint}", f"{given.name} {given.fingerprint}"
        )
    data = folder.dataset()
    return build_model(kind, config, data, device), data


def _finish(
    folder: RunFolder, model: Forecaster, data: Dataset, critic: Run | None, compared: bool, progress: bool
) -> None:
    if progress:
        name = data.name + (" (synthetic)" if data.synthetic else "")
        say(f"Training {folder.manifest().agent} on {name} in {folder.path} ({model.device.type.upper()})")
    beliefs, critic_timing = training_beliefs(critic, model.config, data, progress)
    end = Trainer(model, data, folder, progress, beliefs).train()
    run = Run(folder, paired(folder, model, critic, data), data)
    if run.task == "entity":
        # A temperature can merge scores that differed in their last bit, so such a model is ranked again.
        measured = end.best if model.normalised and run.model is model else None
        metrics = _entity_metrics(run, measured, compared, progress)
    else:
        metrics = run.evaluate("valid", progress=progress) | run.evaluate("test", progress=progress)
    metrics |= {"train_seconds": end.train_seconds, **critic_timing}
    write_json(folder.metrics_file, metrics)


def _entity_metrics(run: Run, valid: dict[str, Any] | None, compared: bool, progress: bool) -> dict[str, Any]:
    valid, tester = valid or run.evaluate("valid", progress=progress)["valid"], Evaluator(run.dataset, "test")
    ranks = tester.ranks(run.model.log_probabilities, show_progress=progress)
    metrics: dict[str, Any] = {"valid": valid, "test": split_metrics(ranks, run.dataset), "agent": run.agent}
    metrics["protocol"] = tester.describe()
    if compared:
        if progress:
            say("Ranking the baselines")
        metrics["baselines"] = against_baselines(ranks, tester, progress)
    return metrics


def _refitted(
    folder: RunFolder,
    validated: Forecaster,
    data: Dataset,
    critic: Run | None,
    device: Device,
    progress: bool,
) -> Forecaster | None:
    """What answers for times after the data, if a refit was asked for. It is trained unless it has been."""
    if not folder.refit_path.exists():
        return None
    model = build_model(type(validated), validated.config, data, device)
    if folder.refit().weights_file.exists():
        folder.refit().load_weights(model)
    else:
        if progress:
            last = data.timeline.label(data.num_steps - 1)
            say(f"Refitting on all {len(data.facts):,} facts, for times after {last}")
        beliefs = refit_beliefs(critic, model.config, data, progress)
        Refitter(model, validated, data, folder, progress, beliefs).train()
    return paired(folder, model, critic, data)
