"""`compare_runs`: from finished runs to a comparison as plain data."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from tkgrl.comparison.entries import BASELINE, entries_of, shared_evaluator
from tkgrl.comparison.statistics import (
    LEVEL,
    RESAMPLES,
    Breakdown,
    interval,
    over_seeds,
    parts,
    resampled_mrrs,
)
from tkgrl.core import limits
from tkgrl.core.devices import Device
from tkgrl.core.errors import UserError, choose, quoted
from tkgrl.data.dataset import Dataset
from tkgrl.evaluation.protocol import Filter
from tkgrl.fitting.config_file import read_config
from tkgrl.fitting.fit import fit
from tkgrl.graph.history import HistoryMode
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.opening import load_run
from tkgrl.runs.run import Run


def compare_runs(
    runs: Iterable[Run | str | os.PathLike[str]],
    *,
    split: str = "test",
    filter: Filter = "time-aware",
    history: HistoryMode = "single-step",
    by: Sequence[Breakdown] = (),
    against: str | None = None,
    baseline: bool = True,
    plugins: Sequence[str | type[Forecaster]] = (),
    device: Device = "auto",
    progress: bool = False,
) -> dict[str, Any]:
    """Rank runs under one protocol, and return the comparison as plain data.

    Runs that differ only in their seed make one row. Each row has its lead in MRR over every other.

    Args:
        runs: Finished runs of one dataset, or their folders.
        split: `valid` or `test`.
        filter: Which other true answers are removed: `time-aware`, `static`, `raw` or `tgb`.
        history: `single-step` shows all earlier facts, `multi-step` only those before the split.
        by: Breakdowns to add: `relation`, `repeated` or `horizon`.
        against: The row over which tables show the leads. By default recurrency.
        baseline: Add a row for recurrency.
        plugins: The classes of any runs that are not tkgrl's own.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        progress: Report on standard error.
    """
    runs, by, plugins = _listed("runs", runs), _listed("by", by), _listed("plugins", plugins)
    for breakdown in by:
        choose("breakdown", breakdown, get_args(Breakdown))
    opened = [
        run.without_events if isinstance(run, Run) else load_run(run, _plugin_of(run, plugins), device)
        for run in runs
    ]
    if not opened:
        raise UserError(
            "There is nothing to compare. Name some run folders, or models to train with --train."
        )
    evaluator = shared_evaluator(opened, split, filter, history)
    entries, asked = entries_of(opened, evaluator, baseline, progress), evaluator.asked
    labels = [entry.label for entry in entries]
    against = (BASELINE if BASELINE in labels else labels[0]) if against is None else against
    choose("row", against, labels)

    reciprocals, steps = (
        np.stack([(1 / entry.ranks).mean(axis=0) for entry in entries]),
        len(np.unique(asked[:, 3])),
    )
    mrrs, resampled = reciprocals.mean(axis=1), resampled_mrrs(reciprocals, asked[:, 3])
    rows = [
        {"model": entry.label, "seeds": len(entry.ranks), "runs": entry.runs, **over_seeds(entry.ranks)}
        | {
            "leads": {
                label: {
                    "mrr": float(mrrs[i] - mrrs[j]),
                    "interval": interval(resampled[:, i] - resampled[:, j]) if steps > 1 else None,
                }
                for j, label in enumerate(labels)
                if j != i
            }
        }
        for i, entry in enumerate(entries)
    ]
    breakdowns = {
        breakdown: [
            {
                "part": part,
                "queries": len(own),
                "mrr": dict(zip(labels, reciprocals[:, own].mean(axis=1).tolist(), strict=True)),
            }
            for part, own in parts(breakdown, asked, evaluator.dataset).items()
        ]
        for breakdown in by
    }
    return {
        "split": split,
        "protocol": evaluator.describe(),
        "queries": len(asked),
        "bootstrap": {"steps": steps, "resamples": RESAMPLES, "level": LEVEL, "against": against},
        "rows": sorted(rows, key=lambda row: -row["mrr"]),
        "breakdowns": breakdowns,
    }


def _listed(name: str, given: Any) -> list[Any]:
    """The items of the argument `name`. A single item stands for a list of one."""
    if isinstance(given, str | os.PathLike | Run | type):
        return [given]
    if not isinstance(given, Iterable):
        raise UserError(f"{name} must be a list, not {quoted(given)}.")
    return list(given)


def trained_seeds(models: Sequence[str], data: Dataset, seeds: int, out: Path, **keywords: Any) -> list[Run]:
    """A run in `out` for each seed of each agent or config. What is there already is reused or resumed."""
    limits.check_count("seeds", seeds, 1, limits.SEEDS)
    plans: dict[str, dict[str, Any]] = {}
    for model in models:
        is_agent = model.lower() in FORECASTERS or (":" in model and not Path(model).is_file())
        _ = (
            forecaster_class(model) if is_agent else read_config(model)
        )  # Refused before any other has trained.
        name = model.lower().replace(":", "-") if is_agent else Path(model).stem
        if name in plans:
            raise UserError(
                f"Two of the models would be trained in {out / name}-0. Leave one out, or rename it."
            )
        plans[name] = {"agent" if is_agent else "config": model}
    folders = {(name, seed): out / f"{name}-{seed}" for name in plans for seed in range(seeds)}
    return [
        fit(
            dataset=data,
            out=path,
            seed=seed,
            resume=RunFolder(path).started,
            baselines=False,
            **plans[name],
            **keywords,
        )
        for (name, seed), path in folders.items()
    ]


def _plugin_of(
    path: str | os.PathLike[str], plugins: Sequence[str | type[Forecaster]]
) -> type[Forecaster] | None:
    """Of the classes that the user named, the one that the run or its critic was trained with."""
    manifest, classes = RunFolder(path).manifest(), [forecaster_class(plugin) for plugin in plugins]
    used = {name.rpartition(":")[2] for name in (manifest.agent, manifest.critic) if name}
    exact = [
        kind
        for kind in classes
        if f"{kind.__module__}:{kind.__qualname__}" in (manifest.agent, manifest.critic)
    ]
    return next(iter(exact + [kind for kind in classes if kind.__qualname__ in used]), None)
