"""`tkgrl/TemporalWalk-v0` as an `Env`: a batch of one episode."""

from typing import Any

import gymnasium
import numpy as np

from tkgrl.core.arrays import Bools
from tkgrl.core.errors import UserError, choose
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
        self.episodes, self.render_mode = Episodes(1, dataset, **settings), render_mode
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
        observation, info = unbatched(episodes.observe(), 0), unbatched(episodes.describe(), 0)
        return observation, reward, bool(episodes.ended[0]), False, info

    def action_masks(self) -> Bools:
        """Which actions are legal now, under the name that MaskablePPO looks for."""
        return self.episodes.masks()[0]

    def render(self) -> Any:
        return self.episodes.render(0) if self.render_mode else None
