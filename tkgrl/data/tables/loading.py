"""A dataset from event tables."""

from typing import Any

from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.events import Events
from tkgrl.data.tables.opening import files_named
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.splitting import split_facts
from tkgrl.data.vocabulary import Vocabulary

_MANY_STEPS = 100_000


def read_table(given: Any, options: TableOptions) -> Dataset:
    """The events of files, a data frame or tuples, numbered in sorted order and split by time."""
    events, files = Events(given, options), files_named(given)
    timeline = events.times.timeline(options.time_unit)
    (train, valid, test), split_note = split_facts(events.facts(timeline), timeline, options.split)
    unit_note = [f"one step is {timeline.step_name} (--time-unit)"] if timeline.unit else []
    if not timeline.unit and timeline.steps(events.times.values).max() > _MANY_STEPS:
        unit_note = ["there are very many steps; if the times count seconds, give --date-format %s"]
    return Dataset(
        files[0].name + (f" and {len(files) - 1} more" if files[1:] else "") if files else "table",
        Vocabulary("entity", events.entities, events.sides),
        Vocabulary("relation", events.relations),
        timeline,
        train,
        valid,
        test,
        notes=(*events.notes, *unit_note, split_note),
        table=events.record,
        kept=events.kept(timeline),
    )
