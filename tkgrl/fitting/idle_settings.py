"""Settings that would do nothing beside a run's other settings, so that none is silently ignored."""

import inspect
from collections.abc import Iterator

from tkgrl.agents.config import LearningConfig
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.walking import CriticConfig, ShapingConfig
from tkgrl.envs.path_rewards import PATH_REWARDS
from tkgrl.interfaces.forecaster import Config
from tkgrl.models.ftag.config import FTAGConfig
from tkgrl.models.hip.config import HIPConfig
from tkgrl.registry import ALGORITHMS

# Which of tkgrl's algorithms read each setting. One from outside may read any.
_READ_BY = {
    "reward_floor": ("log-reward",),
    "discount": ("reinforce", "actor-critic", "ppo", "grpo"),
    "value_function": ("actor-critic", "ppo"),
    "value_weight": ("actor-critic", "ppo"),
    "gae_lambda": ("ppo",),
    "minibatches": ("ppo",),
    "clip": ("ppo", "grpo"),
    "passes": ("ppo", "grpo"),
    "group_scale": ("grpo",),
}


def idle_settings(config: Config, has_critic: bool) -> dict[str, str]:
    """Each setting that is not at its default and yet has no effect, and what it would need to have one."""
    kind = type(config)
    return {
        name: need
        for name, need in _unmet_needs(config, has_critic)
        if getattr(config, name) != getattr(kind, name, None) and not _is_declared_outside(kind, name)
    }


def _is_declared_outside(config_class: type, name: str) -> bool:
    """A plug-in that declares a setting itself may read it in ways that are not known here."""
    declarer = next(base for base in config_class.__mro__ if name in inspect.get_annotations(base))
    return not declarer.__module__.startswith("tkgrl.")


def _unmet_needs(config: Config, has_critic: bool) -> Iterator[tuple[str, str]]:
    if isinstance(config, CriticConfig):
        yield from _unmet_by_critic(config, has_critic)
    if isinstance(config, ShapingConfig):
        if config.shaping_strength and not config.shaping:
            yield "shaping_strength", "shaping"
        if config.reward not in PATH_REWARDS:
            yield "reward_weight", f"the reward {' or '.join(PATH_REWARDS)}"
    if isinstance(config, LearningConfig):
        yield from _unmet_by_algorithm(config)
    if isinstance(config, PathSumConfig) and config.estimator != "reinforce":
        yield "rollouts", "the estimator reinforce"
    if isinstance(config, HIPConfig) and config.repeats != "count":
        yield "count_cap", "repeats set to count"
    if isinstance(config, FTAGConfig) and config.loss != "margin":
        yield "margin", "the loss margin"


def _unmet_by_critic(config: CriticConfig, has_critic: bool) -> Iterator[tuple[str, str]]:
    use = config.critic_use if has_critic else "none"
    if config.critic_weight and use not in ("reward", "auto"):
        yield "critic_weight", "a critic whose use is reward"
    if use != "teacher":
        yield "teacher_share", "a critic whose use is teacher"
    if use == "none":
        for name in ("critic_top", "critic_trial"):
            yield name, "a critic that is used in training"


def _unmet_by_algorithm(config: LearningConfig) -> Iterator[tuple[str, str]]:
    if not config.entropy_bonus:
        yield "entropy_decay", "an entropy bonus"
    if (algorithm := config.algorithm) not in ALGORITHMS:
        return
    for name, readers in _READ_BY.items():
        if algorithm not in readers:
            yield name, f"the algorithm {' or '.join(readers)}"
    if algorithm == "grpo" and config.passes == 1:
        yield "clip", "two passes or more"  # In the first, every probability ratio is 1.
