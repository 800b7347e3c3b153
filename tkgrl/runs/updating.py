"""`update_run`: a copy of a run that has newer events, and has learned from them."""

import os
import tempfile
from pathlib import Path
from typing import Any

from tkgrl._utils.devices import Device
from tkgrl._utils.errors import UserError
from tkgrl._utils.files import checked_path, once_released
from tkgrl._utils.progress import report, showing
from tkgrl.data.columns import STEP
from tkgrl.data.newer import changed_by_events
from tkgrl.data.tables.options import TableOptions
from tkgrl.registry import DEFAULT_TASK
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.learning_on import check_learns_on, copy_of, learn_on
from tkgrl.runs.plugins import Plugins
from tkgrl.runs.run import Run, load_run
from tkgrl.runs.saved_update import SavedUpdate, write_update


def update_run(
    run: str | os.PathLike[str],
    events: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    replace: bool = False,
    plugin: Plugins = None,
    device: Device = "auto",
    progress: bool = True,
    **options: Any,
) -> Run:
    """Copy a run of PathSum, add newer events, and train it for one pass over the facts that are new to it.

    The new weights answer only for times after the last event. The run itself is left unchanged.

    Args:
        run: A folder that `fit` wrote, or an earlier update.
        events: An event table, as `load_dataset` takes one.
        out: The new folder. By default a new numbered one under `runs/`.
        replace: Drop the known events that the table lacks, within the period that it covers.
        plugin: Any code of yours that the run forecasts with, as for `load_run`.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        progress: Report on standard error.
        options: How to read the table, as in `load_dataset`.
    """
    source, target = RunFolder(run), None if out is None else checked_path(out, "A run folder")
    if target is not None:
        _check_target(target, source.path)
    if source.manifest() and (not source.finished or source.refit_due):
        raise UserError(f"{source.path} is unfinished. Finish it with: train --resume --out {source.path}")
    old = load_run(source.path, plugin, device)
    old.check_task(DEFAULT_TASK)
    check_learns_on(old.model, old.agent, old.dataset)
    data, since = changed_by_events(old.dataset, events, TableOptions.of(options), replace)
    if since == old.dataset.num_steps and data.num_facts == old.dataset.num_facts:
        raise UserError(f"{source.path} already has all of those events. Give it newer ones.")

    newer, latest = old._with_facts(data, since), max(old._models)
    model = copy_of(newer._models[latest])
    with showing(progress):
        for note in data.notes:
            report(f"note: {note}")
        learned_until = latest or int(old.dataset.train[-1, STEP]) + 1
        facts, steps = learn_on(model, data, newer._known.history, learned_until)
        report(f"Learned from {facts:,} fact(s) in {steps:,} gradient step(s)")
    update = SavedUpdate(data, newer._saved_until, max(data.num_steps, latest), model)
    return load_run(_saved(source, update, target or RunFolder.new().path), plugin, device)


def _check_target(target: Path, source: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} is in use, and an update replaces nothing. Give --out a new folder.")
    if target.resolve().is_relative_to(source.resolve()):
        raise UserError(
            f"{target} is inside the run, which is left unchanged. Give --out a folder beside it."
        )


def _saved(source: RunFolder, update: SavedUpdate, target: Path) -> Path:
    """It is written beside `target` and then renamed, so not even a kill leaves half a run there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".tkgrl-", target.parent) as scratch:
        copy = RunFolder(Path(scratch, "run"))
        source.copy_for_update(copy)
        write_update(copy, update)
        if target.exists():
            target.rmdir()
        once_released(lambda: copy.path.rename(target))
    return target
