"""The settings that agents share for their algorithm, reward and critic, and the reward that those give."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import UserError, choose
from tkgrl._utils.plugins import imported
from tkgrl._utils.settings import setting
from tkgrl.algorithms.log_reward import check_not_negative
from tkgrl.data.columns import OBJECT, RELATION
from tkgrl.data.dataset import Dataset, check_dated, with_inverses
from tkgrl.envs.critic import CriticPredictions
from tkgrl.envs.path_rewards import PATH_REWARDS, CriticPotential, LengthOfHitsReward
from tkgrl.envs.rewards import (
    CRITIC_TOP,
    AnyAnswerReward,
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
from tkgrl.interfaces.config import Config, Suited, UserChoices
from tkgrl.interfaces.training import Context
from tkgrl.registry import ALGORITHMS

CriticUse = Literal["auto", "teacher", "reward", "potential", "baseline", "none"]
_FACTS_TRIED = 8
_NO_FACTS = np.empty((0, 4), dtype=np.int64)
_USE_OF_SETTING = {"critic_weight": "reward", "teacher_share": "teacher"}


@dataclass(frozen=True)
class CriticConfig(Config):
    """An agent whose config has these takes a critic."""

    code_settings: ClassVar[tuple[str, ...]] = ("algorithm", "reward", "optimiser")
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
    reward: str = setting("sparse", "sparse, any-answer, length, recency, diversity, or your MODULE:FUNCTION")

    @classmethod
    def from_choices(cls, choices: UserChoices, defaults: Mapping[str, Any]) -> Self:
        settings = dict(choices.settings)
        if ":" not in str(settings.get("algorithm", ":")):
            choose("algorithm", settings["algorithm"], ALGORITHMS)
        if choices.has_critic and settings.get("critic_use", "auto") == "auto":
            # A setting of just one use chooses that use. Otherwise validation has the last word.
            uses = [use for name, use in _USE_OF_SETTING.items() if name in settings]
            if len(uses) == 1:
                settings["critic_use"] = uses[0]
            else:
                settings["critic_use"] = "teacher"
                settings.setdefault("critic_trial", True)
        return super().from_choices(replace(choices, settings=settings), defaults)

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        use = self.critic_use if choices.has_critic else "none"
        if self.critic_weight and use not in ("reward", "auto"):
            yield "critic_weight", "a critic whose use is reward"
        if use != "teacher":
            yield "teacher_share", "a critic whose use is teacher"
        if use == "none":
            yield "critic_top", "a critic that is used in training"
            yield "critic_trial", "a critic that is used in training"

    def training_notes(self, choices: UserChoices) -> Iterator[str]:
        if not choices.has_critic:
            return
        note = f"the critic's use in training is: {critic_use(self)}"
        if is_on_trial(self):
            note += ", if that validates better. To find out, the agent trains without it and then with it"
        yield note

    def check_training(self, agent: str, choices: UserChoices, data: Dataset) -> None:
        if self.algorithms is not None and self.algorithm not in self.algorithms:
            raise UserError(
                f"{agent} is trained by {' or '.join(self.algorithms)}, not by {self.algorithm}. "
                "For that, use --agent titer or an Agent of your own."
            )


def critic_use(config: CriticConfig) -> CriticUse:
    """What a critic does in training. `fit` has replaced `auto`, so only a config made by hand has that."""
    use: CriticUse = "reward" if config.critic_use == "auto" else config.critic_use
    return "none" if use == "reward" and not config.critic_weight else use


def is_on_trial(config: Config) -> bool:
    """Whether training with a critic has to validate better than training without it, to be kept."""
    if not isinstance(config, CriticConfig):
        return False
    return config.critic_trial and critic_use(config) != "none"


def taught(
    facts: Ints, config: CriticConfig, critic: CriticPredictions | None, rng: np.random.Generator
) -> Ints:
    """The training `facts` [F, 4] for one epoch. A `critic` that teaches draws some of their objects."""
    if critic is None or critic_use(config) != "teacher":
        return facts
    return critic.drawn_answers(facts, config.teacher_share, rng)


@dataclass(frozen=True)
class ShapingConfig(CriticConfig):
    """An agent whose config has these can add TITer's bonus for the time of a hop to its reward."""

    steps_environment: ClassVar[bool] = False  # Whether training can take its walks from that.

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

    def suited_to(self, data: Dataset, choices: UserChoices) -> Suited:
        defaults, notes = super().suited_to(data, choices)
        return Suited({**defaults, "shaping": False} if data.static else defaults, notes)

    def check_training(self, agent: str, choices: UserChoices, data: Dataset) -> None:
        super().check_training(agent, choices, data)
        if self.shaping or self.reward == "recency":
            check_dated(data, "Shaping" if self.shaping else "The reward recency", " Leave it out.")
        if self.reward == "any-answer":
            check_dated(data, "The reward any-answer", " Leave it out.")
        if not self.steps_environment:
            for need in self.environment_needs(choices):
                raise UserError(f"{agent} cannot take {need}. Use titer or an Agent.")
        if (use := critic_use(self)) in ("baseline", "potential") and self.algorithm == "log-reward":
            raise UserError(
                f"{agent} under log-reward cannot take a critic as a {use}. "
                "Use titer or an Agent, under reinforce, actor-critic, ppo or grpo."
            )
        # So that a fault of the reward shows before a run is started.
        reward = chosen_reward(self, choices.code, data.train[-_FACTS_TRIED:])
        paid = _sample_payments(reward, data, getattr(self, "hops", 1))
        if self.algorithm == "log-reward":
            check_not_negative(paid)

    def environment_needs(self, choices: UserChoices) -> Iterator[str]:
        """In words, each choice that works only in that environment."""
        if pays_paths(chosen_reward(self, choices.code)):
            yield "a reward for the path"
        if critic_use(self) == "potential":
            yield "a critic as a potential"


def _sample_payments(reward: Any, data: Dataset, hops: int) -> Floats:
    """What `reward` pays for a few hits, and for as many misses."""
    hits = data.train[-_FACTS_TRIED:]
    facts = np.concatenate([hits, hits])
    ends = np.concatenate([hits[:, OBJECT], (hits[:, OBJECT] + 1) % data.num_entities])
    hop = np.column_stack([facts[:, RELATION], ends, np.ones_like(ends)])
    paths = np.repeat(hop[:, None], hops, axis=1)  # [walks, hops, 3]
    walked = Walked(facts, paths, True, 2 * data.num_relations, np.random.default_rng(0))
    return PathRewards.of(reward)(walked)


def chosen_reward(config: ShapingConfig, outside: Mapping[str, Any], asked: Ints = _NO_FACTS) -> Any:
    """The reward that `config` names for the facts `asked`, before any bonus. A class stands for one."""
    name = config.reward
    if "reward" in outside or ":" in name:
        reward = outside["reward"] if "reward" in outside else imported("reward", name)
        return reward() if isinstance(reward, type) else reward
    choose("reward", name, ("sparse", "any-answer", *PATH_REWARDS))
    if name == "any-answer":
        return AnyAnswerReward(asked)
    if name == "length" and config.algorithm == "log-reward":
        return LengthOfHitsReward(config.reward_weight)
    return PATH_REWARDS[name](config.reward_weight) if name in PATH_REWARDS else SparseReward()


def reward_parts(config: ShapingConfig, context: Context) -> list[Any]:
    """The terms of the reward that `config` asks for, fitted on the training facts."""
    parts = [
        chosen_reward(config, context.outside, with_inverses(context.facts, context.history.num_relations))
    ]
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
