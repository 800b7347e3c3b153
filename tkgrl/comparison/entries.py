"""From runs to the rows of a comparison: one for each model and settings, with the ranks of each seed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tkgrl.comparison.labels import model_names, settings_of
from tkgrl.core.arrays import Floats
from tkgrl.core.errors import UserError, quoted
from tkgrl.core.progress import report
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import Protocol
from tkgrl.fitting.baselines import tuned_recurrency
from tkgrl.registry import DEFAULT_TASK
from tkgrl.runs.run import Run
from tkgrl.tasks.base import evaluator_for, task_named

BASELINE = "recurrency"


@dataclass(frozen=True)
class Entry:
    label: str
    ranks: Floats  # [seeds, queries]
    runs: list[str]
    shown_as: str = ""  # Its label in tables, if that says more.
    unstated: bool = False  # Whether its protocol is only assumed.


def shared_evaluator(runs: Sequence[Run], split: str, filter: Any, history: Any) -> Evaluator:
    """The one that ranks all `runs`. Refused unless their data and their saved protocols agree."""
    first = runs[0]
    for run in runs[1:]:
        if run.dataset.fingerprint != first.dataset.fingerprint:
            own = (
                f"{each.path} is on {each.dataset.name} ({each.dataset.fingerprint})" for each in (first, run)
            )
            raise UserError(
                f"These runs are on different data: {' and '.join(own)}. Compare runs of one dataset."
            )
    protocols = [{"task": DEFAULT_TASK} | run.metrics.get("protocol", {}) for run in runs]
    for run, protocol in zip(runs, protocols, strict=True):
        for key, value in protocol.items():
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
    firsts, entries = [next(iter(seeds.values())) for seeds in groups.values()], []
    for (label, shown_as), seeds in zip(model_names(firsts), groups.values(), strict=True):
        report(f"Ranking {label}")
        ranks = [evaluator.ranks(evaluator.final_scorer(run.model)).mean for run in seeds.values()]
        entries.append(Entry(label, np.stack(ranks), [str(run.path) for run in seeds.values()], shown_as))
    return entries


def baseline_entry(runs: Sequence[Run], evaluator: Evaluator) -> list[Entry]:
    """A row for recurrency, unless it is among `runs` or lacks their task."""
    task, entries = task_named(evaluator.protocol.task), []
    forecasts_entities = not (task.has_own_splits or task.ranks_relations)
    if forecasts_entities and all(run.agent != BASELINE for run in runs):
        report(f"Ranking {BASELINE}")
        model = tuned_recurrency(evaluator.dataset)
        entries.append(Entry(BASELINE, evaluator.ranks(model.checked_score).mean[None], []))
    return entries
