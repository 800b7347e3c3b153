"""TITer's settings. The defaults are this project's; `configs/titer-paper.toml` has the authors'."""

from dataclasses import dataclass
from typing import Literal

from tkgrl.agents.beam import Pooling
from tkgrl.agents.reinforce import Objective
from tkgrl.agents.walking import ShapingConfig
from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.core.settings import setting
from tkgrl.envs.walk import TimeRule, WalkRules


@dataclass(frozen=True)
class TiterConfig(ShapingConfig):
    epochs: int = setting(4, "passes over the training facts", 0, 100_000)

    hops: int = setting(2, "length of a walk", 1, limits.HOPS)
    first_actions: int = setting(1000, "latest facts offered on the first hop", 1, limits.ACTIONS)
    max_actions: int = setting(50, "actions on each later hop, staying included", 2, limits.ACTIONS)
    time_rule: TimeRule = setting("any", "the time of a hop against that of the hop before it")
    distinct: bool = setting(True, "later hops offer only the latest fact of each (relation, entity) pair")

    entity_width: int = setting(80, "width of an entity's embedding", 1, limits.WIDTH)
    time_width: int = setting(20, "width of the time code", 1, limits.WIDTH)
    relation_width: int = setting(100, "width of a relation's embedding", 1, limits.WIDTH)
    state_width: int = setting(100, "width of the LSTM", 1, limits.WIDTH)
    hidden_width: int = setting(200, "width of the MLP", 1, limits.WIDTH)
    time_code: Literal["log", "linear"] = setting("log", "encode the log of a gap, or the gap itself")
    entity_scale: float = setting(0.1, "standard deviation of entity embeddings at the start", 0)
    relation_scale: float = setting(0.3, "standard deviation of relation embeddings at the start", 0)
    entity_dropout: float = setting(
        0.5, "dropout on entity embeddings entering the LSTM and the MLP", 0, 0.99
    )
    wanted_dropout: float = setting(
        0.3, "dropout on the entity of the action that the policy expects", 0, 0.99
    )
    subject_dropout: float = setting(0.2, "chance of hiding the subject's whole embedding", 0, 1)

    objective: Objective = setting("log-reward", "maximise the expected reward, or its log for each query")
    rollouts: int = setting(32, "walks sampled for each training query", 1, limits.BEAM)
    guided: bool = setting(True, "under `log-reward`, spend those walks where the answer may be in reach")
    reward_floor: float = setting(1e-3, "added to the expected reward under that log", 1e-12, 1)
    discount: float = setting(0.95, "discount of returns, under the objective `reward`", 0, 1)
    entropy_bonus: float = setting(0.0, "weight of the entropy bonus at the start", 0)
    entropy_decay: float = setting(0.9, "factor by which that weight shrinks with each update", 0, 1)

    batch_size: int = setting(512, "training queries in an update", 1, 65_536)
    learning_rate: float = setting(3e-3, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")
    weight_decay: float = setting(0.0, "L2 penalty, as Adam's weight decay", 0)
    max_gradient_norm: float = setting(10.0, "norm at which gradients are clipped", 1e-6)

    beam: int = setting(100, "walks kept after each hop when forecasting", 1, limits.BEAM)
    pooling: Pooling = setting("sum", "score an entity by the sum of its paths, or by its best one")
    jump: float = setting(0.05, "share of the forecast that goes to the relation's recent objects", 0, 0.99)
    inductive_mean: bool = setting(True, "estimate embeddings of entities absent from training")
    inductive_keep: float = setting(0.1, "share of its own embedding that such an entity keeps (mu)", 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective == "log-reward" and self.rollouts < 2:
            raise UserError("The objective 'log-reward' compares walks: set rollouts to 2 or more.")

    @property
    def rules(self) -> WalkRules:
        return WalkRules(self.hops, self.max_actions, self.first_actions, self.time_rule, self.distinct)
