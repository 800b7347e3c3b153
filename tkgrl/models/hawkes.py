"""A baseline of the time task: a Hawkes process, fitted to the earlier occurrences of each fact alone.

The intensity is `base + branching * decay * sum(exp(-decay * age))` over those occurrences.
"""

import numpy as np

from tkgrl._kernels.hawkes import fit_processes
from tkgrl.core.arrays import Ints, owners
from tkgrl.data.columns import OBJECT, RELATION, STEP, SUBJECT
from tkgrl.graph.history import History
from tkgrl.interfaces.abilities import Hazard

_DECAYS = 2.0 ** -np.arange(8)  # A step. The likeliest is taken.


def hawkes_hazard(history: History, events: Ints) -> Hazard:
    """The hazard of each of `events` [Q, 4], which share a step, under a process fitted to its own past."""
    links, now = history.past_links(events[:, SUBJECT], events[:, OBJECT]), float(events[0, STEP])
    rows = owners(links.offsets)
    same = links.relation == events[rows, RELATION]
    offsets = np.searchsorted(rows[same], np.arange(len(events) + 1))
    base, excitement, decay = fit_processes(offsets, now - 1 - links.step[same], max(now, 1.0), _DECAYS).T
    return lambda steps: base * steps - excitement * np.expm1(-decay * steps)
