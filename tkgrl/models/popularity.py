"""The simplest baseline, which every registered forecaster must beat."""

import numpy as np

from tkgrl.core.arrays import Floats, Ints
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster


class Popularity(Forecaster):
    """Ranks entities by how many earlier facts they are in, whatever is asked."""

    def score(self, history: History, queries: Ints) -> Floats:
        return np.tile(np.log1p(history.degree(np.arange(self.num_entities))), (len(queries), 1))
