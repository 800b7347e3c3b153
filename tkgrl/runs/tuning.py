"""Searching a model's settings with Optuna, on validation alone."""

import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from tkgrl import limits
from tkgrl.data.dataset import Dataset
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.data.tables.options import OPTIONS
from tkgrl.errors import UserError, extra, quoted
from tkgrl.evaluation.dispatch import data_for, evaluator_for
from tkgrl.evaluation.protocol import Protocol
from tkgrl.forecaster import Config, Forecaster
from tkgrl.progress import say
from tkgrl.registry import DEFAULT, check_task, forecaster_class, forecaster_name
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.loop import Trainer
from tkgrl.runs.opening import Device, build_model, choose_device
from tkgrl.runs.search_spaces import SPACES, Space
from tkgrl.runs.storage import replace_file
from tkgrl.settings import build_config
from tkgrl.tasks import Task, trained_as

if TYPE_CHECKING:
    import optuna


def tune_settings(
    agent: str | type[Forecaster] = DEFAULT,
    dataset: DatasetSource = "demo",
    *,
    out: str | os.PathLike[str],
    trials: int = 20,
    task: Task = "entity",
    space: Space | None = None,
    device: Device = "auto",
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Try settings until the study in `out` has `trials`, and write the best to its `best.toml`.

    The first trial is the defaults. `settings` are held fixed. Any number of processes may share a study.
    """
    optuna = extra("optuna", "tune")
    limits.check_count("trials", trials, 1, limits.TRIALS)
    choose_device(device)
    kind, name = forecaster_class(agent), forecaster_name(agent)
    check_task(kind, task)
    reading = {key: settings.pop(key) for key in OPTIONS if key in settings}
    base = build_config(kind.config_class, settings)
    whole = space or getattr(kind, "search_space", None) or SPACES.get(name, {})
    if not (varied := {key: values for key, values in whole.items() if key not in settings}):
        raise UserError(f"{name} has no setting left to vary. Fix fewer, or give its class a search_space.")
    for key, values in varied.items():
        build_config(kind.config_class, settings | {key: values[0]})
    data = data_for(task, load_dataset(dataset, **reading), base)
    suited = base.defaults_for(data.train) | settings
    base = build_config(kind.config_class, suited)
    protocol = evaluator_for(data, "valid", Protocol(task=trained_as(task)), base).describe()
    folder = Path(out).expanduser()
    about = {"agent": name, "task": task, "data": data.fingerprint, "settings": asdict(base), "space": varied}
    study = _opened(folder, json.loads(json.dumps(about)))

    ended = (optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.FAIL)  # A killed trial is neither.
    while len(study.get_trials(deepcopy=False, states=ended)) < trials:
        trial = study.ask()
        study.sampler = optuna.samplers.TPESampler(
            seed=(base.seed + trial.number) % 2**32, constant_liar=True
        )
        chosen = {key: _suggested(trial, key, values) for key, values in varied.items()}
        try:
            mrr = _validation_mrr(kind, build_config(kind.config_class, suited | chosen), data, task, device)
        except UserError as error:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            outcome = str(error)
        else:
            study.tell(trial, mrr)
            outcome = f"validation MRR {100 * mrr:.2f}"
        if progress:
            say(f"Trial {trial.number} with {json.dumps(chosen)}: {outcome}")
    return _best(study, folder, {"agent": name, "task": task, **settings}) | {"protocol": protocol}


def _opened(folder: Path, about: Mapping[str, Any]) -> "optuna.Study":
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        path = str(folder / "study.jsonl")
        storage = JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path)))
        study = optuna.create_study(
            storage=storage, study_name="tkgrl", direction="maximize", load_if_exists=True
        )
        if not study.user_attrs:
            study.set_user_attr("about", about)
            defaults = about["settings"]
            study.enqueue_trial({key: defaults[key] for key in about["space"]})
    for key, value in study.user_attrs["about"].items():
        if about[key] != value:
            raise UserError(f"The study in {folder} has other {key}: {quoted(value)}. Choose another --out.")
    return study


def _suggested(trial: "optuna.Trial", key: str, values: tuple[float, float] | list[Any]) -> Any:
    if isinstance(values, list):
        return trial.suggest_categorical(key, values)
    return trial.suggest_float(key, *values, log=values[0] > 0)


def _validation_mrr(
    kind: type[Forecaster], config: Config, data: Dataset, task: Task, device: Device
) -> float:
    """No evaluator of the test split is ever made."""
    with tempfile.TemporaryDirectory() as path:
        folder, model = RunFolder(path), build_model(kind, config, data, device)
        folder.start(forecaster_name(kind), asdict(config), data, None, task)
        best = Trainer(model, data, folder, show_progress=False).train().best
    if best is None:  # It had no epochs.
        validator = evaluator_for(data, "valid", Protocol(task=trained_as(task)), config)
        best = validator.metrics(validator.scorer(model))
    return float(best["mrr"])


def _best(study: "optuna.Study", folder: Path, fixed: dict[str, Any]) -> dict[str, Any]:
    with filelock.FileLock(folder / ".lock"):
        if not (done := [trial for trial in study.trials if trial.value is not None]):
            raise UserError(f"Every trial of the study in {folder} failed. Check its fixed settings.")
        best, file = study.best_trial, folder / "best.toml"
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in (fixed | best.params).items()
        )
        replace_file(file, "".join(lines).encode())
    return {"valid": {"mrr": best.value}, "settings": best.params, "trials": len(done), "config": str(file)}
