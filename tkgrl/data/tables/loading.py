"""A dataset from event tables."""

from typing import Any

from tkgrl.data.dataset import Dataset, both_ways
from tkgrl.data.splitting import split_facts
from tkgrl.data.tables.events import Events
from tkgrl.data.tables.opening import files_named
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.stamps import MOST_FINE_STEPS
from tkgrl.data.vocabulary import Vocabulary


def read_table(tables: Any, options: TableOptions) -> Dataset:
    """The events of files, a data frame or tuples, numbered in sorted order and split by time."""
    events, files = Events(tables, options), files_named(tables)
    timeline = events.stamps.timeline(options.time_unit)
    (train, valid, test), split_note = split_facts(events.facts(timeline), timeline, options.split)
    if timeline.unit:
        events.notes.append(f"one step is {timeline.step_name} (--time-unit)")
    elif not timeline.decimals and timeline.steps(events.stamps.times.values).max() > MOST_FINE_STEPS:
        events.notes.append("there are very many steps; if the times count seconds, give --date-format %s")
    name = files[0].name + (f" and {len(files) - 1} more" if files[1:] else "") if files else "table"
    names = Vocabulary("entity", events.entities, events.sides), Vocabulary("relation", events.relations)
    account = events.account(timeline)
    undirected = events.undirected
    notes = (*events.notes, split_note)
    del events  # Sorting the facts needs the memory that its cells hold.
    dataset = Dataset(name, *names, timeline, train, valid, test, notes=notes, **account)
    return both_ways(dataset) if undirected else dataset
