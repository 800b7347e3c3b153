"""The objects of a key's facts for many probes, listed once for all that agree, whatever their steps.

A hub has thousands of objects, and few of them get a new fact in the course of one batch. So each probe has
two lists: a long one that all probes of its code share, and a short one of the objects that do.
"""

import math
from typing import NamedTuple

import numpy as np

from tkgrl._kernels.renumbering import distinct_codes
from tkgrl._utils.arrays import Bools, Ints, kept_items, owners, ragged_rows, run_starts
from tkgrl.agents.pathsum.traces.reading import FactsByField, Found, Probes, Traces
from tkgrl.data.graph.history import History

_FACTS_SPANNED, _FEWEST_STEPS = 4096, 4  # A part is cut once it has passed both.


class ObjectLists(NamedTuple):
    """Some lists of `objects`, as the `probes` see them, and the list of each of the original probes."""

    objects: FactsByField
    probes: Probes
    lists: Ints


def close_in_time(history: History, steps: Ints, most: int) -> list[Ints]:
    """The rows of `steps` in time order, in parts that have at `most` so many, and that span few facts.

    Otherwise all of a hub's objects change within a part, and each step's lists take much memory.
    """
    order = np.argsort(steps, kind="stable")
    starts = run_starts(steps[order])
    counts, firsts = history.count_before(steps[order[starts]]).tolist(), [0]
    for number, count in enumerate(counts):
        if count - counts[firsts[-1]] > _FACTS_SPANNED and number - firsts[-1] >= _FEWEST_STEPS:
            firsts.append(number)
    stretches = np.split(order, starts[firsts[1:]])
    return [part for rows in stretches for part in np.array_split(rows, math.ceil(len(rows) / most))]


def object_lists(traces: Traces, key: str, probes: Probes) -> list[ObjectLists]:
    """One or two parts, which between them have each object of each probe's facts under `key` just once."""
    firsts, shared = distinct_codes(traces.codes(key, probes))
    earliest, latest = probes.take(firsts), probes.take(firsts)
    np.minimum.at(earliest.before, shared, probes.before)
    np.maximum.at(latest.before, shared, probes.before)
    objects = traces.split(key, "e", latest)
    if np.array_equal(earliest.before, latest.before):
        return [ObjectLists(objects, latest, shared)]

    changes = traces.last_step(objects.found) >= np.repeat(earliest.before, np.diff(objects.offsets))
    changing = _only(objects, changes)
    firsts, own = distinct_codes(probes.before * len(firsts) + shared)
    timed = probes.take(firsts)
    offsets, items = ragged_rows(changing.offsets, shared[firsts])
    askers, values = timed.take(owners(offsets)), changing.value[items]
    towards = traces.probes(askers.field("s"), askers.field("q"), values, askers.before)
    changed = FactsByField(offsets, values, traces.find(objects.found.key, towards))
    return [
        ObjectLists(_only(objects, ~changes), earliest, shared),
        ObjectLists(_only(changed, changed.found.entries != 0), timed, own),
    ]


def _only(objects: FactsByField, kept: Bools) -> FactsByField:
    offsets, value, entries = kept_items((objects.offsets, objects.value, objects.found.entries), kept)
    return FactsByField(offsets, value, Found(objects.found.key, entries))
