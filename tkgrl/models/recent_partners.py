"""The baseline of the one-shot task, which needs no example of the relation."""

import numpy as np

from tkgrl.core import limits
from tkgrl.core.arrays import Floats, Ints, owners
from tkgrl.data.columns import QUERY_STEP, SUBJECT
from tkgrl.graph.history import History


def recent_partners(history: History, queries: Ints) -> Floats:
    """Each fact with the subject counts 1 / its age. Popularity orders the entities that have none."""
    degrees = history.degree(np.arange(history.num_entities))
    scores = np.tile(degrees / (1 + degrees.max()) / limits.STEPS, (len(queries), 1))
    edges = history.latest_edges(queries[:, SUBJECT], queries[:, QUERY_STEP], limits.ACTIONS)
    np.add.at(scores, (owners(edges.offsets), edges.entity), 1 / edges.gap)
    return scores
