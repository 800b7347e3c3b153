"""Newer events, in the ids of data that is already known."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from tkgrl.core.arrays import Bools, Ints, unique_rows
from tkgrl.core.errors import DataWarning, UserError, quoted, spelled
from tkgrl.data.dataset import Dataset, among, facts_from, rewritten_from, with_more_names
from tkgrl.data.kept import renumbered
from tkgrl.data.tables.events import Events, check_name_counts
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.vocabulary import Vocabulary

_NAMES_SHOWN = 3


def changed_by_events(
    known: Dataset, given: Any, options: TableOptions, drop_missing: bool = False
) -> tuple[Dataset, int]:
    """All facts of `known` and those of `given` that it lacks, as one split, and the first step that changed.

    New names get the next ids. With `drop_missing`, `given` is the whole truth about its period.
    """
    events = _events(known, given, options)
    entities, relations, entity_ids, relation_ids = _names(known, events)
    facts = renumbered(events.facts(known.timeline), entity_ids, relation_ids)
    first, last = _covered_steps(events, known)
    old = facts_from(known, int(facts[:, 3].min(initial=first)))

    covered = (old[:, 3] >= first) & (old[:, 3] <= last)
    fresh, missing = _unmatched(facts, old), covered.copy()
    missing[covered] = _unmatched(old[covered], facts)
    notes = [*events.notes, f"added {fresh.sum():,} event(s) from {events.name}"]
    if not fresh.all():
        notes[-1] += f"; {(~fresh).sum():,} more were known already"
    if missing.any():
        period = f"from {known.timeline.label(first)} to {known.timeline.label(last)}"
        gone = f"{missing.sum():,} known event(s) {period}"
        if drop_missing:
            notes.append(f"dropped {gone} that it lacks")
        elif missing.sum() < covered.sum() / 2:  # Otherwise it is no new edition, but a list of additions.
            remedy = f"They still count; {spelled('--replace', 'replace=True')} drops them"
            notes.append(f"{gone} are missing from {events.name}. {remedy}")
            warnings.warn(notes[-1], DataWarning, stacklevel=4)

    kept = known.kept and (known.kept.outside(first, last) if drop_missing and first <= last else known.kept)
    if newer := events.kept(known.timeline):
        newer = newer.renumbered(entity_ids, relation_ids)
        kept = kept + newer.beyond(kept) if kept else newer
    dropped = missing & bool(drop_missing)
    since = int(np.append(facts[fresh, 3], old[dropped, 3]).min(initial=known.num_steps))
    later = np.concatenate([old[~dropped & (old[:, 3] >= since)], facts[fresh]])
    changes = {"entities": entities, "relations": relations, "notes": tuple(notes), "kept": kept}
    return rewritten_from(known, since, later, **changes), since


def facts_in(known: Dataset, given: Any, options: TableOptions, new_names: bool) -> tuple[Dataset, Ints]:
    """`known` with any `new_names` of the table `given`, and all of its rows in those ids."""
    events = _events(known, given, options)
    if not new_names:
        for names, own in (
            (known.entities, events.entities),
            (known.relations, events.relations * events.has_relation),
        ):
            sides = events.sides if names is known.entities else None
            unknown = [name for name, id_ in zip(own, names.ids_of(own, sides), strict=True) if id_ is None]
            if unknown:
                names.find_all(unknown)
                raise UserError(f"{events.name} must spell {quoted(unknown[0])} exactly as the data does.")
    entities, relations, *ids = _names(known, events)
    is_same = (len(entities), len(relations)) == (known.num_entities, known.num_relations)
    grown = known if is_same else with_more_names(known, entities, relations)
    return grown, renumbered(events.facts(known.timeline), *ids)


def _events(known: Dataset, given: Any, options: TableOptions) -> Events:
    options.refuse("time_unit", "split", because="newer events follow the run's own timeline")
    options.refuse(
        "entities", *["two_sided"] * (not known.entities.sides), because="that is settled in training"
    )
    options = replace(options.on(known.timeline), two_sided=bool(known.entities.sides))
    events = Events(given, options, known.table, may_be_empty=True)
    if not events.has_relation and known.num_relations > 1:
        raise UserError(f"{events.name} has no relation, but the run has several. Check --columns.")
    return events


def _names(known: Dataset, events: Events) -> tuple[Vocabulary, Vocabulary, Ints, Ints]:
    """The entities and relations of both, and the ids in those of the ones of `events`."""
    entities, entity_ids = _extended(known.entities, events.entities, events.sides)
    relations, relation_ids = _extended(
        known.relations, events.relations if events.has_relation else [known.relations[0]]
    )
    check_name_counts(events.name, len(entities), len(relations))
    return entities, relations, entity_ids, relation_ids


def _covered_steps(events: Events, known: Dataset) -> tuple[int, int]:
    """The first and last step that `events` cover whole. Times finer than a step may start within one."""
    times, timeline = events.times.values, known.timeline
    if not len(times):
        return 0, -1
    steps = timeline.steps(times)
    first, last = int(steps.min()), int(steps.max())
    if timeline.unit and (timeline.steps(times - 1) == steps).any():
        return first + (first > 0), last - (last < known.num_steps - 1)
    return first, last


def _unmatched(facts: Ints, others: Ints) -> Bools:
    """Which of `facts` are left over when each row of `others` has taken one that is equal to it."""
    others = others[among(others, facts)]
    distinct, numbers = unique_rows(np.concatenate([others, facts]))
    taken, numbers = np.bincount(numbers[: len(others)], minlength=len(distinct)), numbers[len(others) :]
    order = np.argsort(numbers, kind="stable")
    copies = np.empty(len(facts), dtype=np.int64)  # How many equal ones come before each.
    copies[order] = np.arange(len(facts)) - np.searchsorted(numbers[order], numbers[order])
    return copies >= taken[numbers]


def _extended(known: Vocabulary, names: list[str], sides: list[str] | None = None) -> tuple[Vocabulary, Ints]:
    """`known` and then the other `names`, with the id of each of `names`."""
    found = known.ids_of(names, sides)
    if not (new := [place for place, id_ in enumerate(found) if id_ is None]):
        return known, np.array(found, dtype=np.int64)
    alike = {names[place]: known.alike(names[place]) for place in new}
    shown = [
        quoted(name) + (f" (not {quoted(alike[name])}?)" if alike[name] else "")
        for name in sorted((names[place] for place in new), key=lambda name: not alike[name])[:_NAMES_SHOWN]
    ]
    listing = ", ".join(shown) + ", ..." * (len(new) > _NAMES_SHOWN)
    warnings.warn(f"{len(new):,} new {known.kind} name(s): {listing}", DataWarning, stacklevel=6)
    for id_, place in enumerate(new, len(known)):
        found[place] = id_
    return known.extended([names[p] for p in new], sides and [sides[p] for p in new]), np.array(
        found, dtype=np.int64
    )
