"""What an agent tells of its search, so that a miss can be traced to the limit that caused it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from tkgrl._utils.arrays import Bools, Ints
from tkgrl.data.graph.history import History
from tkgrl.envs.walk import WalkRules


@dataclass(frozen=True)
class SearchLimits:
    """The bounds of a search.

    Attributes:
        rules: What its walks may do.
        remedies: For `time_rule`, `action_cap` and any `pruned`, the settings that would lift that limit.
            A search without `pruned` follows every walk that its caps allow. One for any other cause
            takes the place of the usual.
    """

    rules: WalkRules
    remedies: Mapping[str, str]


@runtime_checkable
class Searches(Protocol):
    """The extra interface of a forecaster that walks."""

    def search_limits(self) -> SearchLimits | None:
        """None if, as it is set up, it takes no walks."""

    def walks_reach(self, history: History, queries: Ints) -> Bools:
        """[Q, entities]: where the walks that it follows end, for `queries` of one step. Jumps are none."""


def beam_limits(rules: WalkRules, time_remedy: str = "--time-rule any") -> SearchLimits:
    """Those of a beam search over the walk core."""
    first = rules.first_actions or rules.max_actions
    caps = f"a higher --max-actions ({rules.max_actions:,}) or --first-actions ({first:,})"
    action_cap = f"--offer by-relation, or {caps}" if rules.offer == "latest" else caps
    if callable(rules.offer):
        action_cap = f"another --offer, or {caps}"
    return SearchLimits(
        rules, {"time_rule": time_remedy, "action_cap": action_cap, "pruned": "a wider --beam"}
    )
