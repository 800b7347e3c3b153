"""HIP's settings. `configs/hip-paper.toml` has its authors'."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import setting
from tkgrl.interfaces.config import Config, UserChoices


@dataclass(frozen=True)
class HIPConfig(Config):
    epochs: int = setting(8, "passes over the training facts", 0, 100_000)

    window: int = setting(
        4, "latest snapshots, and relations of a pair, that are read (m)", 1, limits.SNAPSHOTS
    )
    layers: int = setting(2, "graph layers in each snapshot", 1, limits.HOPS)
    width: int = setting(128, "width of the embeddings; a multiple of the channels", 1, limits.WIDTH)
    channels: int = setting(4, "channels that a message is disentangled into (K)", 1, limits.WIDTH)
    repeats: Literal["recent", "count"] = setting(
        "recent", "weigh an answer's earlier occurrences by their age, or count them"
    )
    count_cap: int = setting(10, "under `count`, the most of them that count", 0)
    combine: Literal["product", "sum"] = setting("product", "of the structural and the repetitive score")
    rollout_steps: int = setting(50, "the most snapshots to generate before a later query", 0, limits.ROLLOUT)
    rollout_facts: int = setting(0, "facts in each; 0 takes the mean of the window's", 0, limits.QUERIES)

    message_dropout: float = setting(0.5, "dropout on the sum of an entity's messages", 0, 0.99)
    state_dropout: float = setting(0.3, "dropout on each graph layer's output", 0, 0.99)
    repetition_dropout: float = setting(0.5, "dropout on the input of the repetitive score", 0, 0.99)
    negatives: int = setting(8, "false objects for each fact, in the structural loss", 1, limits.WIDTH)
    idle_entities: int = setting(
        750, "entities without facts in a training window that stand in for the rest; 0 takes all", 0
    )
    batch_size: int = setting(1024, "most facts in an update; none spans two steps", 1, 65_536)
    learning_rate: float = setting(4e-3, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")
    weight_decay: float = setting(1e-5, "L2 penalty, as Adam's weight decay", 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.channels:
            raise UserError(f"width must be a multiple of the {self.channels} channels, not {self.width}.")

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        if self.repeats != "count":
            yield "count_cap", "repeats set to count"
