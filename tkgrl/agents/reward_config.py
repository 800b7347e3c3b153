"""The settings of an agent whose reward can be chosen and shaped, and the reward that they describe."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats
from tkgrl._utils.errors import UserError, choose
from tkgrl._utils.plugins import imported
from tkgrl._utils.settings import setting
from tkgrl.agents.critic_config import CriticConfig, critic_use
from tkgrl.algorithms.log_reward import check_not_negative
from tkgrl.data.columns import OBJECT, RELATION
from tkgrl.data.dataset import Dataset
from tkgrl.envs.path_rewards import PATH_REWARDS, CriticPotential
from tkgrl.envs.rewards import (
    Bonus,
    CriticBaseline,
    CriticReward,
    DirichletReward,
    EndRewards,
    PathRewards,
    Reward,
    SparseReward,
    Walked,
    fit_gap_dirichlets,
    pays_paths,
)
from tkgrl.interfaces.config import UserChoices
from tkgrl.interfaces.training import Context


@dataclass(frozen=True)
class ShapingConfig(CriticConfig):
    shaping: bool = setting(True, "add the Dirichlet bonus for the time of the last hop to the reward")
    shaping_steps: int = setting(300, "gaps that the Dirichlet distribution covers", 1, limits.SHAPING_STEPS)
    shaping_strength: float = setting(1.0, "factor on the Dirichlet bonus", 0)
    reward_weight: float = setting(0.1, "size of the length, recency or diversity term of the reward", 0, 100)

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        yield from super().unmet_needs(choices)
        if self.shaping_strength and not self.shaping:
            yield "shaping_strength", "shaping"
        if self.reward not in PATH_REWARDS:
            yield "reward_weight", f"the reward {' or '.join(PATH_REWARDS)}"

    def check_training(self, agent: str, choices: UserChoices, data: Dataset) -> None:
        super().check_training(agent, choices, data)
        if not self.can_step_environment(choices):
            for need in self.environment_needs(choices):
                raise UserError(
                    f"{agent} under {self.algorithm} cannot take {need}. "
                    "Use titer or an Agent, under reinforce, actor-critic, ppo or grpo."
                )
        if critic_use(self) == "baseline" and self.algorithm == "log-reward":
            raise UserError(
                f"{agent} under log-reward cannot take a critic as a baseline. "
                "Use titer or an Agent, under reinforce, actor-critic, ppo or grpo."
            )
        # So that a fault of the reward shows before a run is started.
        paid = _sample_payments(chosen_reward(self, choices.code), data, getattr(self, "hops", 1))
        if self.algorithm == "log-reward":
            check_not_negative(paid)

    def can_step_environment(self, choices: UserChoices) -> bool:
        """Whether training can take its walks from the Gymnasium environment."""
        return False

    def environment_needs(self, choices: UserChoices) -> Iterator[str]:
        """In words, each choice that works only in that environment."""
        if pays_paths(chosen_reward(self, choices.code)):
            yield "a reward for the path"
        if critic_use(self) == "potential":
            yield "a critic as a potential"


def _sample_payments(reward: Any, data: Dataset, hops: int) -> Floats:
    """What `reward` pays for a few hits, and for as many misses."""
    hits = data.train[-8:]
    facts = np.concatenate([hits, hits])
    ends = np.concatenate([hits[:, OBJECT], (hits[:, OBJECT] + 1) % data.num_entities])
    hop = np.column_stack([facts[:, RELATION], ends, np.ones_like(ends)])
    paths = np.repeat(hop[:, None], hops, axis=1)  # [walks, hops, 3]
    walked = Walked(facts, paths, True, 2 * data.num_relations, np.random.default_rng(0))
    return PathRewards.of(reward)(walked)


def chosen_reward(config: ShapingConfig, outside: Mapping[str, Any]) -> Any:
    """The reward that `config` names, before any bonus. A class stands for an instance of it."""
    name = config.reward
    if "reward" in outside or ":" in name:
        reward = outside["reward"] if "reward" in outside else imported("reward", name)
        return reward() if isinstance(reward, type) else reward
    choose("reward", name, ("sparse", *PATH_REWARDS))
    return PATH_REWARDS[name](config.reward_weight) if name in PATH_REWARDS else SparseReward()


def reward_parts(config: ShapingConfig, context: Context) -> list[Any]:
    """The terms of the reward that `config` asks for, fitted on the training facts."""
    parts = [chosen_reward(config, context.outside)]
    critic = context.beliefs
    if config.shaping:
        alphas = fit_gap_dirichlets(context.facts, context.history.num_relations, config.shaping_steps)
        parts.append(Bonus(DirichletReward(alphas, config.shaping_strength)))
    use = critic_use(config)
    if critic is not None and use == "reward":
        parts.append(Bonus(CriticReward(SparseReward(), critic, config.critic_weight)))
    elif critic is not None and use == "potential":
        parts.append(CriticPotential(critic, getattr(config, "discount", 1.0)))
    elif critic is not None and use == "baseline":
        parts.append(CriticBaseline(critic))
    return parts


def training_reward(config: ShapingConfig, context: Context) -> Reward:
    """The whole reward that `config` asks for, where all of it is paid at the end of a walk."""
    return EndRewards(tuple(reward_parts(config, context)))
