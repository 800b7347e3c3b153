"""CluSTeR's settings. The defaults are this project's; `configs/cluster-paper.toml` follows the paper."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from gymnasium.vector import VectorEnv

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import setting
from tkgrl.agents.walking_config import WalkingConfig
from tkgrl.envs.walk import WalkRules
from tkgrl.envs.wrapped import acts_on_policy, check_followed, wrappers_around
from tkgrl.interfaces.config import UserChoices


@dataclass(frozen=True)
class ClusterConfig(WalkingConfig):
    algorithms = ("log-reward", "reinforce")

    epochs: int = setting(3, "passes over the training facts, in each phase", 0, 100_000)
    shaping: bool = setting(False, "add the Dirichlet bonus for the time of the last hop to the reward")

    hops: int = setting(1, "length of a clue path (I)", 1, limits.HOPS)
    first_actions: int = setting(500, "facts offered on the first hop", 1, limits.ACTIONS)
    max_actions: int = setting(50, "actions on each later hop, staying included", 2, limits.ACTIONS)
    delta: int = setting(3, "most steps between the facts of successive hops (Delta)", 0, limits.STEPS)
    reach: int = setting(0, "most steps back that a clue may lie (m); 0 is the whole past", 0, limits.STEPS)
    reach_repeats: int = setting(
        0, "or reach back to the Nth latest step with the query's subject and relation", 0, limits.STEPS
    )
    beam: int = setting(32, "clue paths of each query (B)", 1, limits.BEAM)
    greedy_share: float = setting(0.3, "share of a training beam that is not drawn at random (mu)", 0, 1)
    distinct_clues: bool = setting(True, "repeats of a path's last fact take one place in the beam")

    width: int = setting(100, "width of the embeddings and layers; an even number", 2, limits.WIDTH)
    time_width: int = setting(16, "width of a code of each action's age; 0 has none", 0, limits.WIDTH)
    lstm_layers: int = setting(1, "layers of the LSTM", 1, limits.HOPS)
    graph_layers: int = setting(2, "layers of the R-GCN", 1, limits.HOPS)
    graphs: int = setting(10, "latest clue graphs that the GRU reads", 1, limits.SNAPSHOTS)
    dropout: float = setting(0.4, "dropout on entity embeddings and on each stage's output", 0, 0.99)
    ranking: Literal["mixed", "candidates"] = setting(
        "mixed", "weigh both stages by validation, or let the second order the beam's ends and then the rest"
    )

    estimator: Literal["exact", "reinforce"] = setting(
        "exact", "weigh paths by their probability, or take the randomised beam's as REINFORCE's samples"
    )
    entropy_bonus: float = setting(0.0, "weight of the first hop's entropy", 0)
    batch_size: int = setting(512, "training queries in an update", 1, 65_536)
    learning_rate: float = setting(3e-3, "Adam's peak learning rate", 0, 10)
    joint_rate: float = setting(0.1, "factor on that rate in the joint phase", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 2:
            raise UserError(f"width must be even, not {self.width}.")
        if self.estimator == "reinforce" and self.algorithm != "reinforce":
            raise UserError("CluSTeR samples its paths only under the algorithm reinforce. Choose that too.")

    @property
    def rules(self) -> WalkRules:
        return WalkRules(
            self.hops,
            self.max_actions,
            self.first_actions,
            "any",
            delta=self.delta,
            reach=self.reach or None,
            reach_repeats=self.reach_repeats or None,
            offer=self.offer,
        )

    def _are_wrappers_seen(self, make: Callable[[], VectorEnv], choices: UserChoices) -> bool:
        """CluSTeR learns from a beam search too, and takes no step of an environment."""
        with closing(make()) as envs:
            for layer in wrappers_around(envs):
                if not acts_on_policy(layer):
                    raise UserError(
                        f"cluster takes only wrappers of observations or actions, "
                        f"not {type(layer).__name__}. Use titer or an Agent."
                    )
        check_followed(make, "")
        return True
