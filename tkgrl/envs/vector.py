"""`tkgrl/TemporalWalk-v0` as a native `VectorEnv`: all episodes take a step in one pass over the index."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tkgrl.core import limits
from tkgrl.core.arrays import Bools, Floats
from tkgrl.core.errors import UserError, choose, quoted
from tkgrl.data.loading import DatasetSource
from tkgrl.envs.episodes import Episodes, check_keywords, checked_options
from tkgrl.envs.observations import Observation
from tkgrl.envs.single import unbatched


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
            over, batch, last = terminated, episodes.observe(), np.full(self.num_envs, None)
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
