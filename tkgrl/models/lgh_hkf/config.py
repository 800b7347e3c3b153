"""LGH-HKF's settings. `configs/lgh-hkf-paper.toml` has the paper's."""

from dataclasses import dataclass
from typing import Any

from tkgrl.core.arrays import Ints
from tkgrl.core.settings import redefault, setting
from tkgrl.data.dataset import mostly_lasting
from tkgrl.models.evolving.config import EvolvingConfig

# Where facts last, the answer is mostly in the latest snapshot. Dropout blurs it on its way to the decoder.
_FOR_LASTING_FACTS = {
    "epochs": 4,
    "window": 1,
    "layers": 1,
    "width": 200,
    "channels": 6,
    "dropout": 0.0,
    "weight_decay": 0.0,
    "size_power": 2.0,
    "copying_start": True,
    "global_share": 0.5,
}


@dataclass(frozen=True)
class LGHConfig(EvolvingConfig):
    epochs: int = redefault(EvolvingConfig, "epochs", 10)
    width: int = redefault(EvolvingConfig, "width", 128)
    channels: int = redefault(EvolvingConfig, "channels", 12)
    idle_entities: int = redefault(EvolvingConfig, "idle_entities", 750)
    batch_size: int = redefault(EvolvingConfig, "batch_size", 512)
    learning_rate: float = redefault(EvolvingConfig, "learning_rate", 3e-3)

    backward_pass: bool = setting(True, "also read the window from its latest snapshot back")
    copying_start: bool = setting(False, "start from weights that rank a subject's latest neighbours first")
    global_share: float = setting(0.3, "weight of the global history for entities (alpha)", 0.001, 0.999)
    relation_global_share: float = setting(0.3, "the same for relations", 0.001, 0.999)
    frequency: float = setting(0.05, "logit of each earlier occurrence of an answer (k); 0 drops the term", 0)
    learn_frequency: bool = setting(True, "learn k for entities and for relations, starting from that value")
    hard_mask: bool = setting(False, "give the global history's other candidates no chance, not a logit of 0")
    steady_time: bool = setting(True, "standardise the time vectors, so that later dates look like training")

    @classmethod
    def defaults_for(cls, facts: Ints) -> dict[str, Any]:
        return dict(_FOR_LASTING_FACTS) if mostly_lasting(facts) else {}
