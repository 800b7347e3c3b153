"""Showing a policy what an environment's wrappers would, outside of any episode, as a beam search must."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorActionWrapper, VectorEnv, VectorObservationWrapper, VectorRewardWrapper

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name
from tkgrl.envs.observations import Observation

# They keep records or change rewards, which no policy sees. Some are those of Stable-Baselines3.
_BYSTANDERS = {
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "Monitor",
    "VecMonitor",
    "VecCheckNan",
}
_PROBED_EPISODES = 3


def wrappers_around(env: Any) -> list[Any]:
    """The layers of `env`, innermost first, without the environment itself."""
    inner = vars(env).get("env") or vars(env).get("venv")
    return [] if inner is None else [*wrappers_around(inner), env]


class WrappedPolicy:
    """`policy` as a function of the bare environment's observations and actions.

    Observation and action wrappers are applied by their own methods, on a copy, so `env` stays as it is.
    Wrappers are refused if a few episodes show that those methods alone do not give what the policy sees.
    """

    def __init__(self, policy: Callable[[Any], Any], env: Any) -> None:
        self.__module__, _, self.__qualname__ = code_name(policy).partition(":")
        self._policy = policy
        self._layers = [one for one in wrappers_around(env) if not _is_bystander(one)]
        self.names = [type(layer).__name__ for layer in self._layers if _acts_on_policy(layer)]
        self._bare_actions = None
        if not isinstance(
            env, gymnasium.Env | VectorEnv
        ):  # Of Stable-Baselines3, where only steps change state.
            for layer in self._layers:
                if not _acts_on_policy(layer):
                    raise _cannot_follow([layer])
        elif self._layers:
            _probe(env)
            frozen = _frozen_copy(env)
            self._layers = wrappers_around(frozen)
            self._bare_actions = _bare_actions(frozen)

    def __call__(self, observation: Observation) -> Any:
        seen = _through(self._layers, observation)
        logits = self._policy(seen)
        if not self.names:
            return logits
        legal = observation["mask"] != 0
        logits = np.array(logits.cpu() if hasattr(logits, "cpu") else logits, float)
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


def _bare_actions(env: Any) -> Ints | None:
    """The bare environment's action for each that the policy has, or None if no wrapper changes actions."""
    layers = wrappers_around(env)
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
    if not all(0 <= action < env.unwrapped.episodes.action_space.n for action in actions):
        raise UserError("The action wrappers give an action that the environment does not have.")
    return np.array(actions)


def _frozen_copy(env: Any) -> Any:
    """A copy of `env` without its bystanders, in which Gymnasium's normalisers have stopped learning."""
    episodes = env.unwrapped.episodes
    copies = {id(fixed): fixed for fixed in (episodes.dataset, episodes.walker, episodes.history)}
    frozen = None
    for layer in [env.unwrapped, *wrappers_around(env)]:
        if _is_bystander(layer):
            copies[id(layer)] = frozen
            continue
        try:
            frozen = copy.deepcopy(layer, copies)
        except TypeError as error:
            raise UserError(
                f"Ranking works on a copy of {type(layer).__name__}, which cannot be copied ({error}). "
                "Give an environment that holds no open file or lock."
            ) from None
        if hasattr(frozen, "update_running_mean"):
            frozen.update_running_mean = False
    return frozen


def _probe(env: Any) -> None:
    """Refuse `env` unless its wrappers treat an observation or action alike, whatever came before it."""
    played, applied = _frozen_copy(env), _frozen_copy(env)
    layers = wrappers_around(applied)
    bare_actions = _bare_actions(applied)
    if not np.array_equal(bare_actions, _bare_actions(applied)):  # type: ignore[arg-type]
        raise _cannot_follow(layers)
    episodes = played.unwrapped.episodes
    is_vector = isinstance(env, VectorEnv)
    if bare_actions is None:
        bare_actions = np.arange(episodes.action_space.n)
    observations = []
    for seed in range(_PROBED_EPISODES):
        seen = played.reset(seed=seed)[0]
        observations.append((episodes.observe(), copy.deepcopy(seen)))
        for hop in range(episodes.walker.rules.hops - 1):
            before = episodes.observe()
            legal = episodes.masks()[:, bare_actions]
            choices = legal.cumsum(axis=1).argmax(axis=1)  # The last legal one.
            seen = played.step(choices if is_vector else choices[0])[0]
            observations.append((episodes.observe(), copy.deepcopy(seen)))
            meant = before["actions"][np.arange(len(choices)), bare_actions[choices]]
            if (episodes.observe()["path"][:, hop] != meant)[legal.any(axis=1)].any():
                raise _cannot_follow(layers)
    for bare, seen in reversed(observations):  # In another order, so that any memory of earlier ones shows.
        expected = _through(layers, bare)
        if not data_equivalence(_as_arrays(seen), _as_arrays(expected if is_vector else _rows(expected, 0))):
            raise _cannot_follow(layers)


def _cannot_follow(layers: Sequence[Any]) -> UserError:
    names = " or ".join(type(layer).__name__ for layer in layers)
    return UserError(
        f"{names} changes observations or actions in a way that a beam search cannot follow. Write it as an "
        "ObservationWrapper or ActionWrapper without memory or chance, or move it into the policy."
    )
