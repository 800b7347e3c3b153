"""The folder of a study: Optuna's journal, which any number of processes share, and the best config."""

import os
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import filelock

from tkgrl._utils.errors import UserError, quoted
from tkgrl.training.config_file import write_config

if TYPE_CHECKING:
    import optuna

FAILURE = "failure"  # The attribute of a trial that says why its settings failed.
HOW_TO_GO_ON = "Give the same command again to go on with the study."


class JournalLock:
    """The journal's lock, in the form that Optuna asks for. Unlike Optuna's own, it dies with its holder."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lock = filelock.FileLock(journal.with_name(".journal.lock"))

    def acquire(self) -> bool:
        self._lock.acquire()
        try:
            self._drop_torn_line()
        except BaseException:
            self._lock.release()
            raise
        return True

    def release(self) -> None:
        self._lock.release()

    def _drop_torn_line(self) -> None:
        """A writer that was killed may have left half a line, which the next one would run on from."""
        with self._journal.open("a+b") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)


def open_study(
    folder: Path,
    about: Mapping[str, Any],
    upgraded: Callable[[dict[str, Any]], dict[str, Any]],
) -> "optuna.Study":
    """The study in `folder`, made if need be. One that was started with another `about` is refused.

    `upgraded` fills in the settings that a study of an earlier release lacks.
    """
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        journal = folder / "study.jsonl"
        storage = JournalStorage(JournalFileBackend(str(journal), cast(Any, JournalLock(journal))))
        study = optuna.create_study(
            storage=storage, study_name="tkgrl", direction="maximize", load_if_exists=True
        )
        if not study.user_attrs:
            study.set_user_attr("about", about)
    begun = study.user_attrs["about"]
    for key, value in (begun | {"settings": upgraded(begun["settings"])}).items():
        if about[key] != value:
            raise UserError(f"The study in {folder} has other {key}: {quoted(value)}. Choose another --out.")
    return study


def due_trials(
    study: "optuna.Study", folder: Path, count: int, defaults: Mapping[str, Any]
) -> Generator["optuna.Trial", None, None]:
    """Trials to run, until `count` have been judged and the `defaults` are among them.

    Whoever tries the defaults holds a lock that dies with it, so they are tried again after any stop.
    """
    defaults_lock = filelock.FileLock(folder / ".defaults.lock")
    try:
        while True:
            with filelock.FileLock(folder / ".lock"):  # Or another process might take what is enqueued.
                defaults_lock.release()
                judged = _judged(study)
                if not any(trial.params.items() >= defaults.items() for trial in judged):
                    with suppress(filelock.Timeout):
                        defaults_lock.acquire(blocking=False)
                        study.enqueue_trial(dict(defaults))
                if len(judged) >= count and not defaults_lock.is_locked:
                    return
                trial = study.ask()
            yield trial
    finally:
        defaults_lock.release()


def _judged(study: "optuna.Study") -> list["optuna.trial.FrozenTrial"]:
    """The trials with a score, or whose own settings failed. One that was merely stopped has neither."""
    trials = study.get_trials(deepcopy=False)
    return [trial for trial in trials if trial.value is not None or FAILURE in trial.user_attrs]


def save_best(study: "optuna.Study", folder: Path, fixed: dict[str, Any]) -> dict[str, Any]:
    """Write the `fixed` keys and the best trial's settings to `best.toml`, and describe that trial."""
    with filelock.FileLock(folder / ".lock"):
        if not (done := [trial for trial in study.trials if trial.value is not None]):
            cause = _judged(study)[0].user_attrs[FAILURE]
            raise UserError(f"Every trial of the study in {folder} failed. The first said: {cause}")
        best, file = study.best_trial, folder / "best.toml"
        write_config(file, fixed | best.params)
    return {"valid": {"mrr": best.value}, "settings": best.params, "trials": len(done), "config": str(file)}
