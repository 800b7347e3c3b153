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
from tkgrl.interfaces.spanning import across_steps


class AsForecast(Forecaster):
    """Each query is put to what was known before its time. Of the history it reads only where that ends.

    `like` has the table's names. It is adapted anew at each of `adaptation_steps`, and no query is later than
    `last_step`. `in_ids_as_of` gives what answers at a step, and some queries in its ids.
    """

    normalised = True

    def __init__(
        self,
        like: PathSum,
        adaptation_steps: Ints,
        last_step: int,
        in_ids_as_of: Callable[[int, Ints], tuple[Renumbered, Ints]],
    ) -> None:
        super().__init__(like.config, like.names)
        self._in_ids_as_of, self._limits = in_ids_as_of, like.search_limits()
        self._starts = adaptation_steps
        # All steps up to the next adaptation share one history.
        self._last_steps = np.minimum(np.append(adaptation_steps[1:] - 1, last_step), last_step)

    @across_steps
    def score(self, history: History, queries: Ints) -> Floats:
        return self._by_table_ids("log_probabilities", history.cutoff, queries, -np.inf)

    def search_limits(self) -> SearchLimits:
        remedies = dict.fromkeys(
            ("too_far", "action_cap", "outranked"), "tkgrl train, which also finds the depth"
        )
        return SearchLimits(self._limits.rules, remedies)

    @across_steps
    def walks_reach(self, history: History, queries: Ints) -> Bools:
        return self._by_table_ids("walks_reach", history.cutoff, queries, False)

    def _by_table_ids(self, method: str, cutoff: int, queries: Ints, blank: float | bool) -> Any:
        whole = np.full((len(queries), self.num_entities), blank, dtype=np.float32 if blank else bool)
        seen_until = np.minimum(queries[:, QUERY_STEP], cutoff)
        periods = np.searchsorted(self._starts, seen_until, side="right") - 1
        for period in np.unique(periods).tolist():
            rows = np.flatnonzero(periods == period)
            known, own_queries = self._in_ids_as_of(int(self._last_steps[period]), queries[rows])
            part = getattr(known._model_at(0), method)(known._known.history.until(cutoff), own_queries)
            whole[np.ix_(rows, known.numbering.entities)] = part
        return whole
