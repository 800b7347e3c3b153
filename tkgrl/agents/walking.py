"""What the agents that walk have in common: how they are paid, and how they use a critic."""

from dataclasses import dataclass

from tkgrl.core import limits
from tkgrl.core.settings import setting
from tkgrl.envs.dirichlet import fit_gap_dirichlets
from tkgrl.envs.rewards import CRITIC_TOP, CriticReward, DirichletReward, Reward, SparseReward
from tkgrl.interfaces.forecaster import Config
from tkgrl.interfaces.training import Context


@dataclass(frozen=True)
class CriticConfig(Config):
    """An agent whose config has these takes a critic."""

    # Low, since under the log of a reward, easy credit stops hard queries from teaching anything.
    critic_weight: float = setting(0.01, "a miss earns this times the critic's probability of it", 0, 0.99)
    critic_top: int = setting(
        CRITIC_TOP, "answers of each query that the critic pays for", 1, limits.CRITIC_ANSWERS
    )
    rerank: bool = setting(False, "mix the critic into the forecasts, by a weight chosen on validation")


@dataclass(frozen=True)
class ShapingConfig(CriticConfig):
    shaping: bool = setting(True, "add the Dirichlet bonus for the time of the last hop to the reward")
    shaping_steps: int = setting(300, "gaps that the Dirichlet distribution covers", 1, limits.SHAPING_STEPS)
    shaping_strength: float = setting(1.0, "factor on the Dirichlet bonus", 0)


def training_reward(config: ShapingConfig, context: Context) -> Reward:
    """The reward that `config` asks for, fitted on the training facts."""
    reward: Reward = SparseReward()
    if config.shaping:
        alphas = fit_gap_dirichlets(context.facts, context.history.num_relations, config.shaping_steps)
        reward = DirichletReward(alphas, config.shaping_strength)
    return reward if context.beliefs is None else CriticReward(reward, context.beliefs, config.critic_weight)
