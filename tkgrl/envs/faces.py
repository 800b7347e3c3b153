"""The Gymnasium environments. Each is an `Env`, which is a batch of one episode, and a native `VectorEnv`."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Floats
from tkgrl._utils.errors import UserError, choose, quoted
from tkgrl.data.loading import DatasetSource
from tkgrl.envs.episodes import Episodes, check_keywords, checked_options
from tkgrl.envs.observations import Observation


def unbatched(batch: dict[str, Any], row: int) -> dict[str, Any]:
    """One episode's part of a batch of observations or infos."""
    return {key: value[row].copy() if value.ndim > 1 else value[row].item() for key, value in batch.items()}


class TemporalWalkEnv(gymnasium.Env[Observation, Any]):
    """Walk from a query's subject over earlier facts, and end on its hidden answer.

    The keywords are those of `Episodes`. `reset(options={"index": i})` asks row i of `episodes.asked`.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012

    def __init__(
        self, dataset: DatasetSource = "demo", render_mode: str | None = None, **settings: Any
    ) -> None:
        check_keywords(settings)
        if render_mode is not None:
            choose("render mode", render_mode, self.metadata["render_modes"])
        if not settings.get("padded", True):
            raise UserError("Only the vector environment has observations that are not padded.")
        self.episodes = Episodes(1, dataset, **settings)
        self.render_mode = render_mode
        self.observation_space, self.action_space = (
            self.episodes.observation_space,
            self.episodes.action_space,
        )
        self._started = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        index = checked_options(options, ["index"]).get("index")
        super().reset(seed=seed)
        self.episodes.restart(np.ones(1, dtype=bool), self.np_random, index)
        self._started = True
        return unbatched(self.episodes.observe(), 0), unbatched(self.episodes.describe(), 0)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        episodes = self.episodes
        if not self._started or episodes.ended[0]:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset() first.")
        reward = float(episodes.step(action, self.np_random)[0])
        observation = unbatched(episodes.observe(), 0)
        info = unbatched(episodes.describe(), 0)
        return observation, reward, bool(episodes.ended[0]), False, info

    def action_masks(self) -> Bools:
        """Which actions are legal now, under the name that MaskablePPO looks for."""
        return self.episodes.masks()[0]

    def render(self) -> Any:
        return self.episodes.render(0) if self.render_mode else None


def _flagged(infos: dict[str, Any], rows: Bools) -> dict[str, Any]:
    """`infos` with the `_key` arrays by which Gymnasium marks the rows that hold each key."""
    return infos | {f"_{key}": rows.copy() for key in infos}


class TemporalWalkVectorEnv(VectorEnv[Observation, Any, Any]):
    """`num_envs` of `TemporalWalkEnv`, under any of Gymnasium's three autoreset modes.

    `reset` takes the options `index`, one row of `episodes.asked` an environment, and `reset_mask`.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        dataset: DatasetSource = "demo",
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        check_keywords(settings)
        if render_mode is not None:
            choose("render mode", render_mode, ["ansi"])
        if not isinstance(autoreset_mode, AutoresetMode):
            choose("autoreset mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and not settings.get("padded", True):
            raise UserError("The autoreset mode SameStep needs padded observations.")
        self.episodes = Episodes(num_envs, dataset, **settings)
        if max_episode_steps is not None:
            limits.check_count("max_episode_steps", max_episode_steps, 1, limits.STEPS)
            if max_episode_steps < (hops := self.episodes.walker.rules.hops):
                raise UserError(
                    f"max_episode_steps={max_episode_steps} would cut off every walk before its {hops} hops "
                    f"are paid. For shorter episodes, give hops={max_episode_steps}."
                )
        self.num_envs, self.render_mode, self._started = num_envs, render_mode, False
        self.single_observation_space = self.episodes.observation_space
        self.single_action_space = self.episodes.action_space
        self.action_space = batch_space(self.single_action_space, num_envs)

    @cached_property
    def observation_space(self) -> gymnasium.Space[Any]:  # type: ignore[override]
        """Made only if it is read, since its bounds take several times the memory of an observation."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        checked = checked_options(options, ["index", "reset_mask"])
        if seed is not None and not isinstance(seed, int):
            raise UserError(f"The episodes share one seed, a whole number, not {quoted(seed)}.")
        super().reset(seed=seed)
        which = np.asarray(checked.get("reset_mask", np.ones(self.num_envs, dtype=bool)))
        if which.dtype != bool or which.shape != (self.num_envs,) or not (self._started or which.all()):
            raise UserError("The option 'reset_mask' must be one bool an environment, all true at first.")
        self.episodes.restart(which, self.np_random, checked.get("index"))
        self._started = True
        return self.episodes.observe(), _flagged(self.episodes.describe(), which)

    def step(self, actions: Any) -> tuple[Observation, Floats, Bools, Bools, dict[str, Any]]:
        episodes, over = self.episodes, self.episodes.ended
        if not self._started or (self.autoreset_mode is AutoresetMode.DISABLED and over.any()):
            raise gymnasium.error.ResetNeeded("An environment has no episode under way. Call reset() first.")
        rewards = episodes.step(actions, self.np_random)
        terminated, finals = episodes.ended & ~over, {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and terminated.any():
            over = terminated
            batch = episodes.observe()
            last = np.full(self.num_envs, None)
            last[over] = [unbatched(batch, row) for row in np.flatnonzero(over).tolist()]
            finals = _flagged({"final_obs": last, "final_info": _flagged(episodes.describe(), over)}, over)
        if over.any():
            episodes.restart(over, self.np_random)
        infos = _flagged(episodes.describe(), np.ones_like(over)) | finals
        return episodes.observe(), rewards, terminated, np.zeros_like(over), infos

    def action_masks(self) -> Bools:
        """[num_envs, actions]: which actions are legal now."""
        return self.episodes.masks()

    def render(self) -> Any:
        return tuple(map(self.episodes.render, range(self.num_envs))) if self.render_mode else None


def _settings(m: int | str | None = None, **keywords: Any) -> dict[str, Any]:
    """`m` is a number of steps, None for the whole past, or "query" for the latest repeat of the query."""
    if m is not None and keywords.keys() & {"reach", "reach_repeats"}:
        raise UserError("m sets reach or reach_repeats. Give only one of the three.")
    if m not in (None, "query"):
        limits.check_count('m, unless it is None or "query",', m, 1, limits.STEPS)
    reach = {"reach_repeats": 1} if m == "query" else {"reach": m}
    return {"hops": 2, "max_actions": 200, "time_rule": "any", "delta": 3} | reach | keywords


class ClueSearchEnv(TemporalWalkEnv):
    """Walk over facts at most `m` steps old, each within `delta` steps of the one before it."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**_settings(**settings))


class ClueSearchVectorEnv(TemporalWalkVectorEnv):
    """`num_envs` of `ClueSearchEnv`."""

    def __init__(self, num_envs: int = 1, **settings: Any) -> None:
        super().__init__(num_envs, **_settings(**settings))
