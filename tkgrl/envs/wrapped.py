"""Showing a policy what an environment's wrappers would, outside of any episode, as a beam search must."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorActionWrapper, VectorEnv, VectorObservationWrapper, VectorRewardWrapper

from tkgrl.core.arrays import Ints
from tkgrl.core.errors import DataWarning, UserError, quoted
from tkgrl.core.outside import code_name
from tkgrl.envs.observations import Observation

# They keep records or change rewards, which no policy sees. Some are those of Stable-Baselines3.
_BYSTANDERS = {"OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor", "VecMonitor"}
_PROBED_EPISODES = 3


def wrappers_around(env: Any) -> list[Any]:
    """The layers of `env`, innermost first, without the environment itself."""
    inner = vars(env).get("env") or vars(env).get("venv")
    return [] if inner is None else [*wrappers_around(inner), env]


class WrappedPolicy:
    """`policy` as a function of the bare environment's observations and actions.

    Observation and action wrappers are applied by their own methods. Any other wrapper can act only within
    an episode, so it is refused if a few episodes show that it changes what the policy sees.
    """

    def __init__(self, policy: Callable[[Any], Any], env: Any) -> None:
        self.__module__, _, self.__qualname__ = code_name(policy).partition(":")
        self._policy, self._layers = policy, wrappers_around(env)
        self.names = [type(layer).__name__ for layer in self._layers if _acts_on_policy(layer)]
        self._bare_actions = _bare_actions(env, self._layers)
        if others := [
            layer for layer in self._layers if not (_acts_on_policy(layer) or _is_bystander(layer))
        ]:
            _probe(env, ", ".join(type(layer).__name__ for layer in others))

    def __call__(self, observation: Observation) -> Any:
        seen = _through(self._layers, observation)
        logits = self._policy(seen)
        if not self.names:
            return logits
        legal, logits = (
            observation["mask"] != 0,
            np.array(logits.cpu() if hasattr(logits, "cpu") else logits, float),
        )
        mask = seen.get("mask") if isinstance(seen, Mapping) else None
        if mask is not None and np.shape(mask) == logits.shape and not hasattr(self._layers[-1], "venv"):
            logits[np.asarray(mask) == 0] = -np.inf
        if self._bare_actions is None or logits.shape != (len(legal), len(self._bare_actions)):
            return logits
        bare = np.full(legal.shape, -np.inf)
        np.logaddexp.at(bare.T, self._bare_actions, logits.T)
        return bare


def _acts_on_policy(layer: Any) -> bool:
    kinds = (
        gymnasium.ObservationWrapper,
        gymnasium.ActionWrapper,
        VectorObservationWrapper,
        VectorActionWrapper,
    )
    return isinstance(layer, kinds) or hasattr(type(layer), "normalize_obs")


def _is_bystander(layer: Any) -> bool:
    return (
        isinstance(layer, gymnasium.RewardWrapper | VectorRewardWrapper)
        or type(layer).__name__ in _BYSTANDERS
    )


def _rows(batch: Any, rows: Any) -> Any:
    return (
        {key: _rows(part, rows) for key, part in batch.items()} if isinstance(batch, Mapping) else batch[rows]
    )


def _joined(batches: Sequence[Any]) -> Any:
    if isinstance(batches[0], Mapping):
        return {key: _joined([batch[key] for batch in batches]) for key in batches[0]}
    return np.concatenate(batches)


def _through(layers: Sequence[Any], observation: Observation) -> Any:
    """A batch of any size, as the outermost of `layers` would pass it on."""
    seen, count = observation, len(observation["hop"])
    for layer in layers:
        if isinstance(layer, gymnasium.ObservationWrapper):
            each = [copy.deepcopy(layer.observation(_rows(seen, row))) for row in range(count)]
            seen = _joined([_rows(_as_arrays(one), None) for one in each])
        elif isinstance(layer, VectorObservationWrapper):  # It may take only its own number of rows.
            parts = np.resize(np.arange(count), (-(-count // layer.num_envs), layer.num_envs))
            each = [copy.deepcopy(layer.observations(_rows(seen, rows))) for rows in parts]
            seen = _rows(_joined(each), slice(count))
        elif hasattr(type(layer), "normalize_obs"):
            seen = layer.normalize_obs(seen)
    return seen


def _as_arrays(one: Any) -> Any:
    return (
        {key: _as_arrays(part) for key, part in one.items()} if isinstance(one, Mapping) else np.asarray(one)
    )


def _bare_actions(env: Any, layers: Sequence[Any]) -> Ints | None:
    """The bare environment's action for each that the policy has, or None if no wrapper changes actions."""
    changing = [layer for layer in layers if isinstance(layer, gymnasium.ActionWrapper | VectorActionWrapper)]
    if not changing:
        return None
    space = env.single_action_space if isinstance(env, VectorEnv) else env.action_space
    if not isinstance(space, gymnasium.spaces.Discrete):
        raise UserError(f"A beam search needs discrete actions, and the wrappers give {quoted(space)}.")
    actions = list(range(space.start, space.start + space.n))
    for layer in reversed(changing):
        if isinstance(layer, gymnasium.ActionWrapper):
            actions = [layer.action(action) for action in actions]
        else:
            actions = [layer.actions(np.full(layer.num_envs, action))[0] for action in actions]
    return np.array(actions)


def _probe(env: Any, names: str) -> None:
    """Play a copy of `env`, and refuse it if the wrappers `names` change an observation or action."""
    try:
        played: Any = copy.deepcopy(env) if isinstance(env, gymnasium.Env | VectorEnv) else None
    except TypeError:  # It holds an open file, say.
        played = None
    if played is None:
        warnings.warn(
            f"{names} cannot be applied in a beam search, and was left out.", DataWarning, stacklevel=4
        )
        return
    episodes, layers, is_vector = (
        played.unwrapped.episodes,
        wrappers_around(played),
        isinstance(env, VectorEnv),
    )
    changes_actions = _bare_actions(played, layers) is not None
    for seed in range(_PROBED_EPISODES):
        seen = played.reset(seed=seed)[0]
        for hop in range(episodes.walker.rules.hops):
            bare = episodes.observe()
            expected = _through(layers, bare)
            same = data_equivalence(
                _as_arrays(seen), _as_arrays(expected if is_vector else _rows(expected, 0))
            )
            if same and hop + 1 < episodes.walker.rules.hops:
                last = np.zeros(len(bare["hop"]), int) if changes_actions else bare["mask"].sum(axis=1) - 1
                seen = played.step(last if is_vector else last[0])[0]
                taken = bare["actions"][np.arange(len(last)), last]
                same = changes_actions or bool((episodes.observe()["path"][:, hop] == taken).all())
            if not same:
                raise UserError(
                    f"{names} changes observations or actions within an episode, which a beam search cannot "
                    "follow. Write it as an ObservationWrapper or ActionWrapper, or move it into the policy."
                )
