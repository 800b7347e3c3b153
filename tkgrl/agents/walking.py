"""What the agents that walk have in common: their algorithm, their reward, and their use of a critic."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from tkgrl.algorithms.base import Algorithm
from tkgrl.core import limits
from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError, choose, quoted
from tkgrl.core.outside import imported
from tkgrl.core.settings import setting
from tkgrl.envs.critic import CriticPredictions
from tkgrl.envs.dirichlet import fit_gap_dirichlets
from tkgrl.envs.path_rewards import PATH_REWARDS, CriticPotential
from tkgrl.envs.rewards import (
    CRITIC_TOP,
    Bonus,
    CriticBaseline,
    CriticReward,
    DirichletReward,
    EndRewards,
    Reward,
    SparseReward,
)
from tkgrl.interfaces.forecaster import Config
from tkgrl.interfaces.training import Context
from tkgrl.registry import ALGORITHMS, registered

CriticUse = Literal["auto", "teacher", "reward", "potential", "baseline", "none"]


@dataclass(frozen=True)
class CriticConfig(Config):
    """An agent whose config has these takes a critic."""

    # The algorithms that it can be trained by, or None for all.
    algorithms: ClassVar[tuple[str, ...] | None] = ("log-reward",)

    # Low, since under the log of a reward, easy credit stops hard queries from teaching anything.
    critic_weight: float = setting(0.01, "a miss earns this times the critic's probability of it", 0, 0.99)
    critic_top: int = setting(
        CRITIC_TOP, "answers of each query that the critic pays for", 1, limits.CRITIC_ANSWERS
    )
    rerank: bool = setting(False, "mix the critic into the forecasts, by a share chosen on validation")
    critic_use: CriticUse = setting(
        "auto", "what a critic does in training; auto is teacher, if that validates better than no critic"
    )
    critic_trial: bool = setting(
        False, "train without the critic too, and keep what validates better; on unless you choose its use"
    )
    teacher_share: float = setting(0.75, "share of training answers that a teacher draws", 0, 1)
    algorithm: str = setting(
        "log-reward", "log-reward, reinforce, actor-critic, ppo, grpo, or your MODULE:CLASS"
    )
    reward: str = setting("sparse", "sparse, length, recency, diversity, or your MODULE:FUNCTION")


@dataclass(frozen=True)
class ShapingConfig(CriticConfig):
    shaping: bool = setting(True, "add the Dirichlet bonus for the time of the last hop to the reward")
    shaping_steps: int = setting(300, "gaps that the Dirichlet distribution covers", 1, limits.SHAPING_STEPS)
    shaping_strength: float = setting(1.0, "factor on the Dirichlet bonus", 0)
    reward_weight: float = setting(0.1, "size of the length, recency or diversity term of the reward", 0, 100)


def algorithm_class(name: str, outside: Mapping[str, Any]) -> type[Algorithm]:
    """The class of the algorithm `name`. If it was given as an object, it is in `outside`."""
    if "algorithm" not in outside and ":" not in name:
        return registered("algorithm", name, ALGORITHMS)
    found = outside["algorithm"] if "algorithm" in outside else imported("algorithm", name)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UserError(f"{quoted(name)} is not a subclass of tkgrl.extend.Algorithm. Give such a class.")
    return found


def critic_use(config: CriticConfig) -> CriticUse:
    """What a critic does in training. `fit` has replaced `auto`, so only a config made by hand has that."""
    use: CriticUse = "reward" if config.critic_use == "auto" else config.critic_use
    return "none" if use == "reward" and not config.critic_weight else use


def is_on_trial(config: Config) -> bool:
    """Whether training with a critic has to validate better than training without it, to be kept."""
    if not isinstance(config, CriticConfig):
        return False
    return config.critic_trial and critic_use(config) != "none"


def chosen_reward(config: ShapingConfig, outside: Mapping[str, Any]) -> Any:
    """The reward that `config` names, before any bonus. A class stands for an instance of it."""
    name = config.reward
    if "reward" in outside or ":" in name:
        found = outside["reward"] if "reward" in outside else imported("reward", name)
        return found() if isinstance(found, type) else found
    choose("reward", name, ("sparse", *PATH_REWARDS))
    return PATH_REWARDS[name](config.reward_weight) if name in PATH_REWARDS else SparseReward()


def reward_parts(config: ShapingConfig, context: Context) -> list[Any]:
    """The terms of the reward that `config` asks for, fitted on the training facts."""
    parts, critic = [chosen_reward(config, context.outside)], context.beliefs
    if config.shaping:
        alphas = fit_gap_dirichlets(context.facts, context.history.num_relations, config.shaping_steps)
        parts.append(Bonus(DirichletReward(alphas, config.shaping_strength)))
    if critic is not None:
        by_use = {
            "reward": Bonus(CriticReward(SparseReward(), critic, config.critic_weight)),
            "potential": CriticPotential(critic, getattr(config, "discount", 1.0)),
            "baseline": CriticBaseline(critic),
        }
        parts += [by_use[use]] if (use := critic_use(config)) in by_use else []
    return parts


def training_reward(config: ShapingConfig, context: Context) -> Reward:
    """The whole reward that `config` asks for, where all of it is paid at the end of a walk."""
    return EndRewards(tuple(reward_parts(config, context)))


def taught(
    facts: Ints, config: CriticConfig, critic: CriticPredictions | None, rng: np.random.Generator
) -> Ints:
    """The training `facts` [F, 4] for one epoch. A `critic` that teaches draws some of their objects."""
    if critic is None or critic_use(config) != "teacher":
        return facts
    return critic.drawn_answers(facts, config.teacher_share, rng)
