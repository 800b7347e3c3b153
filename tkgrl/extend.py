"""What a model, policy, feature, reward, algorithm or callback of your own is written with."""

from tkgrl._utils.arrays import Bools, Floats, Ints, owners
from tkgrl._utils.settings import setting
from tkgrl.agents.agent import Agent
from tkgrl.agents.config import AgentConfig
from tkgrl.algorithms.base import Algorithm
from tkgrl.algorithms.policy import Actor, Decision
from tkgrl.algorithms.rollouts import Rollout, collect
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History, Surroundings
from tkgrl.envs.observations import Observation
from tkgrl.envs.own_functions import Candidates
from tkgrl.envs.rewards import Reward, Walked
from tkgrl.interfaces.callbacks import Callback, Progress
from tkgrl.interfaces.growth import Growth
from tkgrl.interfaces.paths import Hop, Path, Support
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update

__all__ = [
    "Actor",
    "Agent",
    "AgentConfig",
    "Algorithm",
    "Bools",
    "Callback",
    "Candidates",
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
    "Progress",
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
