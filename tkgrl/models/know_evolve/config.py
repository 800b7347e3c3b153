"""Know-Evolve's settings. `configs/know-evolve-paper.toml` has its authors'."""

from dataclasses import dataclass
from typing import Literal

from tkgrl.core import limits
from tkgrl.core.settings import setting
from tkgrl.interfaces.config import Config


@dataclass(frozen=True)
class KnowEvolveConfig(Config):
    epochs: int = setting(16, "passes over the training facts", 0, 100_000)
    validate_every: int = setting(2, "epochs between validations; the last epoch is always validated", 1)

    width: int = setting(64, "width of the states and of the hidden layer (d, l)", 1, limits.WIDTH)
    relation_width: int = setting(32, "width of a relation's vector (c)", 1, limits.WIDTH)
    drift_scale: float = setting(0.0024, "length of a step, as the drift of a state reads it", 0)
    longest_gap: int = setting(3, "steps after which an intensity stops rising; 0 lets it rise for ever", 0)
    anchored: bool = setting(True, "add each entity's own embedding to every update of its state")
    copying_start: bool = setting(True, "start from weights that rank an entity's latest partners first")
    ranking: Literal["density", "intensity", "bilinear"] = setting("density", "what entities are ranked by")

    window: int = setting(3, "least snapshots that a gradient flows back through", 1, limits.SNAPSHOTS)
    window_facts: int = setting(200, "least facts in such a window", 1, 65_536)
    active_rivals: int = setting(750, "entities of the window in the survival sum; 0 takes all", 0)
    idle_rivals: int = setting(250, "other entities in it, which stand in for the rest; 0 takes none", 0)
    learning_rate: float = setting(1e-2, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")
    weight_decay: float = setting(0.1, "decoupled weight decay", 0)
