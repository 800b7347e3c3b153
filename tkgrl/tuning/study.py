"""The folder of a study: Optuna's journal, which any number of processes share, and the best config."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import filelock

from tkgrl.core.errors import UserError, quoted
from tkgrl.core.files import write_atomically

if TYPE_CHECKING:
    import optuna


class JournalLock:
    """The journal's lock, in the form that Optuna asks for. Unlike Optuna's own, it dies with its holder."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._lock = journal, filelock.FileLock(journal.with_name(".journal.lock"))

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
    without_default: Collection[str],
    upgraded: Callable[[dict[str, Any]], dict[str, Any]],
) -> "optuna.Study":
    """The study in `folder`, made if need be. One that was started with another `about` is refused.

    Its first trial has the default of every setting that is not among `without_default`.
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
            defaults = about["settings"]
            study.enqueue_trial({key: defaults[key] for key in about["space"] if key not in without_default})
    begun = study.user_attrs["about"]
    for key, value in (begun | {"settings": upgraded(begun["settings"])}).items():
        if about[key] != value:
            raise UserError(f"The study in {folder} has other {key}: {quoted(value)}. Choose another --out.")
    return study


def save_best(study: "optuna.Study", folder: Path, fixed: dict[str, Any]) -> dict[str, Any]:
    """Write the `fixed` settings and those of the best trial to `best.toml`, and describe that trial."""
    with filelock.FileLock(folder / ".lock"):
        if not (done := [trial for trial in study.trials if trial.value is not None]):
            raise UserError(f"Every trial of the study in {folder} failed. Check its fixed settings.")
        best, file = study.best_trial, folder / "best.toml"
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in (fixed | best.params).items()
        )
        write_atomically(file, "".join(lines).encode())
    return {"valid": {"mrr": best.value}, "settings": best.params, "trials": len(done), "config": str(file)}
