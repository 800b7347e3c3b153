"""Newer events, in the ids of data that is already known."""

import warnings
from typing import Any

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.core.errors import DataWarning, quoted
from tkgrl.data.dataset import Dataset, among
from tkgrl.data.tables.events import Events, check_name_counts
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.vocabulary import Vocabulary, plain_name

_NAMES_SHOWN = 3


def with_newer_events(known: Dataset, given: Any, options: TableOptions) -> Dataset:
    """All facts of `known` and those of `given` that it lacks, as one split. New names get the next ids."""
    options.refuse("time_unit", "split", because="newer events follow the run's own timeline")
    events = Events(given, options.on(known.timeline), known.table, may_be_empty=True)
    facts = events.facts(known.timeline)
    entities, entity_ids = _extended(known.entities, events.entities)
    relations, relation_ids = _extended(known.relations, events.relations)
    check_name_counts(events.name, len(entities), len(relations))
    for column, ids in enumerate((entity_ids, relation_ids, entity_ids)):
        facts[:, column] = ids[facts[:, column]]

    old = known.facts
    fresh = facts[~among(facts, old)]
    note = f"added {len(fresh):,} event(s) from {events.name}"
    if len(fresh) < len(facts):
        note += f"; {len(facts) - len(fresh):,} more were known already"
    notes = (*events.notes, note)
    whole = np.concatenate([old, fresh])
    return Dataset(
        known.name,
        entities,
        relations,
        known.timeline,
        whole,
        old[:0],
        old[:0],
        known.synthetic,
        notes,
        known.table,
    )


def _extended(known: Vocabulary, names: list[str]) -> tuple[Vocabulary, Ints]:
    """`known` and then the other `names`, with the id of each of `names`."""
    ids = {name: id_ for id_, name in enumerate(known)}
    new = [name for name in names if name not in ids]
    ids |= {name: id_ for id_, name in enumerate(new, len(known))}
    if new:
        alike = {plain_name(name): name for name in known}
        shown = [
            quoted(name) + (f" (not {quoted(alike[key])}?)" if (key := plain_name(name)) in alike else "")
            for name in sorted(new, key=lambda name: plain_name(name) not in alike)[:_NAMES_SHOWN]
        ]
        listing = ", ".join(shown) + ", ..." * (len(new) > _NAMES_SHOWN)
        warnings.warn(f"{len(new):,} new {known.kind} name(s): {listing}", DataWarning, stacklevel=5)
    return Vocabulary(known.kind, [*known, *new]), np.array([ids[name] for name in names], dtype=np.int64)
