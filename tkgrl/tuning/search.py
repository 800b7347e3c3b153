"""Searching a model's settings with Optuna, on validation alone."""

import json
import math
import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Real
from typing import TYPE_CHECKING, Any

from tkgrl.core import limits
from tkgrl.core.devices import Device, choose_device
from tkgrl.core.errors import OUT_OF_MEMORY, UserError, extra, is_out_of_memory, quoted
from tkgrl.core.files import checked_path
from tkgrl.core.progress import say, showing
from tkgrl.core.settings import build_config, check_savable
from tkgrl.data.dataset import Dataset
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.data.tables.options import options_beside
from tkgrl.fitting.loop import Trainer
from tkgrl.fitting.settings import check_parts, check_takes, completed, named_code
from tkgrl.interfaces.forecaster import Config, Forecaster, Space
from tkgrl.registry import DEFAULT, forecaster_class, forecaster_name
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.opening import build_model
from tkgrl.runs.upgrades import upgraded_settings
from tkgrl.tasks.base import task_named, validator_for
from tkgrl.tuning.study import open_study, save_best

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
    reading = {key: settings.pop(key) for key in options_beside(kind.config_class) if key in settings}
    fixed, outside = named_code(kind.config_class, settings)
    check_takes(name, kind.config_class, fixed)
    settings = completed(kind.config_class, {}, fixed, outside, has_critic=False)
    base = build_config(kind.config_class, settings)
    whole = _checked_space(space or kind.search_space or {})
    if not (varied := {key: values for key, values in whole.items() if key not in fixed}):
        raise UserError(f"{name} has no setting left to vary. Fix fewer, or give its class a search_space.")
    check_savable(base)
    for key, values in varied.items():
        build_config(kind.config_class, settings | {key: values[0]})
    data = task_named(task).data(load_dataset(dataset, **reading), base)
    suited = base.defaults_for(data.train) | settings
    base = build_config(kind.config_class, suited)
    check_parts(name, kind, base, outside, data)
    protocol = validator_for(data, task, base).describe()
    about = {"agent": name, "task": task, "data": data.fingerprint, "settings": asdict(base), "space": varied}
    choices = {key: values for key, values in varied.items() if isinstance(values, list)}
    without_default = [key for key, values in choices.items() if getattr(base, key) not in values]

    def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
        values = upgraded_settings(kind.config_class, saved)
        return (
            values if values == saved else completed(kind.config_class, values, {}, outside, has_critic=False)
        )

    study = open_study(folder, json.loads(json.dumps(about)), without_default, upgraded)

    ended = (optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.FAIL)  # A killed trial is neither.
    while len(study.get_trials(deepcopy=False, states=ended)) < trials:
        trial = study.ask()
        study.sampler = optuna.samplers.TPESampler(
            seed=(base.seed + trial.number) % 2**32, constant_liar=True
        )
        chosen = {key: _suggested(trial, key, values) for key, values in varied.items()}
        try:
            tried = base.defaults_for(data.train) | completed(
                kind.config_class, fixed, chosen, outside, has_critic=False
            )
            config = build_config(kind.config_class, tried)
            check_parts(name, kind, config, outside, data)
            mrr = _validation_mrr(kind, config, data, task, device, outside)
        except Exception as error:
            if not (isinstance(error, UserError) or is_out_of_memory(error)):
                raise
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            outcome = str(error) if isinstance(error, UserError) else OUT_OF_MEMORY
        else:
            study.tell(trial, mrr)
            outcome = f"validation MRR {100 * mrr:.2f}"
        if progress:
            say(f"Trial {trial.number} with {json.dumps(chosen)}: {outcome}")
    return save_best(study, folder, {"agent": name, "task": task, **fixed}) | {"protocol": protocol}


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


def _validation_mrr(
    kind: type[Forecaster],
    config: Config,
    data: Dataset,
    task: str,
    device: Device,
    outside: Mapping[str, Any],
) -> float:
    """Train in a scratch folder, and return the best validation MRR. The test split is never ranked."""
    with tempfile.TemporaryDirectory() as path, showing(False):
        folder, model = RunFolder(path), build_model(kind, config, data, device)
        folder.start(forecaster_name(kind), asdict(config), data, None, task)
        best = Trainer(model, data, folder, None, outside).train().best
    if best is None:  # It had no epochs.
        validator = validator_for(data, task, config)
        best = validator.metrics(validator.scorer(model))
    return float(best["mrr"])
