"""PathSum's settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, Self

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import flag, setting
from tkgrl.agents.base_config import CriticConfig, critic_use
from tkgrl.data.dataset import Dataset, asked_among
from tkgrl.data.one_shot import OneShotSettings
from tkgrl.envs.depth import SHORT, depth_of
from tkgrl.interfaces.config import Suited, UserChoices

Estimator = Literal["exact", "reinforce"]
_MANY_FACTS = 50_000

_OF_MERGED_WALK = (
    *("states", "state_facts", "fact_dropout"),
    *("walk_width", "walk_queries", "walk_batch_size", "walk_learning_rate"),
)
_OF_ROUTES = (
    *("partners", "groups", "width", "estimator", "rollouts", "hidden_share", "epoch_queries", "batch_size"),
    *("learning_rate", "weight_decay", "start", "statistics", "count_rows"),
    *("review", "review_share", "review_width", "review_candidates", "review_queries", "review_bound"),
)
# In a static graph the merged walk is the whole policy, so it is given more.
_IF_STATIC = {
    "epochs": 3,
    "review": False,
    "states": 512,
    "state_facts": 512,
    "fact_dropout": 0.15,
    "walk_queries": 60_000,
    "walk_learning_rate": 0.005,
}
_QUERIES_A_FACT, _FEWEST_QUERIES = 8, 2_000  # In an epoch of the merged walk on a small graph.


@dataclass(frozen=True)
class PathSumConfig(OneShotSettings, CriticConfig):
    epochs: int = setting(3, "epochs of each phase; 2 from 50,000 dated facts", 0, 100_000)

    hops: int = setting(2, "the longest path; if not given, what the data calls for", 1, limits.HOPS)
    merged_walk: bool = setting(
        False, "walk fact by fact too; on past two hops, and where the data calls for it"
    )
    states: int = setting(128, "entities that the merged walk keeps after each hop", 1, limits.BEAM)
    state_facts: int = setting(64, "facts that it is offered at each, by relation", 1, limits.ACTIONS)
    walk_width: int = setting(32, "width of its network", 1, limits.WIDTH)
    fact_dropout: float = setting(0.0, "share of a static graph's facts that each update hides", 0, 0.9)
    walk_queries: int = setting(
        15_000, "training queries in each of its epochs; fewer on small data", 1, limits.ROWS
    )
    walk_batch_size: int = setting(32, "training queries in each of its updates", 1, 4096)
    walk_learning_rate: float = setting(0.01, "its peak learning rate", 0, 10)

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
    review_candidates: int = setting(64, "top answers that it looks at; it trains on the top half", 4, 1024)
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

    def suited_to(self, data: Dataset, choices: UserChoices) -> Suited:
        """The depth that the data calls for, unless the user has settled that."""
        given, defaults, notes = choices.settings, self.defaults_for(data.train), []
        has_undated = data.static or len(data.background) > 0
        if has_undated:
            defaults["merged_walk"] = True
        if "hops" not in given and given.get("merged_walk", True):
            depth = depth_of(data, self.partners)
            defaults["hops"] = depth.hops
            defaults["merged_walk"] = has_undated or depth.buried or depth.hops > SHORT
            notes.append(f"PathSum walks up to {depth.hops} hops, since {depth.reason} (--hops)")
        if data.static:
            defaults |= _IF_STATIC
            if idle := [flag(name) for name in _OF_ROUTES if given.get(name, False) is not False]:
                notes.append(
                    f"a static graph has only the merged walk, so it has no use for {', '.join(idle)}"
                )
        enough = max(_QUERIES_A_FACT * len(asked_among(data, data.train)), _FEWEST_QUERIES)
        if defaults.get("merged_walk") or self.merged_walk:
            defaults["walk_queries"] = min(defaults.get("walk_queries", PathSumConfig.walk_queries), enough)
        return Suited(defaults, tuple(notes))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hops > SHORT and not self.merged_walk:
            raise UserError(f"Only the merged walk goes past {SHORT} hops. Leave merged_walk on.")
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
        if isinstance(hops := settings.get("hops"), Integral) and int(hops) > SHORT:
            settings.setdefault("merged_walk", True)
        if "optimiser" in settings:
            settings.setdefault("muon", False)  # It would keep nine in ten weights from that optimiser.
        config = super().from_choices(replace(choices, settings=settings), defaults)
        return replace(config, start=config.settled_start)

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        yield from super().unmet_needs(choices)
        if self.estimator != "reinforce":
            yield "rollouts", "the estimator reinforce"
        if not self.merged_walk:
            yield from ((name, flag("merged_walk")) for name in _OF_MERGED_WALK)

    def training_notes(self, choices: UserChoices) -> Iterator[str]:
        if choices.settings.get("start", "auto") == "auto" and self.why_not_pretrained:
            yield f"PathSum starts at random, since {self.why_not_pretrained}"
        yield from super().training_notes(choices)
        if not self.muon and "muon" not in choices.settings:
            yield f"{self.optimiser} steps all weights. To leave the matrices to Muon, add --muon"

    def check_training(self, agent: str, choices: UserChoices, data: Dataset) -> None:
        super().check_training(agent, choices, data)
        if not self.merged_walk and (data.static or len(data.background)):
            raise UserError(
                f"Only the merged walk of {agent} crosses facts without a time. Leave merged_walk on."
            )
        if self.fact_dropout and not data.static:
            raise UserError(f"{flag('fact_dropout')} is for a static graph. Leave it out.")
        if self.reward != "sparse" or critic_use(self) in ("potential", "baseline"):
            raise UserError(
                f"{agent} is paid only for hits, with a critic as its teacher or reward. "
                "For another reward, use --agent titer or an Agent of your own."
            )
