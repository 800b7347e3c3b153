"""The settings that every agent has: its algorithm, its reward, and its use of a critic."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, choose
from tkgrl._utils.settings import setting
from tkgrl.data.dataset import Dataset
from tkgrl.envs.critic import CriticPredictions
from tkgrl.envs.rewards import CRITIC_TOP
from tkgrl.interfaces.config import Config, UserChoices
from tkgrl.registry import ALGORITHMS

CriticUse = Literal["auto", "teacher", "reward", "potential", "baseline", "none"]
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
    reward: str = setting("sparse", "sparse, length, recency, diversity, or your MODULE:FUNCTION")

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
