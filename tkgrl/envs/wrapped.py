"""Showing a policy what an environment's wrappers would, outside of any episode, as a beam search must."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorActionWrapper, VectorEnv, VectorObservationWrapper, VectorRewardWrapper

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name
from tkgrl.envs.observations import Observation, rows_of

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


class Wrapping:
    """What the wrappers of `env` do to observations and actions, as functions of a batch of any size.

    They are applied by their own methods, so this holds only for wrappers that `check_followed` lets pass.
    """

    def __init__(self, env: Any) -> None:
        self.layers = list(filter(acts_on_policy, wrappers_around(env)))
        self.names = [type(layer).__name__ for layer in self.layers]
        self.bare_actions = _bare_actions(env)

    def seen(self, observation: Observation) -> Any:
        """The bare environment's `observation`, as the outermost wrapper would pass it on."""
        seen, count = observation, len(observation["hop"])
        for layer in self.layers:
            if isinstance(layer, gymnasium.ObservationWrapper):
                each = [copy.deepcopy(layer.observation(rows_of(seen, row))) for row in range(count)]
                seen = _joined([rows_of(_as_arrays(one), None) for one in each])
            elif isinstance(layer, VectorObservationWrapper) and count == layer.num_envs:
                seen = layer.observations(seen)
            elif isinstance(layer, VectorObservationWrapper):  # It may take only its own number of rows.
                parts = np.resize(np.arange(count), (-(-count // layer.num_envs), layer.num_envs))
                each = [copy.deepcopy(layer.observations(rows_of(seen, rows))) for rows in parts]
                seen = rows_of(_joined(each), slice(count))
            elif hasattr(type(layer), "normalize_obs"):
                seen = layer.normalize_obs(seen)
        return seen

    def bare(self, actions: Ints) -> Ints:
        """What the bare environment gets for a policy's `actions`."""
        return actions if self.bare_actions is None else self.bare_actions[actions]


class WrappedPolicy:
    """`policy` as a function of the bare environment's observations and actions.

    The wrappers are applied on a copy, so `env` stays as it is. They are refused if a few episodes show that
    their own methods alone do not give what the policy sees.
    """

    def __init__(self, policy: Callable[[Any], Any], env: Any) -> None:
        self.__module__, _, self.__qualname__ = code_name(policy).partition(":")
        self._policy = policy
        layers = [one for one in wrappers_around(env) if not _is_bystander(one)]
        if not isinstance(
            env, gymnasium.Env | VectorEnv
        ):  # Of Stable-Baselines3, where only steps change state.
            for layer in layers:
                if not acts_on_policy(layer):
                    raise _cannot_follow([layer])
        elif layers:
            _probe(_frozen_copy(env), _frozen_copy(env))
            env = _frozen_copy(env)
        self._wrapping = Wrapping(env)
        self.names = self._wrapping.names

    def __call__(self, observation: Observation) -> Any:
        layers, bare_actions = self._wrapping.layers, self._wrapping.bare_actions
        legal = observation["mask"] != 0
        logits = self._policy(seen := self._wrapping.seen(observation))
        if not layers:
            return logits
        logits = np.array(logits.cpu() if hasattr(logits, "cpu") else logits, float)
        mask = seen.get("mask") if isinstance(seen, Mapping) else None
        if mask is not None and np.shape(mask) == logits.shape and not hasattr(layers[-1], "venv"):
            logits[np.asarray(mask) == 0] = -np.inf
        if bare_actions is None or logits.shape != (len(legal), len(bare_actions)):
            return logits
        bare = np.full(legal.shape, -np.inf)
        np.logaddexp.at(bare.T, bare_actions, logits.T)
        return bare


def check_followed(make: Callable[[], VectorEnv], remedy: str) -> None:
    """Refuse the wrappers that `make` puts on, unless new ones show each state as earlier ones did."""
    with closing(make()) as played, closing(make()) as applied:
        try:
            _probe(played, applied)
        except _NotFollowed as error:
            raise UserError(f"{error}{remedy}") from None


def acts_on_policy(layer: Any) -> bool:
    """Whether `layer` is of a kind that changes observations or actions."""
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


def _joined(batches: Sequence[Any]) -> Any:
    if isinstance(batches[0], Mapping):
        return {key: _joined([batch[key] for batch in batches]) for key in batches[0]}
    return np.concatenate(batches)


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


def _probe(played: Any, applied: Any) -> None:
    """Refuse two like environments unless their wrappers treat a state alike, whatever came before it."""
    layers = [layer for layer in wrappers_around(applied) if not _is_bystander(layer)]
    wrapping = Wrapping(applied)
    bare_actions = wrapping.bare_actions
    if not np.array_equal(bare_actions, _bare_actions(applied)):  # type: ignore[arg-type]
        raise _cannot_follow(layers)
    episodes = played.unwrapped.episodes
    is_vector = isinstance(played, VectorEnv)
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
        expected = wrapping.seen(bare)
        if not data_equivalence(
            _as_arrays(seen), _as_arrays(expected if is_vector else rows_of(expected, 0))
        ):
            raise _cannot_follow(layers)


class _NotFollowed(UserError):
    pass


def _cannot_follow(layers: Sequence[Any]) -> UserError:
    names = " or ".join(type(layer).__name__ for layer in layers)
    return _NotFollowed(
        f"{names} changes observations or actions in a way that a beam search cannot follow. Write it as an "
        "ObservationWrapper or ActionWrapper without memory or chance, or move it into the policy."
    )
