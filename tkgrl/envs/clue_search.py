"""`tkgrl/ClueSearch-v0`: CluSTeR's search, which is the temporal walk within two limits on time."""

from typing import Any

from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.envs.single import TemporalWalkEnv
from tkgrl.envs.vector import TemporalWalkVectorEnv


def _settings(m: int | str | None = None, **given: Any) -> dict[str, Any]:
    """`m` is a number of steps, None for the whole past, or "query" for the latest repeat of the query."""
    if m is not None and given.keys() & {"reach", "reach_repeats"}:
        raise UserError("m sets reach or reach_repeats. Give only one of the three.")
    if m not in (None, "query"):
        limits.check_count('m, unless it is None or "query",', m, 1, limits.STEPS)
    reach = {"reach_repeats": 1} if m == "query" else {"reach": m}
    return {"hops": 2, "max_actions": 200, "time_rule": "any", "delta": 3} | reach | given


class ClueSearchEnv(TemporalWalkEnv):
    """Walk over facts at most `m` steps old, each within `delta` steps of the one before it."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**_settings(**settings))


class ClueSearchVectorEnv(TemporalWalkVectorEnv):
    """`num_envs` of `ClueSearchEnv`."""

    def __init__(self, num_envs: int = 1, **settings: Any) -> None:
        super().__init__(num_envs, **_settings(**settings))
