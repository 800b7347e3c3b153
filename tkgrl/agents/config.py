"""The settings of any agent that steps through the walk: its rules, its training and its beam search."""

from dataclasses import dataclass
from typing import Literal

from tkgrl.agents.beam import Pooling
from tkgrl.agents.walking import ShapingConfig
from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.core.settings import redefault, setting
from tkgrl.envs.walk import TimeRule, WalkRules


@dataclass(frozen=True)
class WalkConfig(ShapingConfig):
    epochs: int = setting(4, "passes over the training facts", 0, 100_000)

    hops: int = setting(2, "length of a walk", 1, limits.HOPS)
    first_actions: int = setting(1000, "latest facts offered on the first hop", 1, limits.ACTIONS)
    max_actions: int = setting(50, "actions on each later hop, staying included", 2, limits.ACTIONS)
    time_rule: TimeRule = setting("any", "the time of a hop against that of the hop before it")
    distinct: bool = setting(True, "later hops offer only the latest fact of each (relation, entity) pair")

    @property
    def rules(self) -> WalkRules:
        return WalkRules(self.hops, self.max_actions, self.first_actions, self.time_rule, self.distinct)


@dataclass(frozen=True)
class LearningConfig(WalkConfig):
    algorithms = None

    rollouts: int = setting(32, "walks sampled for each training query", 1, limits.BEAM)
    guided: bool = setting(True, "under `log-reward`, spend those walks where the answer may be in reach")
    reward_floor: float = setting(1e-3, "added to the expected reward under that log", 1e-12, 1)
    discount: float = setting(0.95, "discount of returns, under any algorithm but `log-reward`", 0, 1)
    entropy_bonus: float = setting(0.0, "weight of the entropy bonus", 0)
    entropy_decay: float = setting(1.0, "factor on that weight after each update; 1 holds it", 0, 1)

    batch_size: int = setting(512, "training queries in an update", 1, 65_536)
    learning_rate: float = setting(3e-3, "the peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")
    weight_decay: float = setting(0.0, "L2 penalty, as Adam's weight decay", 0)
    max_gradient_norm: float = setting(10.0, "norm at which gradients are clipped", 1e-6)

    beam: int = setting(100, "walks kept after each hop when forecasting", 1, limits.BEAM)
    pooling: Pooling = setting("sum", "score an entity by the sum of its paths, or by its best one")
    jump: float = setting(0.05, "share of the forecast that goes to the relation's recent objects", 0, 0.99)

    wrappers: str = setting("", "Gymnasium vector wrappers to train within, as MODULE:CLASS,...")
    value_function: bool = setting(False, "learn a value function; on if the algorithm needs one")
    value_weight: float = setting(0.5, "weight of the value function's loss", 0, 1000)
    gae_lambda: float = setting(0.95, "under `ppo`, the lambda of the advantage estimate", 0, 1)
    clip: float = setting(0.2, "under `ppo` and `grpo`, how far a probability ratio may move", 0, 10)
    passes: int = setting(2, "under `ppo` and `grpo`, the updates on each batch of walks", 1, 1000)
    group_scale: Literal["spread", "mean"] = setting(
        "spread", "under `grpo`, divide advantages by the spread of a group's returns, or by their mean size"
    )
    minibatches: int = setting(2, "under `ppo`, the batches that are walked between updates", 1, 1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm == "log-reward" and self.rollouts < 2:
            raise UserError("The algorithm log-reward compares walks: set rollouts to 2 or more.")


@dataclass(frozen=True)
class AgentConfig(LearningConfig):
    """The settings of an `Agent`. `tkgrl train --agent MODULE:CLASS --help` lists them."""

    first_actions: int = redefault(LearningConfig, "first_actions", 200)  # Each is padded to this many.
