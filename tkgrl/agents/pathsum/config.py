"""PathSum's settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import setting
from tkgrl.agents.base_config import CriticConfig, critic_use
from tkgrl.data.dataset import Dataset
from tkgrl.data.one_shot import OneShotSettings
from tkgrl.interfaces.config import UserChoices

Estimator = Literal["exact", "reinforce"]
_MANY_FACTS = 50_000


@dataclass(frozen=True)
class PathSumConfig(OneShotSettings, CriticConfig):
    epochs: int = setting(3, "passes over the training facts in each phase; 2 from 50,000 facts", 0, 100_000)

    partners: int = setting(
        48, "partners of the subject that the policy weighs one by one", 1, limits.ACTIONS
    )
    groups: bool = setting(True, 'read groups and roles from names like "Police (Australia)"')
    width: int = setting(64, "width of the policy's network", 1, limits.WIDTH)
    estimator: Estimator = setting("exact", "sum over all walks, or sample them")
    rollouts: int = setting(64, "walks sampled for each training query, under `reinforce`", 2, limits.BEAM)
    hidden_share: float = setting(0.15, "share of training queries whose latest steps are hidden", 0, 1)

    epoch_queries: int = setting(400_000, "most training queries in an epoch of the policy", 1)
    batch_size: int = setting(256, "most training queries in an update", 1, 4096)
    learning_rate: float = setting(5e-3, "the peak learning rate", 0, 10)
    weight_decay: float = setting(0.1, "decoupled weight decay", 0, 10)
    muon: bool = setting(True, "step the layers' matrices by Muon; off if you name an optimiser")

    review: bool = setting(True, "train a second network that shares out the top answers' probability again")
    review_share: float = setting(0.65, "its weight against the policy's, in a geometric mean", 0, 1)
    review_width: int = setting(96, "width of the review's network", 1, limits.WIDTH)
    review_candidates: int = setting(64, "top answers that it looks at; it trains on half as many", 4, 1024)
    review_queries: int = setting(300_000, "most training queries that it learns from", 1, 2_000_000)

    start: str = setting(
        "auto", "pretrained, random or a FILE from pretrain; auto is pretrained if that fits"
    )
    statistics: bool = setting(True, "know a relation by statistics of the history, as pretraining needs")
    count_rows: bool = setting(True, "a fact that several rows state at one step counts as often")
    review_bound: float = setting(2.0, "the most by which it may scale an answer; 0 for no bound", 0, 1e6)

    @classmethod
    def defaults_for(cls, facts: Ints) -> dict[str, Any]:
        return {"epochs": 2} if len(facts) >= _MANY_FACTS else {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.review_bound <= 1:
            raise UserError(
                "review_bound must be above 1, or 0 for no bound. To do without it, give --no-review."
            )

    @property
    def why_not_pretrained(self) -> str | None:
        """Why the shipped weights cannot be the start, if they cannot."""
        if not self.statistics:
            return "pretrained weights need the statistics"
        if self.width != PathSumConfig.width:
            return f"the shipped weights have the width {PathSumConfig.width}"
        return None

    @property
    def settled_start(self) -> str:
        """`pretrained`, `random` or the name of a file."""
        if self.start != "auto":
            return self.start
        return "random" if self.why_not_pretrained else "pretrained"

    @classmethod
    def from_choices(cls, choices: UserChoices, defaults: Mapping[str, Any]) -> Self:
        settings = dict(choices.settings)
        if "optimiser" in settings:
            settings.setdefault("muon", False)  # It would keep nine in ten weights from that optimiser.
        config = super().from_choices(replace(choices, settings=settings), defaults)
        return replace(config, start=config.settled_start)

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        yield from super().unmet_needs(choices)
        if self.estimator != "reinforce":
            yield "rollouts", "the estimator reinforce"

    def training_notes(self, choices: UserChoices) -> Iterator[str]:
        if choices.settings.get("start", "auto") == "auto" and self.why_not_pretrained:
            yield f"PathSum starts at random, since {self.why_not_pretrained}"
        yield from super().training_notes(choices)
        if not self.muon and "muon" not in choices.settings:
            yield f"{self.optimiser} steps all weights. To leave the matrices to Muon, add --muon"

    def check_training(self, agent: str, choices: UserChoices, data: Dataset) -> None:
        super().check_training(agent, choices, data)
        if self.reward != "sparse" or critic_use(self) in ("potential", "baseline"):
            raise UserError(
                f"{agent} is paid only for hits, with a critic as its teacher or reward. "
                "For another reward, use --agent titer or an Agent of your own."
            )
