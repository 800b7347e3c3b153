"""A table's forecasts as one `Forecaster`, so that the evaluator can rank them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.data.columns import QUERY_STEP
from tkgrl.data.graph.history import History
from tkgrl.forecasts.as_of import Renumbered
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.searching import SearchLimits


class AsForecast(Forecaster):
    """Each query is put to what was known before its time, and not to the history that comes with it.

    `translated` gives that for some queries of one step, and those queries in its ids. `like` has the
    table's names.
    """

    normalised = True

    def __init__(self, like: PathSum, translated: Callable[[Ints], tuple[Renumbered, Ints]]) -> None:
        super().__init__(like.config, like.names)
        self._translated, self._limits = translated, like.search_limits()

    def score(self, history: History, queries: Ints) -> Floats:
        return self._by_table_ids("log_probabilities", queries, -np.inf)

    def search_limits(self) -> SearchLimits:
        remedies = dict.fromkeys(
            ("too_far", "action_cap", "outranked"), "tkgrl train, which also finds the depth"
        )
        return SearchLimits(self._limits.rules, remedies)

    def walks_reach(self, history: History, queries: Ints) -> Bools:
        return self._by_table_ids("walks_reach", queries, False)

    def _by_table_ids(self, method: str, queries: Ints, blank: float | bool) -> Any:
        known, own_queries = self._translated(queries)
        step = int(queries[0, QUERY_STEP])
        part = getattr(known._model_at(step), method)(known._known.history.until(step), own_queries)
        whole = np.full((len(queries), self.num_entities), blank, dtype=part.dtype)
        whole[:, known.numbering.entities] = part
        return whole
