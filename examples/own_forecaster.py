"""A forecaster from outside the package. From this folder: tkgrl train --agent own_forecaster:Latest"""

import numpy as np

import tkgrl
from tkgrl.arrays import Floats, Ints, owners
from tkgrl.graph.history import History


class Latest(tkgrl.Forecaster):
    """Expects whoever the subject has dealt with most lately, under any relation."""

    def score(self, history: History, queries: Ints) -> Floats:
        edges = history.latest_edges(queries[:, 0], now=queries[:, 2], limit=100)
        scores = np.zeros((len(queries), self.num_entities))
        np.add.at(scores, (owners(edges.offsets), edges.entity), 1 / edges.gap)
        return scores
