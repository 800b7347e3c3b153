"""Runs on one of TGB's datasets, as an entry for its leaderboard."""

import os
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean, stdev
from typing import Any

from tkgrl._utils.devices import Device
from tkgrl._utils.errors import UserError, as_list, printable
from tkgrl.data import tgb
from tkgrl.evaluation.report import protocol_lines
from tkgrl.registry import DEFAULT_TASK
from tkgrl.runs.plugins import Plugins
from tkgrl.runs.run import Run, load_run

_RUNS_WANTED = 5  # By the leaderboard's rules.
_COLUMNS = {"test": "Test MRR", "valid": "Validation MRR"}


def leaderboard_entry(
    runs: Sequence[Run | str | os.PathLike[str]],
    history_every: int | None = None,
    plugin: Plugins = None,
    device: Device = "auto",
    progress: bool = False,
) -> dict[str, Any]:
    """Rank the seeds of one model among TGB's negative sets, on the sides that TGB asks for.

    Returns the `mean`, the sample `deviation` and `each` MRR under `test` and `valid`, beside the `method`,
    the `seeds`, the `protocol` and any `cautions`.

    Args:
        runs: Finished runs on a TGB dataset, or their folders, that differ only in their seed.
        history_every: Bring the history up to date only after every so many facts, as in `Run.evaluate`.
        plugin: Any code of yours that the runs forecast with, as for `load_run`.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        progress: Report on standard error.
    """
    opened = [
        run if isinstance(run, Run) else load_run(run, plugin, device) for run in as_list("runs", runs, Run)
    ]
    _check_seeds(opened)
    first = opened[0].without_events
    entry: dict[str, Any] = {"method": first.agent, "seeds": [run.config.seed for run in opened]}
    sides = tgb.asked_sides(first.dataset.name)
    for split in _COLUMNS:
        results = [
            run.evaluate(
                split, "tgb", progress=progress, task=DEFAULT_TASK, sides=sides, history_every=history_every
            )
            for run in opened
        ]
        each = [result[split]["mrr"] for result in results]
        entry[split] = {"mean": mean(each), "deviation": stdev(each) if len(each) > 1 else None, "each": each}
        entry["protocol"] = results[0]["protocol"]
    few = f"The leaderboard asks for {_RUNS_WANTED} runs, and this has {len(opened)}."
    return entry | {"cautions": [few] if len(opened) < _RUNS_WANTED else []}


def _check_seeds(runs: list[Run]) -> None:
    if not runs:
        raise UserError("Give at least one run.")
    first, data = runs[0], runs[0].without_events.dataset
    if data.name not in tgb.NAMES or data.asked_relations:
        raise UserError(
            f"{first.path} was not trained on the whole of a TGB dataset. Train one with a "
            "--dataset such as tgbl-wiki, and without --split or --relations."
        )

    def setting(run: Run) -> tuple[object, ...]:
        own = run.without_events.dataset
        return run.agent, own.fingerprint, own.asked_relations, replace(run.config, seed=0)

    for number, run in enumerate(runs):
        _ = run.metrics  # Refuses an unfinished one.
        if setting(run) != setting(first):
            raise UserError(f"{first.path} and {run.path} differ in more than their seed. Enter each apart.")
        if twin := next((other for other in runs[:number] if other.config.seed == run.config.seed), None):
            raise UserError(f"{twin.path} and {run.path} have the same seed. Train each with its own --seed.")


def entry_text(entry: dict[str, Any]) -> str:
    """As a row of the leaderboard's own table, whose MRRs are fractions."""
    cells = [
        f"{figures['mean']:.3f}" + ("" if figures["deviation"] is None else f" ± {figures['deviation']:.3f}")
        for figures in map(entry.__getitem__, _COLUMNS)
    ]
    table = [["Method", *_COLUMNS.values()], ["---"] * 3, [printable(entry["method"]), *cells]]
    seeds = f"Seeds: {', '.join(map(str, entry['seeds']))}"
    cautions = [f"Caution: {caution}" for caution in entry["cautions"]]
    lines = [f"| {' | '.join(row)} |" for row in table]
    return "\n".join([*lines, "", *protocol_lines(entry["protocol"]), seeds, *cautions])
