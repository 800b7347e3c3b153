"""FTAG's settings. `configs/ftag-paper.toml` has the paper's, as far as they are known."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.core.settings import setting
from tkgrl.data.one_shot import OneShotSettings
from tkgrl.interfaces.config import Config, UserChoices


@dataclass(frozen=True)
class FTAGConfig(OneShotSettings, Config):
    epochs: int = setting(6, "passes over the training facts", 0, 100_000)

    width: int = setting(32, "width of the embeddings (d)", 1, limits.WIDTH)
    window: int = setting(5, "latest snapshots in an entity's history (L)", 1, limits.SNAPSHOTS)
    heads: int = setting(4, "attention heads; they divide twice the width", 1, limits.WIDTH)
    feed_forward: int = setting(128, "width of the encoder's feed-forward layer", 1, limits.WIDTH)
    copying_start: bool = setting(True, "start from weights that rank a subject's latest neighbours first")

    loss: Literal["softmax", "margin"] = setting(
        "softmax", "over sampled rivals, or a margin to uniform ones"
    )
    margin: float = setting(5.0, "by how much a true pair should beat a false one, under that loss", 0)
    negatives: int = setting(32, "false objects for each training query", 1, limits.WIDTH)
    batch_size: int = setting(256, "most queries in an update of one step", 1, 65_536)
    episode_size: int = setting(32, "one-shot: most queries in an episode (m)", 1, 65_536)
    episode_span: int = setting(
        60, "one-shot: steps after the support that they come from; 0 draws freely", 0
    )
    background_updates: bool = setting(True, "one-shot: also learn from the background relations")
    learning_rate: float = setting(5e-3, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if 2 * self.width % self.heads:
            raise UserError(f"heads must divide twice the width, {2 * self.width}; {self.heads} does not.")

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        if self.loss != "margin":
            yield "margin", "the loss margin"
