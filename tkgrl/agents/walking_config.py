"""What an agent on the walk core is offered and shown: the choice of actions, features and wrappers."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from gymnasium.vector import VectorEnv

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError, choose, quoted, spelled
from tkgrl._utils.plugins import imported, names_in
from tkgrl._utils.settings import setting
from tkgrl.agents.base_config import ShapingConfig
from tkgrl.data.dataset import Dataset, Named
from tkgrl.data.graph.splits import asked_facts, split_history
from tkgrl.envs.candidates import OFFERS
from tkgrl.envs.features import FEATURES, feature_functions, tried_walker
from tkgrl.envs.own_functions import CandidateFunction, OwnOffer
from tkgrl.envs.training_env import check_wrappers, training_environment
from tkgrl.envs.walk import WalkRules
from tkgrl.envs.wrapped import acts_on_policy, check_followed, wrappers_around
from tkgrl.interfaces.config import Suited, UserChoices

_EPISODES_TRIED = 8

Code = Mapping[str, list[Any]]  # Outside functions and classes, by the setting that names them.


@dataclass(frozen=True)
class WalkingConfig(ShapingConfig):
    """A subclass says what a walk may do, as its `rules`."""

    code_settings = ("algorithm", "reward", "offer", "features", "wrappers", "optimiser")

    offer: str = setting(
        "by-relation",
        "which facts are offered where not all fit: latest, by-relation, or your MODULE:FUNCTION",
    )
    features: str = setting(
        "", f"further numbers for each action, of: {', '.join(FEATURES)}, MODULE:FUNCTION"
    )
    feature_count: int = setting(0, "how many numbers those give; it is found for you", 0, limits.FEATURES)
    wrappers: str = setting("", "Gymnasium vector wrappers around the environment, as MODULE:CLASS,...")
    wrap_forecasts: bool = setting(
        False, "apply the wrappers after training too; on if they change observations or actions"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if ":" not in self.offer:
            choose("offer", self.offer, OFFERS)
        for name in names_in(self.wrappers):
            if ":" not in name:
                raise UserError(f"Write the wrapper {quoted(name)} as package.module:name.")
        for name in names_in(self.features):
            if ":" not in name:
                choose("feature", name, FEATURES)

    @property
    def rules(self) -> WalkRules:
        raise NotImplementedError

    def code_for_forecasts(self) -> dict[str, list[str]]:
        return self._outside_names("offer", "features", *["wrappers"] * self.wrap_forecasts)

    def code_for_model(self, given: Mapping[str, Any], named: Collection[str]) -> dict[str, list[Any]]:
        return {
            key: given[key] if key in given else [imported(key.removesuffix("s"), name) for name in names]
            for key, names in self._outside_names("offer", "features", "wrappers").items()
            if key in named or getattr(self, key) == getattr(type(self), key)  # A plug-in's own default.
        }

    def _outside_names(self, *keys: str) -> dict[str, list[str]]:
        named = {key: [name for name in names_in(getattr(self, key)) if ":" in name] for key in keys}
        return {key: names for key, names in named.items() if names}

    def rules_with(self, code: Code) -> WalkRules:
        """`rules`, with the function that `offer` names."""
        return replace(self.rules, offer=OwnOffer(*code["offer"])) if ":" in self.offer else self.rules

    def feature_functions(self, code: Code, names: Named) -> list[CandidateFunction]:
        own = iter(code.get("features", ()))
        return feature_functions(
            [next(own) if ":" in name else name for name in names_in(self.features)], names
        )

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        yield from super().unmet_needs(choices)
        if not self.features:
            yield "feature_count", "features"
        if not self.wrappers:
            yield "wrap_forecasts", "wrappers"

    def suited_to(self, data: Dataset, choices: UserChoices) -> Suited:
        """Outside code is tried here, so that any fault of it shows before a run is started."""
        defaults, notes = super().suited_to(data, choices)
        if not (code := self.code_for_model(choices.code, choices.settings)) and not self.features:
            return Suited(defaults, notes)
        facts, history = asked_facts(data, "train"), split_history(data, "train")
        walker = tried_walker(history, self.rules_with(code), self.feature_functions(code, data), facts)
        found: dict[str, Any] = {"feature_count": walker.features.count if walker.features else 0}
        if choices.settings.get("feature_count", found["feature_count"]) != found["feature_count"]:
            raise UserError(f"The features give {found['feature_count']} number(s). Leave out feature_count.")
        if self.wrappers:
            check_wrappers(code["wrappers"])
            found["wrap_forecasts"] = self._are_wrappers_seen(
                lambda: training_environment(_EPISODES_TRIED, data, facts, walker, code["wrappers"]), choices
            )
        return Suited({**defaults, **found}, notes)

    def _are_wrappers_seen(self, make: Callable[[], VectorEnv], choices: UserChoices) -> bool:
        """Whether the wrappers that `make` puts on act on the policy. A beam must be able to follow."""
        if choices.settings.get("wrap_forecasts") is False:
            return False
        check_followed(
            make,
            f" To have it in training alone, give {spelled('--no-wrap-forecasts', 'wrap_forecasts=False')}.",
        )
        with closing(make()) as envs:
            return any(map(acts_on_policy, wrappers_around(envs)))
