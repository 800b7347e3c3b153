"""The settings that RE-GCN and LGH-HKF share, with RE-GCN's defaults."""

from dataclasses import dataclass
from typing import Literal

from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.core.settings import setting
from tkgrl.interfaces.config import Config


@dataclass(frozen=True)
class EvolvingConfig(Config):
    epochs: int = setting(12, "passes over the training snapshots", 0, 100_000)

    window: int = setting(3, "latest snapshots that the states evolve over (m)", 1, limits.SNAPSHOTS)
    layers: int = setting(2, "graph layers in each snapshot", 1, limits.HOPS)
    width: int = setting(200, "width of the states; an even number", 2, limits.WIDTH)
    channels: int = setting(16, "channels of each decoder's convolution", 1, limits.WIDTH)
    dropout: float = setting(0.2, "dropout in the graph layers and the decoders", 0, 0.99)
    static_graph: bool = setting(True, 'start entities from the words of names like "Police (Australia)"')
    angle: float = setting(10.0, "degrees that a state may leave its start by, each snapshot (gamma)", 0, 90)
    max_angle: float = setting(90.0, "the most that those degrees add up to", 0, 180)

    static_weight: float = setting(0.5, "weight of that constraint in the loss", 0)
    relation_weight: float = setting(0.3, "share of the rest that goes to forecasting relations", 0, 1)
    idle_entities: int = setting(
        1500, "entities without facts in a training window that are sampled as rivals; 0 takes all", 0
    )
    batch_size: int = setting(0, "most facts of a snapshot in its update, drawn each epoch; 0 takes all", 0)
    size_power: float = setting(0.0, "a snapshot's share of the updates is its size to this power", 0, 10)
    learning_rate: float = setting(2e-3, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")
    weight_decay: float = setting(1e-5, "L2 penalty, as Adam's weight decay", 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 2:
            raise UserError(f"width must be even, not {self.width}.")
