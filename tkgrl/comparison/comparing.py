"""`compare_runs`: from finished runs to a comparison as plain data, with spreads and intervals."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats
from tkgrl._utils.devices import Device
from tkgrl._utils.errors import UserError, as_list, choose
from tkgrl._utils.files import checked_path
from tkgrl._utils.plugins import listed_code
from tkgrl._utils.progress import showing
from tkgrl.comparison.entries import (
    BASELINE,
    Entry,
    Result,
    baseline_entry,
    evaluator_of,
    named_entries,
    shared_sample,
    with_distinct_labels,
)
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.history import HistoryMode
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.evaluation.metrics import METRICS, Breakdown, checked_breakdowns, parts, rank_metrics
from tkgrl.evaluation.per_query import SUFFIXES
from tkgrl.evaluation.policies import PolicyResult
from tkgrl.evaluation.protocol import Filter
from tkgrl.evaluation.report import data_cautions
from tkgrl.evaluation.resampling import LEVEL, RESAMPLES, margin, resampled_error, resampled_means
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.plugins import Plugins
from tkgrl.runs.run import Run, load_run
from tkgrl.training.config_file import read_config
from tkgrl.training.fit import fit


def over_seeds(ranks: Floats) -> dict[str, Any]:
    """The mean of each metric over the rows of `ranks`, and under `spread` its sample standard deviation."""
    table = np.array([[rank_metrics(seed)[name] for name in METRICS] for seed in ranks])
    spread = table.std(axis=0, ddof=1).tolist() if len(ranks) > 1 else [None] * len(METRICS)
    return dict(zip(METRICS, table.mean(axis=0).tolist(), strict=True)) | {
        "spread": dict(zip(METRICS, spread, strict=True))
    }


def lead_with_interval(lead: float, resampled: Floats, steps: int) -> dict[str, Any]:
    """`resampled` has the same lead in each resample of the `steps`. One step gives no interval."""
    if steps == 1:
        return {"mrr": lead, "interval": None}
    half = margin(resampled_error(resampled, steps), steps)
    return {"mrr": lead, "interval": [lead - half, lead + half]}


def compare_runs(
    runs: Iterable[Run | dict[str, Any] | str | os.PathLike[str]],
    *,
    split: str = "test",
    filter: Filter = "time-aware",
    history: HistoryMode = "single-step",
    by: Sequence[Breakdown] = (),
    against: str | None = None,
    baseline: bool = True,
    plugins: Plugins = (),
    device: Device = "auto",
    progress: bool = False,
    names: Sequence[str] | None = None,
    dataset: DatasetSource | None = None,
) -> dict[str, Any]:
    """Rank runs under one protocol, and return the comparison as plain data.

    Runs that differ only in their seed make one row. Each row has its lead in MRR over every other.

    Args:
        runs: Of one dataset: finished runs or their folders, per-query files, and results of
            `evaluate_policy` or `evaluate_tool_user`. If one has only a sample, all are compared on that.
        split: `valid` or `test`.
        filter: Which other true answers are removed: `time-aware`, `static`, `raw` or `tgb`.
        history: `single-step` shows all earlier facts, `multi-step` only those before the split.
        by: Breakdowns to add: `relation`, `repeated`, `month` or `horizon`.
        against: The row over which tables show the leads. By default recurrency.
        baseline: Add a row for recurrency.
        plugins: Any code of yours that the runs forecast with, as for `load_run`.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        progress: Report on standard error.
        names: A label for each of those, or for each row. Those with one label are the seeds of one row.
        dataset: The data, if there are only per-query files.
    """
    plugins = listed_code("plugins", plugins)
    sources = [_opened(run, plugins, device) for run in as_list("runs", runs, Run, dict)]
    if not sources:
        raise UserError(
            "There is nothing to compare. Name some run folders, or models to train with --train."
        )
    evaluator = evaluator_of(
        sources, None if dataset is None else load_dataset(dataset), split, filter, history
    )
    by = checked_breakdowns(by, evaluator.dataset)
    ranked_facts = evaluator.asked
    with showing(progress):
        entries = named_entries(sources, None if names is None else as_list("names", names), evaluator)
        if baseline:
            entries += baseline_entry([source for source in sources if isinstance(source, Run)], evaluator)
    protocol = evaluator.describe()
    if (sample := shared_sample(sources)) is not None:
        entries = [replace(entry, ranks=entry.ranks[:, sample]) for entry in entries]
        ranked_facts, protocol["sample"] = ranked_facts[sample], len(sample) // 2
    entries = with_distinct_labels(entries)
    labels = [entry.label for entry in entries]
    against = _row_called(against, entries, sources)

    reciprocals = np.stack([(1 / entry.ranks).mean(axis=0) for entry in entries])
    # What is resampled: whole steps or, in a static graph, facts with their inverses.
    lots = (
        np.tile(np.arange(len(ranked_facts) // 2), 2) if evaluator.dataset.static else ranked_facts[:, STEP]
    )
    steps = len(np.unique(lots))
    mrrs = reciprocals.mean(axis=1)
    resampled = resampled_means(reciprocals, lots)
    rows = [
        {"model": entry.label, "seeds": len(entry.ranks), "runs": entry.runs, **over_seeds(entry.ranks)}
        | {"label": entry.shown_as or entry.label, "curves": entry.curves}
        | ({"protocol_assumed": True} if entry.unstated else {})
        | {
            "leads": {
                label: lead_with_interval(float(mrrs[i] - mrrs[j]), resampled[:, i] - resampled[:, j], steps)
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
                "queries": len(rows),
                "mrr": dict(zip(labels, reciprocals[:, rows].mean(axis=1).tolist(), strict=True)),
            }
            for part, rows in parts(breakdown, ranked_facts, evaluator.dataset).items()
        ]
        for breakdown in by
    }
    return {
        "split": split,
        "protocol": protocol,
        "queries": len(ranked_facts),
        "bootstrap": {"steps": steps, "resamples": RESAMPLES, "level": LEVEL, "against": against},
        "rows": sorted(rows, key=lambda row: -row["mrr"]),
        "breakdowns": breakdowns,
        **data_cautions(evaluator.dataset),
    }


def _opened(source: Any, plugins: Plugins, device: Device) -> Result:
    if isinstance(source, Run):
        return source.without_events
    if isinstance(source, PolicyResult):
        return source
    if isinstance(source, dict):
        raise UserError("Metrics alone cannot be compared. Give a run, or what evaluate_policy returned.")
    path = checked_path(source, "A run")
    return path if path.suffix.lower() in SUFFIXES and not path.is_dir() else load_run(path, plugins, device)


def _row_called(against: str | None, entries: Sequence[Entry], sources: Sequence[Result]) -> str:
    """The row that leads are over. Its label in tables will do, or an agent that has only one row."""
    labels = [entry.label for entry in entries]
    if against is None:
        return BASELINE if BASELINE in labels else labels[0]
    paths = {str(source.path) for source in sources if isinstance(source, Run) and source.agent == against}
    meant = [entry.label for entry in entries if against == entry.shown_as or paths & set(entry.runs)]
    if against not in labels and len(meant) == 1:
        return meant[0]
    choose("row", against, labels)
    return against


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
