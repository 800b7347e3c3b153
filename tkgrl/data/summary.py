"""The figures that `describe` prints about a dataset."""

from typing import Any

import numpy as np

from tkgrl._utils.arrays import run_starts, sorting_order
from tkgrl.data.columns import (
    ENDS,
    STEP,
)
from tkgrl.data.dataset import SPLITS, Dataset


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Counts, time span, and how much of each split repeats the past or is new, as plain data."""
    facts = dataset.facts
    order = sorting_order(*facts.T[::-1])
    by_triple = facts[order]
    starts = run_starts(*by_triple.T[:3])
    first_step = np.repeat(by_triple[starts, STEP], np.diff(starts, append=len(facts)))
    repeats = np.empty(len(facts), dtype=bool)
    repeats[order] = by_triple[:, STEP] > first_step
    trained = np.zeros(dataset.num_entities, dtype=bool)
    trained[dataset.train[:, ENDS]] = True

    splits, start = {}, 0
    for name in SPLITS:
        if not len(split := dataset.split(name)):
            continue
        splits[name] = {
            "facts": len(split),
            "from": dataset.timeline.label_if_dated(split[0, STEP]),
            "to": dataset.timeline.label_if_dated(split[-1, STEP]),
            "repeated_share": float(repeats[start : start + len(split)].mean()),
            "unseen_entity_share": float(1 - trained[split[:, ENDS]].all(axis=1).mean()),
        }
        start += len(split)
    table, rows = dataset.table, {}
    if table is not None:
        skipped = {"empty_actor": table.empty_actor_rows, "repeated_header": table.repeated_headers}
        if table.overlapping_rows:
            skipped["overlap"] = table.overlapping_rows
        rows = {"rows": table.rows, "skipped_rows": skipped, "bad_rows": dict(table.bad_rows)}
        if table.end is not None or dataset.undirected:  # A row is then more than one fact.
            rows["events" if table.end is None else "spells"] = (
                table.rows - sum(skipped.values()) - sum(table.bad_rows.values())
            )
    return {
        "name": dataset.name,
        "synthetic": dataset.synthetic,
        "fingerprint": dataset.fingerprint,
        **rows,
        "facts": len(facts),
        "duplicate_rows": len(facts) - len(run_starts(*by_triple.T)),
        "repeated_share": float(repeats.mean()),
        "entities": dataset.num_entities,
        "entities_in_facts": len(np.unique(facts[:, ENDS])),
        "relations": dataset.num_relations,
        "from": dataset.timeline.label_if_dated(facts[:, STEP].min()),
        "to": dataset.timeline.label_if_dated(dataset.num_steps - 1),
        "step": dataset.timeline.step_name,
        "steps": dataset.num_steps,
        "steps_with_facts": len(np.unique(facts[:, STEP])),
        **({"static": True} if dataset.static else {}),
        **({"background_facts": len(dataset.background)} if len(dataset.background) else {}),
        "split_by_time": dataset.split_by_time,
        "splits": splits,
        "notes": list(dataset.notes),
        "cautions": list(dataset.cautions),
    }
