"""What a model, policy, reward or algorithm of your own is written with."""

from tkgrl.agents.agent import Agent
from tkgrl.agents.config import AgentConfig
from tkgrl.algorithms.base import Algorithm
from tkgrl.algorithms.policy import Actor, Decision
from tkgrl.algorithms.rollouts import Rollout, collect
from tkgrl.core.arrays import Bools, Floats, Ints, owners
from tkgrl.core.settings import setting
from tkgrl.data.dataset import with_inverses
from tkgrl.envs.observations import Observation
from tkgrl.envs.rewards import Reward, Walked
from tkgrl.graph.history import History
from tkgrl.graph.surroundings import Surroundings
from tkgrl.interfaces.growth import Growth
from tkgrl.interfaces.paths import Hop, Path, Support
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update

__all__ = [
    "Actor",
    "Agent",
    "AgentConfig",
    "Algorithm",
    "Bools",
    "Context",
    "Decision",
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
    "Rollout",
    "Support",
    "Surroundings",
    "Update",
    "Walked",
    "collect",
    "owners",
    "setting",
    "with_inverses",
]
