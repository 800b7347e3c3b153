"""From runs, outside policies and per-query files to the named rows of a comparison, with their ranks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import UserError, quoted, spelled
from tkgrl._utils.progress import report
from tkgrl.comparison.labels import model_names, settings_of
from tkgrl.data.dataset import Dataset
from tkgrl.evaluation.baselines import tuned_recurrency
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.per_query import read_per_query
from tkgrl.evaluation.policies import PolicyResult
from tkgrl.evaluation.protocol import Protocol
from tkgrl.evaluation.tasks.base import evaluator_for, task_named
from tkgrl.registry import DEFAULT_TASK
from tkgrl.runs.run import Run

BASELINE = "recurrency"

Result = Run | PolicyResult | Path


@dataclass(frozen=True)
class Entry:
    label: str
    ranks: Floats  # [seeds, queries]
    runs: list[str]
    shown_as: str = ""  # Its label in tables, if that says more.
    unstated: bool = False  # Whether its protocol is only assumed.
    curves: list[list[dict[str, Any]]] = field(default_factory=list)  # Of each seed that has one.


def shared_evaluator(runs: Sequence[Run], split: str, filter: Any, history: Any) -> Evaluator:
    """The one that ranks all `runs`. Refused unless their data and their saved protocols agree."""
    first = runs[0]
    for run in runs[1:]:
        if run.dataset.fingerprint != first.dataset.fingerprint:
            descriptions = (
                f"{each.path} is on {each.dataset.name} ({each.dataset.fingerprint})" for each in (first, run)
            )
            raise UserError(
                f"These runs are on different data: {' and '.join(descriptions)}. "
                "Compare runs of one dataset."
            )
    protocols = [{"task": DEFAULT_TASK} | run.metrics.get("protocol", {}) for run in runs]
    for run, protocol in zip(runs, protocols, strict=True):
        for key, value in ({"relations": None} | protocol).items():
            if key != "dataset" and value != protocols[0].get(key):
                raise UserError(
                    f"These runs have different protocols: {key} is {quoted(protocols[0].get(key))} in "
                    f"{first.path} and {quoted(value)} in {run.path}. Compare runs of one protocol."
                )
    return evaluator_for(first.dataset, split, Protocol(filter, history, first.task), first.config)


def entries_of(runs: Sequence[Run], evaluator: Evaluator) -> list[Entry]:
    groups: dict[tuple[str, str], dict[int, Run]] = defaultdict(dict)
    for run in runs:
        seeds = groups[run.agent, repr(settings_of(run))]
        if run.config.seed in seeds:
            raise UserError(
                f"{seeds[run.config.seed].path} and {run.path} have the same settings and seed, so they "
                "would count twice. Leave one out."
            )
        seeds[run.config.seed] = run
    firsts = [next(iter(seeds.values())) for seeds in groups.values()]
    entries = []
    for (label, shown_as), seeds in zip(model_names(firsts), groups.values(), strict=True):
        report(f"Ranking {label}")
        ranks = [evaluator.ranks(evaluator.final_scorer(run.model)).mean for run in seeds.values()]
        paths = [str(run.path) for run in seeds.values()]
        curves = [curve for run in seeds.values() if len(curve := run.curve) > 1]
        entries.append(Entry(label, np.stack(ranks), paths, shown_as, curves=curves))
    return entries


def baseline_entry(runs: Sequence[Run], evaluator: Evaluator) -> list[Entry]:
    """A row for recurrency, unless it is among `runs` or lacks their task."""
    task, entries = task_named(evaluator.protocol.task), []
    forecasts_entities = not (task.has_own_splits or task.ranks_relations)
    if forecasts_entities and not evaluator.dataset.static and all(run.agent != BASELINE for run in runs):
        report(f"Ranking {BASELINE}")
        model = tuned_recurrency(evaluator.dataset)
        entries.append(Entry(BASELINE, evaluator.ranks(model.checked_score).mean[None], []))
    return entries


def evaluator_of(
    sources: Sequence[Result], dataset: Dataset | None, split: str, filter: Any, history: Any
) -> Evaluator:
    """The one whose queries all `sources` answer."""
    runs = [source for source in sources if isinstance(source, Run)]
    data = next((source.dataset for source in sources if not isinstance(source, Path)), dataset)
    if data is None:
        raise UserError(
            f"Per-query files alone do not hold their data. Name it with {spelled('--dataset', 'dataset=')}."
        )
    if dataset is not None and dataset.fingerprint != data.fingerprint:
        raise UserError(
            f"These results are on {data.name} ({data.fingerprint}), not on the one named. Leave that out."
        )
    return (
        shared_evaluator(runs, split, filter, history)
        if runs
        else Evaluator(data, split, Protocol(filter, history))
    )


def _outside_entry(source: PolicyResult | Path, evaluator: Evaluator) -> Entry:
    if isinstance(source, Path):
        ranks, stated = read_per_query(source, evaluator)
        return Entry(source.stem, ranks[None], [str(source)], unstated=not stated)
    ours = evaluator.describe() | {"split": evaluator.split}
    theirs = source["protocol"] | source["ranked"]
    for key in (ours.keys() | {"relations"}) - {"dataset"}:
        if theirs.get(key) != ours.get(key):
            raise UserError(
                f"The policy {source.name} was ranked with the {key} {quoted(theirs.get(key))}, "
                f"not {quoted(ours.get(key))}. Evaluate it again, or compare under its own."
            )
    ranks = np.full(len(evaluator.asked), np.nan)
    ranks[slice(None) if source.rows is None else source.rows] = source.ranks
    return Entry(source.name, ranks[None], [source.name])


def shared_sample(sources: Sequence[Result]) -> Ints | None:
    """The queries on which all are compared, if some result has only a sample. That is the smallest."""
    samples = [each.rows for each in sources if isinstance(each, PolicyResult) and each.rows is not None]
    return min(samples, key=len, default=None)  # A smaller sample is part of each larger one.


def named_entries(
    sources: Sequence[Result], names: Sequence[str] | None, evaluator: Evaluator
) -> list[Entry]:
    """The rows, in the order of their first sources. `names` has a label for each source, or for each row."""
    rows: dict[object, list[Result]] = defaultdict(list)
    keys: list[object] = [
        (each.agent, repr(settings_of(each))) if isinstance(each, Run) else number
        for number, each in enumerate(sources)
    ]
    if names is not None:
        labels = _label_of_each(names, keys)
        _check_one_model_a_label(labels, keys)
        keys = list(labels)
    for key, source in zip(keys, sources, strict=True):
        rows[key].append(source)

    outside = {id(each): _outside_entry(each, evaluator) for each in sources if not isinstance(each, Run)}
    runs = [source for source in sources if isinstance(source, Run)]
    of_runs = iter(entries_of(runs, evaluator) if names is None else ())
    entries: list[Entry] = []
    for key, members in rows.items():
        if not isinstance(members[0], Run):
            parts = [outside[id(member)] for member in members]
            ranks = np.concatenate([part.ranks for part in parts])
            paths = [part.runs[0] for part in parts]
            entry = Entry(parts[0].label, ranks, paths, unstated=any(part.unstated for part in parts))
        else:
            entry = next(of_runs, None) or entries_of(cast(list[Run], members), evaluator)[0]
        if names is not None:
            entry = replace(entry, label=str(key), shown_as="")
        entries.append(entry)
    return entries


def with_distinct_labels(entries: Sequence[Entry]) -> list[Entry]:
    """`entries`, with a number after any label that an earlier one has."""
    labels = [entry.label for entry in entries]
    return [
        replace(entry, label=f"{entry.label} #{earlier + 1}", shown_as="")
        if (earlier := labels[:place].count(entry.label))
        else entry
        for place, entry in enumerate(entries)
    ]


def _label_of_each(names: Sequence[str], keys: Sequence[object]) -> list[str]:
    distinct = list(dict.fromkeys(keys))
    if not all(isinstance(name, str) and name for name in names):
        raise UserError("Each name must be some text. Leave none empty.")
    if len(names) not in (len(keys), len(distinct)):
        raise UserError(
            f"There are {len(names)} name(s) for {len(keys)} result(s) in {len(distinct)} row(s). "
            "Give one for each result, or for each row."
        )
    return list(names) if len(names) == len(keys) else [names[distinct.index(key)] for key in keys]


def _check_one_model_a_label(labels: Sequence[str], keys: Sequence[object]) -> None:
    """The settings of an outside result are unknown, so any of those may be each other's seeds."""
    models: dict[str, set[object]] = defaultdict(set)
    for label, key in zip(labels, keys, strict=True):
        models[label].add(None if isinstance(key, int) else key)
        if len(models[label]) > 1:
            raise UserError(
                f"The results named {quoted(label)} differ in more than their seed. Name them apart."
            )
