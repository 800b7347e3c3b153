"""The simplest baseline, which every registered forecaster must beat."""

import numpy as np

from tkgrl.arrays import Floats, Ints
from tkgrl.forecaster import Forecaster
from tkgrl.graph.history import History


class Popularity(Forecaster):
    """Ranks entities by how many earlier facts they are in, whatever is asked."""

    def score(self, history: History, queries: Ints) -> Floats:
        return np.tile(np.log1p(history.degree(np.arange(self.num_entities))), (len(queries), 1))
