"""Simple rules that any trained model should beat, one for each kind of task."""

import numpy as np

from tkgrl._kernels.model_scores import fit_processes
from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints, owners
from tkgrl.data.columns import OBJECT, QUERY_STEP, RELATION, STEP, SUBJECT
from tkgrl.data.graph.history import History
from tkgrl.interfaces.abilities import Hazard
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.spanning import across_steps

_DECAYS = 2.0 ** -np.arange(8)  # A step. The likeliest is taken.


class Popularity(Forecaster):
    """Ranks entities by how many earlier facts they are in, whatever is asked."""

    @across_steps
    def score(self, history: History, queries: Ints) -> Floats:
        steps, rows = np.unique(queries[:, QUERY_STEP], return_inverse=True)
        return np.log1p(history.degrees_before(np.arange(self.num_entities), steps))[rows]


def recent_partners(history: History, queries: Ints) -> Floats:
    """Each fact with the subject counts 1 / its age. Popularity orders the entities that have none."""
    degrees = history.degree(np.arange(history.num_entities))
    scores = np.tile(degrees / (1 + degrees.max()) / limits.STEPS, (len(queries), 1))
    edges = history.latest_edges(queries[:, SUBJECT], queries[:, QUERY_STEP], limits.ACTIONS)
    np.add.at(scores, (owners(edges.offsets), edges.entity), 1 / edges.gap)
    return scores


def hawkes_hazard(history: History, events: Ints) -> Hazard:
    """The hazard of each of `events` [Q, 4], which share a step, under a process fitted to its own past.

    The intensity is `base + branching * decay * sum(exp(-decay * age))` over its earlier occurrences.
    """
    links = history.past_links(events[:, SUBJECT], events[:, OBJECT])
    now = float(events[0, STEP])
    rows = owners(links.offsets)
    same = links.relation == events[rows, RELATION]
    offsets = np.searchsorted(rows[same], np.arange(len(events) + 1))
    base, excitement, decay = fit_processes(offsets, now - 1 - links.step[same], max(now, 1.0), _DECAYS).T
    return lambda steps: base * steps - excitement * np.expm1(-decay * steps)
