"""The settings of any agent that steps through the walk: its rules, its training and its beam search."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import build_config, field_types, flag, redefault, setting
from tkgrl.agents.base_config import chosen_reward, critic_use
from tkgrl.agents.beam import Pooling
from tkgrl.agents.walking_config import WalkingConfig
from tkgrl.algorithms.base import (
    Algorithm,
    algorithm_class,
    built_in_readers,
    setting_names,
    settings_classes,
    stored_settings,
    with_settings,
)
from tkgrl.algorithms.episodes import queries_at_once
from tkgrl.data.dataset import Dataset
from tkgrl.envs.rewards import pays_misses
from tkgrl.envs.walk import TimeRule, WalkRules
from tkgrl.interfaces.config import UserChoices
from tkgrl.registry import ALGORITHMS

_ROLLOUTS_IN_ENVIRONMENT = 8


@dataclass(frozen=True)
class SteppingConfig(WalkingConfig):
    """A run's config is of a subclass that also has the settings of its algorithm."""

    algorithms = None
    steps_environment = True

    # The walk

    hops: int = setting(2, "length of a walk", 1, limits.HOPS)
    first_actions: int = setting(1000, "facts offered on the first hop", 1, limits.ACTIONS)
    max_actions: int = setting(50, "actions on each later hop, staying included", 2, limits.ACTIONS)
    time_rule: TimeRule = setting("any", "the time of a hop against that of the hop before it")
    distinct: bool = setting(True, "later hops offer only the latest fact of each (relation, entity) pair")

    # Training
    epochs: int = setting(4, "passes over the training facts", 0, 100_000)
    rollouts: int = setting(32, "walks sampled for each training query", 1, limits.BEAM)
    discount: float = setting(0.95, "discount of returns, under any algorithm but `log-reward`", 0, 1)
    entropy_bonus: float = setting(0.0, "weight of the entropy bonus", 0)
    entropy_decay: float = setting(1.0, "factor on that weight after each update; 1 holds it", 0, 1)

    batch_size: int = setting(512, "training queries in an update", 1, 65_536)
    learning_rate: float = setting(3e-3, "the peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")
    weight_decay: float = setting(0.0, "L2 penalty, as Adam's weight decay", 0)
    max_gradient_norm: float = setting(10.0, "norm at which gradients are clipped", 1e-6)

    value_function: bool = setting(False, "learn a value function; on if the algorithm needs one")
    value_weight: float = setting(0.5, "weight of the value function's loss", 0, 1000)

    # Forecasting
    beam: int = setting(100, "walks kept after each hop when forecasting", 1, limits.BEAM)
    pooling: Pooling = setting("sum", "score an entity by the sum of its paths, or by its best one")
    jump: float = setting(0.05, "share of the forecast that goes to the relation's recent objects", 0, 0.99)

    @property
    def rules(self) -> WalkRules:
        return WalkRules(
            self.hops,
            self.max_actions,
            self.first_actions,
            self.time_rule,
            self.distinct,
            offer=self.offer,
        )

    @classmethod
    def from_choices(cls, choices: UserChoices, defaults: Mapping[str, Any]) -> Self:
        algorithm = algorithm_class(str(choices.settings.get("algorithm", cls.algorithm)), choices.code)
        combined = with_settings(cls, *settings_classes(algorithm))
        # `unmet_needs` reports any settings of the other algorithms.
        others = setting_names(settings_classes(None)) - field_types(combined).keys()
        settings = {name: value for name, value in choices.settings.items() if name not in others}
        # The algorithm's defaults give way to any that the agent's own class has chosen.
        wishes = {**algorithm.defaults, "value_function": algorithm.needs_values}
        suited = {
            name: value
            for name, value in wishes.items()
            if getattr(cls, name, None) == getattr(SteppingConfig, name, None)
        }
        config = super(SteppingConfig, combined).from_choices(
            replace(choices, settings=settings), {**defaults, **suited}
        )
        if config._is_slow_by_default(choices):
            config = replace(config, rollouts=_ROLLOUTS_IN_ENVIRONMENT)
        if getattr(config, "guided", False) and config._why_unguided(choices):
            return replace(config, guided=False)  # type: ignore[call-arg]
        return config

    @classmethod
    def from_saved(cls, settings: Mapping[str, Any]) -> Self:
        name = str(settings.get("algorithm", cls.algorithm))
        if ":" not in name:
            return build_config(with_settings(cls, *settings_classes(algorithm_class(name, {}))), settings)
        stored: list[Any] = [(key, type(settings[key])) for key in settings if key not in field_types(cls)]
        return build_config(with_settings(cls, stored_settings(*stored)), settings)

    @classmethod
    def class_of_flags(cls, algorithm: str | None) -> type[Self]:
        outside = settings_classes(algorithm_class(algorithm, {})) if algorithm and ":" in algorithm else ()
        return with_settings(cls, *outside, *settings_classes(None))

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        yield from super().unmet_needs(choices)
        if not self.entropy_bonus:
            yield "entropy_decay", "an entropy bonus"
        for name in algorithm_class(self.algorithm, choices.code).unused_settings:
            users = (other for other in ALGORITHMS if name not in algorithm_class(other, {}).unused_settings)
            yield name, f"the algorithm {' or '.join(users)}"
        for name in sorted(setting_names(settings_classes(None)) - field_types(type(self)).keys()):
            yield name, f"the algorithm {' or '.join(built_in_readers(name))}"
        if self.algorithm == "grpo" and getattr(self, "passes", None) == 1:
            yield "clip", "two passes or more"  # In the first, every probability ratio is 1.

    def overruled_settings(self, has_critic: bool) -> set[str]:
        may_pay_misses = self.reward != "sparse" or (has_critic and critic_use(self) == "reward")
        return {"guided"} if may_pay_misses and not getattr(self, "guided", True) else set()

    def training_notes(self, choices: UserChoices) -> Iterator[str]:
        yield from super().training_notes(choices)
        if self.algorithm == "grpo" and critic_use(self) in ("potential", "baseline"):
            yield f"grpo compares the whole walks of one query, so a {critic_use(self)} cancels out"
        if self._is_slow_by_default(choices):
            yield (
                f"for {next(self.environment_needs(choices))}, log-reward steps the environment. "
                f"That is slower, so it takes {self.rollouts} walks of each query, "
                f"not {SteppingConfig.rollouts} (--rollouts)"
            )
        reason = self._why_unguided(choices)
        if reason and choices.settings.get("guided", getattr(type(self), "guided", False)):
            yield f"guided sampling is off, since {reason}. For a fair control, use --no-guided"

    def _is_slow_by_default(self, choices: UserChoices) -> bool:
        """Whether the default number of walks, which counts on their merging, would be stepped one by one."""
        is_default = "rollouts" not in choices.settings and type(self).rollouts == SteppingConfig.rollouts
        return is_default and self.algorithm == "log-reward" and any(self.environment_needs(choices))

    def _why_unguided(self, choices: UserChoices) -> str | None:
        """Guided sampling skips the walks that cannot hit, so nothing may pay for those."""
        if self.algorithm != "log-reward" or any(self.environment_needs(choices)):
            return None  # In the environment, a few walks are left unguided for that.
        if choices.has_critic and critic_use(self) == "reward":
            return "the critic pays for misses"
        return "the reward may pay for misses" if pays_misses(chosen_reward(self, choices.code)) else None

    def environment_needs(self, choices: UserChoices) -> Iterator[str]:
        yield from super().environment_needs(choices)
        if self.wrappers:
            yield "wrappers"

    def check_training(self, agent: str, choices: UserChoices, data: Dataset) -> None:
        super().check_training(agent, choices, data)
        algorithm = algorithm_class(self.algorithm, choices.code)
        self._check_algorithm(algorithm, choices)
        if any(self.environment_needs(choices)) or not algorithm.merges_walks:
            self._check_environment_size(data)

    def _check_algorithm(self, algorithm: type[Algorithm], choices: UserChoices) -> None:
        name, use = self.algorithm, critic_use(self)
        if self.rollouts < algorithm.least_rollouts:
            raise UserError(f"{name} compares walks: set rollouts to {algorithm.least_rollouts} or more.")
        if algorithm.needs_values and not self.value_function:
            raise UserError(f"{name} needs a value function. Leave value_function on.")
        if name == "grpo" and getattr(self, "group_scale", None) == "mean" and use == "baseline":
            raise UserError(
                "A critic as a baseline would shift the mean return by which grpo divides. "
                f"Use it as a teacher, or leave out {flag('group_scale')}."
            )
        # A potential cancels only under the discount of the returns, which outside code may set for itself.
        states_discount = "discount" in choices.settings or "discount" in algorithm.defaults
        if use == "potential" and name not in ALGORITHMS and not states_discount:
            raise UserError(
                f"A potential must be discounted as {name} discounts its returns. Say how with "
                f"{flag('discount')} (1 if it does not), or in that algorithm's defaults."
            )

    def _check_environment_size(self, data: Dataset) -> None:
        widest = "first_actions" if self.first_actions >= self.max_actions else "max_actions"
        queries = queries_at_once(2 * len(data.train), self.batch_size)
        actions = self.rules.most_actions
        slots = queries * self.rollouts * actions * (1 + self.feature_count // limits.FEATURES_A_SLOT)
        if slots > limits.ACTION_SLOTS:
            raise UserError(
                f"{queries:,} queries ({flag('batch_size')}) times {self.rollouts:,} walks "
                f"({flag('rollouts')}) times {actions:,} actions ({flag(widest)})"
                f"{' and their features' if self.features else ''} "
                f"is {slots:,}, past the "
                f"environment's limit of {limits.ACTION_SLOTS:,}. Lower one of them."
            )


@dataclass(frozen=True)
class AgentConfig(SteppingConfig):
    """The settings of an `Agent`. `tkgrl train --agent MODULE:CLASS --help` lists them."""

    first_actions: int = redefault(SteppingConfig, "first_actions", 200)  # Each is padded to this many.
