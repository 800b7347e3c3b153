"""An agent and its critic, forecasting as a pair."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from tkgrl._utils.arrays import Bools, Floats, Ints
from tkgrl.data.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, locked
from tkgrl.interfaces.growth import Growth, with_names
from tkgrl.interfaces.paths import ClueGraph, GivesClues, GivesPaths, Support
from tkgrl.interfaces.searching import Searches, SearchLimits

SHARES = (0.0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)  # Of the critic, to choose from.


class Reranked(Forecaster):
    """The critic has `share` of each forecast, and any part of the rest that no walk reached.

    So it alone orders the entities without a path. The evidence is the agent's, and its factor shows the mix.
    With a share of 0 the critic has no say at all, and the forecast is the agent's own.
    """

    normalised = True

    def __init__(self, agent: Forecaster, critic: Forecaster, share: float) -> None:
        super().__init__(agent.config, agent.names)
        self.agent, self.critic, self.share = agent, critic, share
        self.to(agent.device)

    def score(self, history: History, queries: Ints) -> Floats:
        if not self.share:
            return self.agent.log_probabilities(history, queries)
        return next(self.mixtures(history, queries, (self.share,)))

    def mixtures(
        self, history: History, queries: Ints, shares: tuple[float, ...] = SHARES
    ) -> Iterator[Floats]:
        """What `score` would be under each of `shares`."""
        with locked(self.agent):
            reached = self.agent.reached(history, queries)
        of_critic = np.exp(self.critic.log_probabilities(history, queries), dtype=np.float64)
        for share in shares:
            if not share:
                yield self.agent.log_probabilities(history, queries)
                continue
            walked = (1 - share) * reached
            with np.errstate(divide="ignore"):
                mixed = np.log(walked + of_critic * (1 - walked.sum(axis=1, keepdims=True, dtype=np.float64)))
            yield mixed

    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        if isinstance(self.agent, GivesPaths):
            with locked(self.agent):
                return self.agent.support(history, query, answers, limit)
        return [Support([], 0.0) for _ in answers]

    def search_limits(self) -> SearchLimits | None:
        return self.agent.search_limits() if isinstance(self.agent, Searches) else None

    def walks_reach(self, history: History, queries: Ints) -> Bools:
        return cast(Searches, self.agent).walks_reach(history, queries)

    def clues(self, history: History, query: Ints) -> list[ClueGraph] | None:
        with locked(self.agent):
            return self.agent.clues(history, query) if isinstance(self.agent, GivesClues) else None

    def grown(self, growth: Growth) -> "Reranked":
        return Reranked(with_names(self.agent, growth.new), with_names(self.critic, growth.new), self.share)
