"""The native vector environments as a `VecEnv` of Stable-Baselines3, whose vector API is not Gymnasium's."""

from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from tkgrl._utils.errors import UserError, quoted
from tkgrl.envs.faces import TemporalWalkVectorEnv, unbatched
from tkgrl.envs.observations import Observation

__all__ = ["SB3VecEnv"]


class SB3VecEnv(VecEnv):
    """`num_envs` episodes of the environment `id` as one batch. The `keywords` are `make_vec`'s."""

    def __init__(self, num_envs: int, id: str = "tkgrl/TemporalWalk-v0", **keywords: Any) -> None:
        if fixed := keywords.keys() & {"autoreset_mode", "vectorization_mode"}:
            raise UserError(f"SB3VecEnv is one batch that resets as its walks end. Leave out {min(fixed)}.")
        native = gymnasium.make_vec(id, num_envs, autoreset_mode="SameStep", **keywords)
        assert isinstance(native, TemporalWalkVectorEnv)
        self.native, self.episodes = native, native.episodes
        super().__init__(num_envs, native.single_observation_space, native.single_action_space)

    def reset(self) -> Observation:
        """Options such as `index`, given to `set_options`, must be given for every environment."""
        options = {key: [of_one.get(key) for of_one in self._options] for key in set().union(*self._options)}
        observations, infos = self.native.reset(seed=self._seeds[0], options=options)
        self.reset_infos = [_own_info(infos, row) for row in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, ended, _, infos = self.native.step(self._actions)
        each = [_own_info(infos["final_info"] if over else infos, row) for row, over in enumerate(ended)]
        for row in np.flatnonzero(ended).tolist():
            each[row]["terminal_observation"] = infos["final_obs"][row]
            self.reset_infos[row] = _own_info(infos, row)
        return (
            observations,
            rewards.astype(np.float32),
            ended,
            [info | {"TimeLimit.truncated": False} for info in each],
        )

    def close(self) -> None:
        self.native.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.native, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise UserError(
            f"The episodes share their settings, so {quoted(attr_name)} cannot be set. Make new ones."
        )

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        """For the methods that give one result an episode."""
        if method_name not in ("action_masks", "render"):
            raise UserError(
                f"Only action_masks and render can be called for each episode, not {quoted(method_name)}."
            )
        results = getattr(self.native, method_name)(*method_args, **keywords)
        return [None if results is None else results[row] for row in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _own_info(infos: dict[str, Any], row: int) -> dict[str, Any]:
    return unbatched({key: value for key, value in infos.items() if not key.startswith(("_", "final_"))}, row)
