"""What a model, policy or reward of your own is written with, besides `tkgrl.Forecaster`."""

from tkgrl.core.arrays import Bools, Floats, Ints, owners
from tkgrl.core.settings import setting
from tkgrl.data.dataset import with_inverses
from tkgrl.envs.observations import Observation
from tkgrl.envs.rewards import Reward
from tkgrl.graph.history import History
from tkgrl.graph.surroundings import Surroundings
from tkgrl.interfaces.growth import Growth
from tkgrl.interfaces.paths import Hop, Path, Support
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update

__all__ = [
    "Bools",
    "Context",
    "Floats",
    "Growth",
    "History",
    "Hop",
    "Ints",
    "Observation",
    "Optimisation",
    "Path",
    "Phase",
    "Reward",
    "Support",
    "Surroundings",
    "Update",
    "owners",
    "setting",
    "with_inverses",
]
