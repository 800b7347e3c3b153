"""When a fact will next happen: its chances over growing windows are the distribution of its wait."""

from dataclasses import dataclass
from functools import partial

from tkgrl.chances.calibration import Calibration, Estimates
from tkgrl.chances.origin import Chances, ForecastOrigin
from tkgrl.chances.rates import at_window
from tkgrl.core.arrays import Ints
from tkgrl.data.columns import STEP, TRIPLE
from tkgrl.graph.history import History
from tkgrl.interfaces.abilities import Hazard
from tkgrl.interfaces.forecaster import Forecaster


@dataclass(frozen=True)
class ChanceTimes:
    """Gives hazards for a forecaster that has none of its own."""

    chances: Chances
    model: Forecaster

    def hazard(self, history: History, events: Ints) -> Hazard:
        """That of `events` [Q, 4], which share one step: the first at which each could happen."""
        traces = self.chances.rates.traces(history, self.model.names)
        return timing(
            self.chances,
            ForecastOrigin(self.chances, self.model, traces, int(events[0, STEP])).estimates(
                events[:, TRIPLE]
            ),
        )


def timing(chances: Chances, estimates: Estimates) -> Hazard:
    """The hazard before calibration. That is fitted to likely events, and mistimes unlikely ones."""
    return partial(at_window, Calibration(chances.edges).hazard(estimates), chances.edges)
