"""TITer's settings. The defaults are this project's; `configs/titer-paper.toml` has the authors'."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.distributed import process_group
from tkgrl._utils.settings import setting
from tkgrl.agents.config import SteppingConfig
from tkgrl.data.columns import ENDS
from tkgrl.interfaces.config import UserChoices

_MANY_ENTITIES = 100_000


@dataclass(frozen=True)
class TiterConfig(SteppingConfig):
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

    inductive_mean: bool = setting(True, "estimate embeddings of entities absent from training")
    inductive_keep: float = setting(0.1, "share of its own embedding that such an entity keeps (mu)", 0, 1)
    sparse_updates: bool = setting(
        False, "step only the embeddings that a batch used; the default from 100,000 entities"
    )

    @classmethod
    def defaults_for(cls, facts: Ints) -> dict[str, Any]:
        entities = facts[:, ENDS].max(initial=0) + 1
        return {"sparse_updates": True} if entities >= _MANY_ENTITIES else {}

    def training_notes(self, choices: UserChoices) -> Iterator[str]:
        yield from super().training_notes(choices)
        if self.sparse_updates and (process_group().size > 1 or self.optimiser.lower() != "adam"):
            yield "updates are not sparse, since only the built-in adam in one process has those"
