"""Searching a model's settings with Optuna, on validation alone, in one process or several."""

import json
import math
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import torch

from tkgrl._utils import limits
from tkgrl._utils.cores import sharing_cores
from tkgrl._utils.devices import Device, choose_device
from tkgrl._utils.errors import OUT_OF_MEMORY, UserError, extra, is_out_of_memory, quoted
from tkgrl._utils.files import checked_path
from tkgrl._utils.progress import say, showing
from tkgrl._utils.settings import check_savable, field_types
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.data.dataset import Dataset
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.data.tables.options import OPTIONS
from tkgrl.evaluation.tasks.base import task_named, validator_for
from tkgrl.interfaces.config import Config, UserChoices
from tkgrl.interfaces.forecaster import Forecaster, Space, build_model
from tkgrl.registry import DEFAULT, forecaster_class, forecaster_name
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.storage import NotWritten
from tkgrl.runs.upgrades import upgraded_settings
from tkgrl.training.config_file import absolute, data_keys
from tkgrl.training.loop import Trainer
from tkgrl.training.settings import check_readable, check_takes, check_trainable, named_code
from tkgrl.training.study import FAILURE, HOW_TO_GO_ON, due_trials, open_study, save_best

if TYPE_CHECKING:
    import optuna


def tune_settings(
    agent: str | type[Forecaster] = DEFAULT,
    dataset: DatasetSource = "demo",
    *,
    out: str | os.PathLike[str],
    trials: int = 20,
    task: str = "entity",
    space: Space | None = None,
    device: Device = "auto",
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Search an agent's settings on validation, and write the best to `best.toml` in the study's folder.

    The first trial is the defaults. Any number of processes may share a study, and it can be continued.

    Args:
        agent: A registered name, a `package.module:Class` or a class.
        dataset: Whatever `load_dataset` takes.
        out: The folder of the study.
        trials: How many the study is to have in all.
        task: What to train for.
        space: For each setting a list of choices, or a pair for a range. By default the class's own.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        progress: Report on standard error.
        settings: Settings to hold fixed, and the options with which `load_dataset` reads a table.
    """
    optuna = extra("optuna", "tune")
    limits.check_count("trials", trials, 1, limits.TRIALS)
    choose_device(device)
    folder = checked_path(out, "The folder of a study")
    kind, name = forecaster_class(agent), forecaster_name(agent)
    task_named(task).check(kind)
    reading = {key: settings.pop(key) for key in OPTIONS if key in settings}
    fixed, code = named_code(kind.config_class, settings)
    check_takes(name, kind.config_class, fixed)

    def config_with(varied: Mapping[str, Any], defaults: Mapping[str, Any]) -> Config:
        return kind.config_class.from_choices(UserChoices({**fixed, **varied}, code), defaults)

    base = config_with({}, {})
    whole = _checked_space(space or kind.search_space or {})
    if not (varied := {key: values for key, values in whole.items() if key not in fixed}):
        raise UserError(f"{name} has no setting left to vary. Fix fewer, or give its class a search_space.")
    check_savable(base)
    for key, values in varied.items():
        config_with({key: values[0]}, {})
    data = load_dataset(dataset, **reading)
    check_readable(name, kind, task_named(task), data)
    data = task_named(task).data(data, base)
    suited = task_named(task).suited(base, data, UserChoices(fixed, code)).defaults
    base = config_with({}, suited)
    check_trainable(name, kind, base, UserChoices(fixed, code), data)
    protocol = validator_for(data, task, base).describe()
    facts = " for ".join([data.fingerprint, *protocol.get("relations", ())])
    about = {"agent": name, "task": task, "data": facts, "settings": asdict(base), "space": varied}
    defaults = {
        key: getattr(base, key)
        for key, values in varied.items()
        if hasattr(base, key) and (not isinstance(values, list) or getattr(base, key) in values)
    }

    def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
        version = 3 if "critic_trial" in saved else 1  # A study does not record its format.
        settings = upgraded_settings(saved, version, field_types(kind.config_class), has_critic=False)
        if settings == saved or settings.get("algorithm") != getattr(base, "algorithm", None):
            return settings
        return asdict(kind.config_class.from_choices(UserChoices(settings, code), {}))

    def validation_mrr(chosen: dict[str, Any]) -> float:
        config = config_with(chosen, suited)
        check_trainable(name, kind, config, UserChoices(fixed | chosen, code), data)
        model = build_model(kind, config, data, device, config.code_for_model(code, fixed | chosen))
        return _validation_mrr(model, data, task, code)

    study = open_study(folder, json.loads(json.dumps(about)), upgraded)
    with closing(due_trials(study, folder, trials, defaults)) as due, sharing_cores():
        for trial in due:
            seed = (base.seed + trial.number) % 2**32
            study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
            chosen = {key: _suggested(trial, key, values) for key, values in varied.items()}
            outcome = _judge(trial, partial(validation_mrr, chosen))
            if progress:
                say(f"Trial {trial.number} with {json.dumps(chosen)}: {outcome}")
    if isinstance(base, PathSumConfig) and fixed.get("start", "auto") not in ("auto", "pretrained", "random"):
        fixed["start"] = absolute(fixed["start"])
    held = {"agent": name, "task": task, **data_keys(dataset, reading), **fixed}
    return save_best(study, folder, held) | {"protocol": protocol}


def _judge(trial: "optuna.Trial", validation_mrr: Callable[[], float]) -> str:
    """Record the trial's score, or why its settings failed, and say which. Any other fault is raised."""
    from optuna.trial import TrialState

    try:
        mrr = validation_mrr()
    except BaseException as error:
        if is_out_of_memory(error) or (isinstance(error, UserError) and not isinstance(error, NotWritten)):
            cause = str(error) if isinstance(error, UserError) else OUT_OF_MEMORY
            trial.set_user_attr(FAILURE, cause)
            trial.study.tell(trial, state=TrialState.FAIL)
            return cause
        with suppress(OSError):  # The sampler would keep away from a trial that seems to be running.
            trial.study.tell(trial, state=TrialState.FAIL)
        if isinstance(error, NotWritten):
            raise UserError(
                f"A trial could not be saved in {tempfile.gettempdir()}. Make room there, or set TMPDIR to "
                f"another folder. {HOW_TO_GO_ON}"
            ) from error
        if isinstance(error, KeyboardInterrupt):
            error.add_note(HOW_TO_GO_ON)
        raise
    trial.study.tell(trial, mrr)
    return f"validation MRR {100 * mrr:.2f}"


def _checked_space(space: Any) -> Space:
    def is_range(values: Any) -> bool:
        numbers = (
            isinstance(values, tuple) and len(values) == 2 and all(isinstance(end, Real) for end in values)
        )
        return numbers and -math.inf < values[0] <= values[1] < math.inf

    if not isinstance(space, Mapping):
        raise UserError(f"A search space is a dict of settings, not {quoted(space)}.")
    for key, values in space.items():
        if not (is_range(values) or (isinstance(values, list) and values)):
            raise UserError(
                f"To vary {quoted(key)}, give a list of choices or a pair (low, high), not {quoted(values)}."
            )
    return dict(space)


def _suggested(trial: "optuna.Trial", key: str, values: tuple[float, float] | list[Any]) -> Any:
    if isinstance(values, list):
        return trial.suggest_categorical(key, values)
    return trial.suggest_float(key, *values, log=values[0] > 0)


def _validation_mrr(model: Forecaster, data: Dataset, task: str, outside: Mapping[str, Any]) -> float:
    """Train in a scratch folder, and return the best validation MRR. The test split is never ranked."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as path, showing(False):
        folder, kind, config = RunFolder(path), type(model), model.config
        folder.start(forecaster_name(kind), asdict(config), data, None, task)
        best = Trainer(model, data, folder, None, outside).train().best
    if best is None:  # It had no epochs.
        validator = validator_for(data, task, config)
        best = validator.metrics(validator.scorer(model))
    return float(best["mrr"])


def work_together(workers: int, options: Mapping[str, Any]) -> None:
    """Call `tune_settings(**options)` in `workers` processes. If one dies, the others take on its trials."""
    spawn = multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=_work, args=(workers, options), daemon=True) for _ in range(workers)]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(HOW_TO_GO_ON)
        raise


def threads_of_worker(workers: int) -> int:
    """An equal share of torch's threads, unless the user has set their number."""
    threads = torch.get_num_threads()
    return threads if os.environ.get("OMP_NUM_THREADS") else max(threads // workers, 1)


def _work(workers: int, options: Mapping[str, Any]) -> None:
    torch.set_num_threads(threads_of_worker(workers))
    # The command calls `tune_settings` itself afterwards, and then reports the same fault once.
    with suppress(UserError, OSError, KeyboardInterrupt):
        tune_settings(**options)
