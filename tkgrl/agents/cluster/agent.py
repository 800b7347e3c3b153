"""CluSTeR as a `Forecaster`. docs/cluster.md lists its departures from the paper."""

from tkgrl.agents.cluster.model import ClusterModel
from tkgrl.agents.cluster.phases import ClusterTraining
from tkgrl.interfaces.training import Context, Phase


class Cluster(ClusterModel):
    """CluSTeR's two stages, with the phases that train them."""

    def phases(self, context: Context) -> list[Phase]:
        return ClusterTraining(self, context).phases()
