"""What a call of `fit` asks for, resolved and checked. Nothing is written until a plan is carried out."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tkgrl._utils.devices import Device, choose_device
from tkgrl._utils.distributed import process_group
from tkgrl._utils.errors import UserError, quoted, spelled
from tkgrl._utils.settings import build_config, check_savable, field_types
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.data.tables.options import OPTIONS, TableOptions
from tkgrl.evaluation.tasks.base import Task, task_named
from tkgrl.interfaces.callbacks import Callback
from tkgrl.interfaces.config import Config, UserChoices
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.training import Scorer
from tkgrl.models.memory import check_memory
from tkgrl.registry import DEFAULT, DEFAULT_TASK, forecaster_class, forecaster_name
from tkgrl.runs.checkpoint import load_training_state
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.plugins import Plugins, saved_class
from tkgrl.runs.run import Run, load_run, saved_config
from tkgrl.training.config_file import UNNAMED_DATA, read_config
from tkgrl.training.critics import admit_critic, check_same_critic
from tkgrl.training.optimiser_classes import optimiser_class
from tkgrl.training.settings import (
    check_readable,
    check_setting_names,
    check_takes,
    check_trainable,
    idle_settings,
    named_code,
    refuse_idle,
)

AgentSource = str | type[Forecaster]
CriticSource = str | os.PathLike[str] | Run | Scorer


@dataclass(frozen=True)
class Request:
    """The arguments of `fit`. None stands for one that was not given."""

    agent: AgentSource | None = None
    dataset: DatasetSource | None = None
    task: str | None = None
    critic: CriticSource | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # With any options for reading a table.
    out: str | os.PathLike[str] | None = None
    resume: bool = False
    refit: bool = False
    baselines: bool | None = None
    plugin: Plugins = None
    device: Device = "auto"
    callbacks: Sequence[Callback] = ()
    keep_epochs: bool = False
    file_settings: Mapping[str, Any] = field(default_factory=dict)
    file_name: str | None = None

    def over(self, config: str | os.PathLike[str]) -> Self:
        """This request, with whatever it leaves open taken from the `config` file."""
        file = read_config(config)
        named = ("agent", "dataset", "task", "critic")
        taken = {key: file[key] for key in named if key in file and getattr(self, key) is None}
        if taken.get("dataset") == UNNAMED_DATA:
            raise UserError(
                f"{config} was tuned on data from Python, which it cannot name. "
                f"Give that data again with {spelled('--dataset', 'dataset=')}."
            )
        settings = {key: value for key, value in file.items() if key not in named}
        return replace(self, file_settings=settings, file_name=Path(config).stem, **taken)


@dataclass(frozen=True)
class Plan:
    """A run with nothing left open. Its `folder` is None if it is to get a new numbered one."""

    agent: str
    kind: type[Forecaster]
    config: Config
    task: Task
    data: Dataset
    critic: Run | None
    folder: RunFolder | None
    resume: bool
    refit: bool
    baselines: bool | None
    device: Device
    outside: Mapping[str, Any]  # The code that was given as objects, by setting.
    code: Mapping[str, list[Any]]  # That which the model itself calls.
    callbacks: Sequence[Callback]
    keep_epochs: bool
    config_name: str | None = None
    notes: tuple[str, ...] = ()  # What was guessed or chosen, to tell the user.


def plan_run(request: Request, critic_for: Callable[[Dataset], Run] | None = None) -> Plan:
    """The run that `request` describes. Whatever would make it fail or mislead is refused here.

    If it names a critic, `critic_for` gives that for the data.
    """
    choose_device(request.device)
    return (_resumed if request.resume else _fresh)(request, critic_for)


def _without_reading(request: Request) -> tuple[Request, dict[str, Any]]:
    """`request` with only the settings of the model, and apart from it the options for reading a table."""
    below = dict(request.file_settings)
    keywords = dict(request.settings)
    reading = {key: layer.pop(key) for layer in (below, keywords) for key in OPTIONS if key in layer}
    return replace(request, file_settings=below, settings=keywords), reading


def _fresh(request: Request, critic_for: Callable[[Dataset], Run] | None) -> Plan:
    agent = DEFAULT if request.agent is None else request.agent
    kind = forecaster_class(agent)
    task = task_named(DEFAULT_TASK if request.task is None else request.task)
    task.check(kind)
    _check_options(request, kind, task)
    request, reading = _without_reading(request)
    name = forecaster_name(agent)
    keywords, code = named_code(kind.config_class, request.settings)
    choices = UserChoices({**request.file_settings, **keywords}, code, has_critic=critic_for is not None)
    check_takes(name, kind.config_class, choices.settings)
    config = kind.config_class.from_choices(choices, {})  # A bad setting is refused before the data is read.
    check_savable(config)
    folder = None if request.out is None else RunFolder(request.out)
    if folder is not None:
        folder.check_unused()

    data = load_dataset("demo" if request.dataset is None else request.dataset, **reading)
    check_readable(name, kind, task, data)
    _check_dated_options(request, data)
    data = task.data(data, config)
    check_memory(name, config, data)  # Already here, since choosing the defaults builds an index.
    suited = task.suited(config, data, choices)
    config = kind.config_class.from_choices(choices, suited.defaults)
    critic = critic_for and critic_for(data)
    admit_critic(critic, name, config, data)
    check_trainable(name, kind, config, choices, data)
    idle = idle_settings(kind.config_class, config, choices)
    refuse_idle(idle, keywords)
    notes = [f"the config's {setting} has no effect without {need}" for setting, need in idle.items()]
    return Plan(
        agent=name,
        kind=kind,
        config=config,
        task=task,
        data=data,
        critic=critic,
        folder=folder,
        resume=False,
        refit=request.refit,
        baselines=request.baselines,
        device=request.device,
        outside=code,
        code=config.code_for_model(code, choices.settings),
        callbacks=request.callbacks,
        keep_epochs=request.keep_epochs,
        config_name=request.file_name,
        notes=(*data.notes, *suited.notes, *notes, *config.training_notes(choices)),
    )


def _resumed(request: Request, critic_for: Callable[[Dataset], Run] | None) -> Plan:
    """The run as its folder has it. Whatever `request` gives must agree with that."""
    folder = RunFolder.latest() if request.out is None else RunFolder(request.out)
    manifest = folder.manifest()

    def check_same(what: str, saved: object, requested: object) -> None:
        if requested != saved:
            cause = f"{folder.path} was started with {what} {quoted(saved)}, not {quoted(requested)}"
            raise UserError(f"{cause}. Leave that out to resume, or start a new run.")

    if request.agent is not None:
        check_same("the agent", manifest.agent, forecaster_name(request.agent))
    if request.task is not None:
        check_same("the task", manifest.task, request.task)
    kind = saved_class(folder, request.agent)
    task = task_named(manifest.task)
    _check_options(request, kind, task)
    request, reading = _without_reading(request)
    config = saved_config(folder, kind)
    keywords, outside = named_code(kind.config_class, request.settings)
    values = {**request.file_settings, **keywords}
    # A setting of another algorithm was not saved, since it had no effect.
    unsaved = field_types(kind.config_class.class_of_flags(None)).keys() - field_types(type(config)).keys()
    compared = {name: value for name, value in values.items() if name not in unsaved}
    changed = build_config(type(config), asdict(config) | compared)
    will_refit = folder.refit_due or (request.refit and not folder.refit_path.exists())
    if not folder.finished or will_refit:
        _check_code_given(folder, config, config.code_settings, values)
        optimiser_class(config, outside)
    _check_code_given(folder, config, config.code_for_forecasts(), values)
    if folder.finished and will_refit:  # A refit reads how many epochs were kept, and any starting weights.
        load_training_state(folder.kept_training())
        kind.check_config(manifest.agent, config)
    for key in compared.keys() - config.overruled_settings(manifest.critic is not None):
        check_same(key, getattr(config, key), getattr(changed, key))
    if request.dataset is None:
        TableOptions.of(reading).refuse(*OPTIONS, because="a run that is resumed has its own facts")
    elif (
        data := task.data(load_dataset(request.dataset, **reading), config)
    ).fingerprint != manifest.fingerprint:
        check_same(
            "the data", f"{manifest.dataset} {manifest.fingerprint}", f"{data.name} {data.fingerprint}"
        )
    else:
        saved = folder.dataset()
        if getattr(config, "features", "") and saved.entities.numbers != data.entities.numbers:
            raise UserError(
                f"{folder.path} was started with other numbers for the entities. Leave those out."
            )
        check_same(
            "the relations", *([each.relations[r] for r in each.asked_relations] for each in (saved, data))
        )
    if request.refit or request.baselines:
        _check_dated_options(request, folder.dataset())

    data, critic = folder.dataset(), None
    if critic_for is not None:
        check_same_critic(folder, critic := critic_for(data))
    elif manifest.critic:
        critic = load_run(folder.critic().path, request.plugin, request.device)
    options = (
        request.refit,
        request.baselines,
        request.device,
        outside,
        config.code_for_model(outside, values),
    )
    watching = request.callbacks, request.keep_epochs
    return Plan(manifest.agent, kind, config, task, data, critic, folder, True, *options, *watching)


def _check_code_given(
    folder: RunFolder, config: Config, keys: Iterable[str], values: Mapping[str, Any]
) -> None:
    """A run holds only the names of outside code, and nothing is imported unless the user names it."""
    for key in keys:
        if ":" in (name := getattr(config, key)) and key not in values:
            raise UserError(
                f"{folder.path} is trained with the {key} {quoted(name)}, which is not part of tkgrl. "
                f"If you trust that code, give it again with {spelled(f'--{key}', f'{key}=')}."
            )


def _check_options(request: Request, kind: type[Forecaster], task: Task) -> None:
    check_setting_names(kind.config_class)
    if process_group().size > 1 and not kind.shares_batches:
        raise UserError(
            f"{forecaster_name(kind)} trains in one process. Leave out torchrun, or train titer or pathsum."
        )
    if request.refit and task.has_own_splits:
        raise UserError(f"A run for the {task.name} task cannot be refitted. Leave out --refit.")
    if request.critic is not None and task.has_own_splits:
        raise UserError(f"A run for the {task.name} task cannot take a critic. Leave out --critic.")
    if request.baselines and not task.has_baselines:
        raise UserError(f"Recurrency and popularity do not have the {task.name} task. Leave out --baselines.")


def _check_dated_options(request: Request, data: Dataset) -> None:
    for flag, is_given in {
        "--refit": request.refit,
        "--baselines": request.baselines,
        "--critic": request.critic,
    }.items():
        if is_given:
            check_dated(data, flag, " Leave it out.")
