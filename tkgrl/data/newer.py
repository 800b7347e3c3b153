"""Newer events, in the ids of data that is already known."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Bools, Ints
from tkgrl._utils.errors import DataWarning, UserError, quoted
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset, check_dated, facts_from, mirrored, rewritten_from, with_more_names
from tkgrl.data.kept import renumbered
from tkgrl.data.overlap import clear_reading, duplicate_share, unmatched, which_reading
from tkgrl.data.tables.events import Events
from tkgrl.data.tables.options import FOR_TRAINING, TableOptions
from tkgrl.data.vocabulary import Vocabulary, check_name_counts

_NAMES_SHOWN = 3
_RECENT_STEPS = 30  # Before newer events, in which the known data's own duplicates are counted.


def changed_by_events(
    known: Dataset, tables: Any, options: TableOptions, drop_missing: bool = False
) -> tuple[Dataset, int]:
    """All facts of `known` and those of `tables` that it lacks, as one split, and the first changed step.

    New names get the next ids. With `drop_missing`, `tables` is the whole truth about its period.
    """
    if drop_missing and options.overlap not in (None, "replace"):
        raise UserError(f"Leave out --replace, or --overlap {options.overlap}: they say different things.")
    events = _events(known, tables, replace(options, overlap="replace") if drop_missing else options)
    entities, relations, *ids = _names(known, events)
    facts = renumbered(events.facts(known.timeline), *ids)
    # A row that is later than all known ones is new, even if its step has one like it.
    is_later = _later_than_known(known, events) if not events.are_spells else np.zeros(len(facts), dtype=bool)
    facts, later = (_as_stored(known, facts[rows]) for rows in (~is_later, is_later))
    start = int(np.concatenate([facts, later])[:, STEP].min(initial=known.num_steps))
    first, last = _whole_steps(known, events)
    old = facts_from(known, start)
    covered = (old[:, STEP] >= first) & (old[:, STEP] <= last)
    reading = "replace" if drop_missing else options.overlap or _reading(known, events, old, facts, covered)

    is_fresh = np.ones(len(facts), dtype=bool) if reading == "add" else unmatched(facts, old)
    fresh = np.concatenate([facts[is_fresh], later])
    dropped = unmatched(old, facts) & covered if reading == "replace" else np.zeros(len(old), dtype=bool)
    notes = [*events.notes, f"added {len(fresh):,} event(s) from {events.name}"]
    if not is_fresh.all():
        notes[-1] += f"; {(~is_fresh).sum():,} more were known already"
    if dropped.any():
        period = f"from {known.timeline.label(first)} to {known.timeline.label(last)}"
        notes.append(f"dropped {dropped.sum():,} known event(s) {period} that it lacks")

    kept = known.kept
    if kept and reading == "replace" and first <= last:
        kept = kept.outside(first, last)
    if newer := events.kept(known.timeline):
        newer = newer.renumbered(*ids).both_ways() if known.undirected else newer.renumbered(*ids)
        kept = kept + newer.beyond(kept) if kept else newer
    changes: dict[str, Any] = {
        "entities": entities,
        "relations": relations,
        "notes": tuple(notes),
        "kept": kept,
    }
    changes["left_out"] = (*known.left_out, *events.rows.left_out)
    if fresh[:, STEP].max(initial=-1) >= known.num_steps:
        changes["latest_place"] = events.latest_place
    if known.table and is_later.any():
        changes["table"] = replace(known.table, last_time=int(events.stamps.of_rows().max()))
    since = int(np.append(fresh[:, STEP], old[dropped, STEP]).min(initial=known.num_steps))
    rewritten = np.concatenate([old[~dropped & (old[:, STEP] >= since)], fresh])
    return rewritten_from(known, since, rewritten, **changes), since


def _as_stored(known: Dataset, facts: Ints) -> Ints:
    return mirrored(facts) if known.undirected else facts


def _last_time(known: Dataset) -> int | None:
    return known.table.last_time if known.table else None


def _later_than_known(known: Dataset, events: Events) -> Bools:
    times = events.stamps.of_rows()
    last = _last_time(known)
    return np.zeros(len(times), dtype=bool) if last is None else times > last


def _finer_than_steps(known: Dataset, times: Ints) -> bool:
    return bool(
        known.timeline.unit and (known.timeline.steps(times - 1) == known.timeline.steps(times)).any()
    )


def _whole_steps(known: Dataset, events: Events) -> tuple[int, int]:
    """The first and last step that `events` cover whole. Times finer than a step may start within one."""
    if not len(times := events.stamps.of_rows()):
        return 0, -1
    first, last = known.timeline.steps(np.array([times.min(), times.max()])).tolist()
    if not _finer_than_steps(known, times):
        return first, last
    reaches_the_end = last >= known.num_steps - 1 and times.max() >= (_last_time(known) or times.max())
    return first + 1 if first else 0, last if reaches_the_end else last - 1


def _reading(known: Dataset, events: Events, old: Ints, facts: Ints, covered: Bools) -> str:
    """What it means that some `facts` are known already. `old` are the known ones from their first step."""
    if not len(facts) or not len(old):
        return "add"
    first = facts[:, STEP].min()
    last = known.timeline.steps(events.stamps.of_rows()).max()
    within = old[:, STEP] <= max(last, facts[:, STEP].max())
    # A table may start or stop among the rows of one time.
    inside = ((old[:, STEP] > first) | (first == 0)) & ((old[:, STEP] < last) | (last >= known.num_steps - 1))
    old, covered = old[within], (covered & inside)[within]
    if not len(old):
        return "add"
    recent = facts_from(known, max(first - _RECENT_STEPS, 0))
    reading = clear_reading(old, facts, covered, duplicate_share(facts, recent))
    within_last_step = first == known.num_steps - 1 and _finer_than_steps(known, events.stamps.of_rows())
    if reading is None or (reading == "merge" and within_last_step and _last_time(known) is None):
        raise which_reading(old, facts, covered, known.name, events.name)
    return reading


def facts_in(known: Dataset, tables: Any, options: TableOptions, new_names: bool) -> tuple[Dataset, Ints]:
    """`known` with any `new_names` of the table `tables`, and all of its rows in those ids."""
    events = _events(known, tables, options)
    if not new_names:
        for names, newer_names in (
            (known.entities, events.entities),
            (known.relations, events.relations * events.has_relation),
        ):
            sides = events.sides if names is known.entities else None
            unknown = [
                name
                for name, id_ in zip(newer_names, names.ids_of(newer_names, sides), strict=True)
                if id_ is None
            ]
            if unknown:
                names.find_all(unknown)
                raise UserError(f"{events.name} must spell {quoted(unknown[0])} exactly as the data does.")
    entities, relations, *ids = _names(known, events)
    is_same = (len(entities), len(relations)) == (known.num_entities, known.num_relations)
    grown = known if is_same else with_more_names(known, entities, relations)
    return grown, _as_stored(known, renumbered(events.facts(known.timeline), *ids))


def _events(known: Dataset, tables: Any, options: TableOptions) -> Events:
    check_dated(known, "Adding or striking out events")
    options.refuse("time_unit", "split", because="newer events follow the run's own timeline")
    lacking = [
        name
        for name, is_set in (("two_sided", known.entities.sides), ("undirected", known.undirected))
        if not is_set
    ]
    options.refuse("entities", *FOR_TRAINING, *lacking, because="that is settled in training")
    options = replace(options.on(known.timeline), two_sided=bool(known.entities.sides))
    events = Events(tables, options, known)
    if not events.has_relation and known.only_relation is None:
        raise UserError(f"{events.name} has no relation, but the run has several. Check --columns.")
    return events


def _names(known: Dataset, events: Events) -> tuple[Vocabulary, Vocabulary, Ints, Ints]:
    """The entities and relations of both, and the ids in those of the ones of `events`."""
    entities, entity_ids = _extended(known.entities, events.entities, events.sides)
    relations, relation_ids = _extended(
        known.relations, events.relations if events.has_relation else [str(known.only_relation)]
    )
    check_name_counts(events.name, len(entities), len(relations))
    return entities, relations, entity_ids, relation_ids


def _extended(known: Vocabulary, names: list[str], sides: list[str] | None = None) -> tuple[Vocabulary, Ints]:
    """`known` and then the other `names`, with the id of each of `names`."""
    longer, ids = known.with_any_new(names, sides)
    if new := longer.names[len(known) :]:
        alike = {name: known.alike(name) for name in new}
        shown = [
            quoted(name) + (f" (not {quoted(alike[name])}?)" if alike[name] else "")
            for name in sorted(new, key=lambda name: not alike[name])[:_NAMES_SHOWN]
        ]
        listing = ", ".join(shown) + (", ..." if len(new) > _NAMES_SHOWN else "")
        warnings.warn(f"{len(new):,} new {known.kind} name(s): {listing}", DataWarning, stacklevel=6)
    return longer, ids
