"""What an outside policy sees of a batch of walks. docs/environment.md lists the keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Bools, Ints
from tkgrl._utils.errors import UserError
from tkgrl.data.graph.history import Windows
from tkgrl.envs.walk import Actions, Walks

Observation = dict[str, Any]

_KEYS = {"query", "position", "hop", "path", "actions", "mask"}


def action_masks(actions: Actions, slots: int) -> Bools:
    """[walks, slots]: which actions are legal. They come first, and there is always one."""
    return np.arange(slots) < np.diff(actions.offsets)[:, None]


def last_hops(walks: Walks) -> Ints:
    """[walks, 3]: each walk's latest row of its path."""
    return np.stack([walks.relation, walks.entity, walks.gap], axis=1)


def observed(queries: Ints, walks: Walks, path: Ints, actions: Actions, slots: int | None) -> Observation:
    """A batch that shares no memory with any other. `queries` and `path` have a row for each walk.

    Each walk's actions are padded to `slots`. Without that, `actions` are passed on as they are.
    """
    state = {
        "query": queries.copy(),
        "position": np.stack([walks.entity, walks.gap], axis=1),
        "hop": walks.hop[:, None].copy(),
        "path": path.copy(),
    }
    if slots is None:
        return state | {"actions": actions}
    masks = action_masks(actions, slots)
    offered = np.zeros((*masks.shape, 3), dtype=np.int64)
    legal = np.flatnonzero(masks)
    for field, column in zip(offered.reshape(-1, 3).T, actions[1:], strict=True):
        field[legal] = column
    return state | {"actions": offered, "mask": masks.astype(np.int8)}


def legal_actions(observation: Observation) -> Bools:
    """The mask of a padded batch, which may have passed through wrappers."""
    if not (isinstance(observation, Mapping) and observation.keys() >= _KEYS):
        raise UserError(f"A wrapper must leave the observation a dict with {', '.join(sorted(_KEYS))}.")
    legal = np.asarray(observation["mask"]) != 0
    if not legal.any(axis=1).all():
        raise UserError("A wrapper has masked every action of a walk. Leave at least one.")
    return legal


def offered_actions(observation: Observation) -> tuple[Actions, Ints | None]:
    """The legal actions of `observation` as a ragged array and, if it is padded, the slot of each."""
    if isinstance(observation, dict) and isinstance(observation.get("actions"), Windows):
        return observation["actions"], None
    legal = legal_actions(observation)
    columns = np.ascontiguousarray(observation["actions"][legal].T, dtype=np.int32)
    return Windows(np.append(0, legal.sum(axis=1).cumsum()), *columns), legal.nonzero()[1]
